"""Planned against measured memory, and how soon `plan` and `env` answer beside `accelerate env`."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from workload import RANKS, SMOLLM2_135M, XLAUNCH, Workload, verdict

MEMORY_TOLERANCE = 0.10
SPEED_UP = 20
MIB = 2**20

MODELS = {
    "tied": {**SMOLLM2_135M, "num_hidden_layers": 4, "vocab_size": 32000},
    "untied": {
        **SMOLLM2_135M,
        "hidden_size": 384,
        "intermediate_size": 1024,
        "num_hidden_layers": 12,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "vocab_size": 8000,
        "tie_word_embeddings": False,
    },
    # Its frozen weights outweigh all else, so that their plan is put to the test.
    "wide": {
        **SMOLLM2_135M,
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 3,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "vocab_size": 4000,
    },
}
# Examples in a micro-batch, and tokens in an example.
SIZES = [(1, 128), (4, 512)]
RECOMPUTED = {"gradient_checkpointing": True, "recomputed_layers": "all"}
EXTRAS: list[tuple[str, dict[str, Any]]] = [
    ("tied", {"strategy": "zero3", **RECOMPUTED}),
    ("tied", {"strategy": "zero2", "offload_optimizer": "cpu"}),
    ("tied", {"strategy": "zero3", "mixed_precision": "no"}),
    ("untied", {"strategy": "ddp", **RECOMPUTED}),
    ("untied", {"strategy": "ddp", "tp_size": 2}),
    ("untied", {"strategy": "zero1", "mixed_precision": "no"}),
    ("untied", {"strategy": "zero2", "gradient_accumulation_steps": 2}),
    ("untied", {"strategy": "zero3", "offload_optimizer": "cpu", "offload_param": "cpu"}),
]
LORA = {"lora_r": 16, "lora_target_modules": "all-linear"}
QLORA = {**LORA, "load_in_4bit": True, "bnb_4bit_use_double_quant": True}
ADAPTERS: list[tuple[str, dict[str, Any]]] = [
    ("tied", {"strategy": "ddp", "use_peft": True}),
    ("tied", {"strategy": "zero2", **LORA, "lora_modules_to_save": "lm_head"}),
    ("untied", {"strategy": "zero3", **LORA, "lora_dropout": 0.05}),
    ("untied", {"strategy": "ddp", "tp_size": 2, **QLORA}),
    ("wide", {"strategy": "zero1", **LORA}),
    ("wide", {"strategy": "ddp", **QLORA, **RECOMPUTED}),
    ("wide", {"strategy": "zero3", **QLORA}),
    ("wide", {"strategy": "zero3", **LORA, "load_in_8bit": True, "offload_param": "cpu"}),
]


def grid() -> list[tuple[str, int, int, dict[str, Any]]]:
    strategies = ["ddp", "zero1", "zero2", "zero3"]
    plain = [
        (model, batch, length, {"strategy": strategy})
        for model, (batch, length), strategy in itertools.product(
            ("tied", "untied"), SIZES, strategies
        )
    ]
    extras = [(model, 2, 512, settings) for model, settings in EXTRAS]
    adapters = [(model, 1, 256, settings) for model, settings in ADAPTERS]
    return plain + extras + adapters


def compare_memory(folder: Path) -> bool:
    workloads = {name: Workload(folder / name, MODELS[name], [512] * 16) for name in MODELS}
    print(f"Peak resident memory of the fullest of {RANKS} ranks over two updates, in MiB")
    print(f"{'model':<7} {'batch':>8} {'planned':>8} {'measured':>9} {'error':>7}  settings")
    errors: list[float] = []
    for name, batch, length, settings in grid():
        sizes = {"per_device_train_batch_size": batch, "max_length": length, "max_steps": 2}
        usual = {"mixed_precision": "bf16", "save_strategy": "no"}
        summary = workloads[name].run({**usual, **sizes, **settings}).summary
        planned, measured = summary["planned_memory_bytes"], summary["peak_memory_bytes"]
        errors.append(planned / measured - 1)
        print(
            f"{name:<7} {f'{batch} x {length}':>8} {planned / MIB:8.0f} {measured / MIB:9.0f} "
            f"{errors[-1]:+7.1%}  {' '.join(f'{key}={value}' for key, value in settings.items())}",
            flush=True,
        )
    is_met = max(map(abs, errors)) <= MEMORY_TOLERANCE
    print(
        f"{len(errors)} jobs, from {min(errors):+.1%} to {max(errors):+.1%}; "
        f"within {MEMORY_TOLERANCE:.0%}: {verdict(is_met)}\n"
    )
    return is_met


def median_seconds(command: list[str], folder: Path, runs: int) -> float:
    environment = {**os.environ, "HF_HOME": str(folder / "hf")}
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare_speed(folder: Path) -> bool:
    llama_70b = {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
    }
    (folder / "config.json").write_text(json.dumps(llama_70b))
    accelerate = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "env"]
    peer = median_seconds(accelerate, folder, runs=3)
    print(f"{'accelerate env':<15} {peer * 1000:7.0f} ms")
    plan = ["--assume_device=h100", "--nnodes=4", "--nproc_per_node=8"]
    is_met = True
    for arguments in ["plan", *plan, f"--model_name_or_path={folder}"], ["env"]:
        seconds = median_seconds([str(XLAUNCH), *arguments], folder, runs=11)
        is_quick = peer / seconds >= SPEED_UP
        is_met &= is_quick
        print(
            f"xlaunch {arguments[0]:<7} {seconds * 1000:7.0f} ms  {peer / seconds:.0f} times "
            f"sooner; at least {SPEED_UP}: {verdict(is_quick)}"
        )
    return is_met


def main() -> int:
    parts = {"memory": compare_memory, "speed": compare_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        results = [run(Path(folder)) for name, run in parts.items() if only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
