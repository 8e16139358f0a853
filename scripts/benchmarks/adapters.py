"""LoRA beside PEFT, and QLoRA beside PEFT with bitsandbytes, from the same starting adapter."""

from __future__ import annotations

import sys
import tempfile
from functools import partial
from pathlib import Path

import peft
import transformers
from comparison import LENGTHS, SETTINGS, WORK, Targets, compare, in_rounds, show_median, speed
from peers import run_peer
from workload import SMOLLM2_135M, Workload

RANK = 16
TARGET = 2.0
PAIRS = {
    "LoRA": ("PEFT", {}),
    "QLoRA": ("PEFT with bitsandbytes", {"load_in_4bit": True, "bnb_4bit_use_double_quant": True}),
}


def save_adapter(workload: Workload) -> Path:
    """Without dropout, whose draws could not be the same on both sides."""
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"
    )
    base = transformers.AutoModelForCausalLM.from_pretrained(workload.model)
    peft.get_peft_model(base, config).save_pretrained(str(workload.folder / "adapter"))
    return workload.folder / "adapter"


def main() -> int:
    print(f"Adapters: rank {RANK} on every projection of {WORK}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, LENGTHS)
        adapter = {"adapter_name_or_path": str(save_adapter(workload)), "learning_rate": 2e-4}
        for method, (peer, base) in PAIRS.items():
            settings = {**SETTINGS, **adapter, **base}
            our_runs, their_runs = in_rounds(
                partial(workload.run, settings), partial(run_peer, "trainer", workload, settings)
            )
            ours = show_median(f"xlaunch {method}", our_runs)
            theirs = compare(peer, ours, their_runs)
            targets.at_least(TARGET, f"against {peer}", speed(ours) / speed(theirs))
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
