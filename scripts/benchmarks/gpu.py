"""On one GPU in bf16: beside the Trainer and PEFT, and under the settings of llmq's figures."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from adapters import RANK, save_adapter
from comparison import require_same_work, speed
from peers import run_peer
from workload import Run, Workload, verdict

LENGTH, STEPS = 1024, 7
TARGET = 1.5
LLMQ_ROWS, LLMQ_STEPS = 512, 3
QWEN = {
    "model_type": "qwen2",
    "vocab_size": 151936,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
# Sizes, the rows that the Trainer fits in 80 GB, and llmq's published tokens/s on one H100.
MODELS = {
    "Qwen2.5-0.5B": ((896, 4864, 24, 14), 16, 149_000),
    "Qwen2.5-1.5B": ((1536, 8960, 28, 12), 8, 59_000),
}


def show(work: str, run: Run, remark: str) -> None:
    peak, planned = (run.summary[f"{name}_memory_bytes"] / 2**30 for name in ("peak", "planned"))
    print(f"{work:<34}{speed(run):>9,.0f}{peak:>6.1f}{planned:>9.1f}  {remark}", flush=True)


def compare(work: str, peer: str, workload: Workload, settings: dict[str, Any]) -> bool:
    theirs, ours = run_peer("trainer", workload, settings), workload.run(settings)
    require_same_work(ours, theirs)
    ratio = speed(ours) / speed(theirs)
    their_peak = theirs.peak_bytes / 2**30
    remark = f"{peer} {speed(theirs):,.0f} in {their_peak:.1f} GiB: {ratio:.2f} times"
    show(work, ours, f"{remark}, {TARGET} {verdict(ratio >= TARGET)}")
    return ratio >= TARGET


def measure(name: str, folder: Path, memory: int) -> bool:
    sizes, rows_in_80_gb, llmq = MODELS[name]
    # Beside the Trainer's state, a smaller card has room for less than its share of the rows.
    rows = rows_in_80_gb if memory > 77 * 2**30 else rows_in_80_gb * memory // (160 * 2**30)
    if rows < 2:
        print(f"{name}: left out, as the Trainer does not fit this card")
        return True
    config = {**QWEN, **dict(zip(SIZES, sizes))}
    workload = Workload(folder, config, [LENGTH] * (LLMQ_ROWS * LLMQ_STEPS), on_gpu=True)
    torch.cuda.empty_cache()
    common = {"bf16": True, "save_strategy": "no", "per_device_train_batch_size": rows}
    short = {**common, "max_steps": STEPS}
    is_met = compare(f"{name}, {rows} x {LENGTH}", "Trainer", workload, short)
    if name == next(iter(MODELS)):
        lora = {**short, "adapter_name_or_path": str(save_adapter(workload))}
        is_met &= compare(f"  LoRA of rank {RANK}", "PEFT", workload, lora)

    long = {"max_steps": LLMQ_STEPS, "global_batch_size": LLMQ_ROWS, "adam_moment_dtype": "bf16"}
    run = workload.run({**common, **long, "per_device_train_batch_size": 2 * rows})
    remark = f"llmq publishes {llmq:,} on an H100: {speed(run) / llmq:.2f} times"
    show(f"  {LLMQ_ROWS * LENGTH:,} tokens a step", run, remark)
    return is_met


def main() -> int:
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        print("left out, as this card has no bf16")
        return 0
    print(f"{'':<34}{'tokens/s':>9}{'GiB':>6}{'planned':>9}")
    is_met = True
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            is_met &= measure(name, Path(folder), torch.cuda.get_device_properties(0).total_memory)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
