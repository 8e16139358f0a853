"""A full fine-tune at TinyLlama-1.1B's size, against its plan. It needs about 20 GiB of memory."""

from __future__ import annotations

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from comparison import PRECISION, SETTINGS, Targets, show_median
from workload import RANKS, Workload

TINYLLAMA = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
LENGTH, STEPS = 128, 3


def main() -> int:
    print(f"Scale: TinyLlama-1.1B's shape, {RANKS} ranks of 1 x {LENGTH} tokens, {PRECISION}")
    with tempfile.TemporaryDirectory() as folder:
        # In another process, so that the job gets back the memory that making the weights takes.
        with ProcessPoolExecutor(1) as pool:
            lengths = [LENGTH] * (STEPS * RANKS)
            workload = pool.submit(Workload, Path(folder), TINYLLAMA, lengths).result()
        run = workload.run({**SETTINGS, "per_device_train_batch_size": 1, "max_steps": STEPS})
    planned = run.summary["planned_memory_bytes"]
    show_median(f"xlaunch, {run.summary['strategy']}, {planned / 2**30:.2f} GiB planned", [run])
    targets = Targets()
    targets.at_most(10, "per cent off the plan", 100 * abs(planned / run.peak_bytes - 1))
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
