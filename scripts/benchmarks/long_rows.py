"""The longest row that the Trainer fits into 4 GiB a rank, and rows many times as long."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

from comparison import PRECISION, SETTINGS, Targets, require_same_work
from objectives import write_rows
from peers import run_peer
from workload import RANKS, SMOLLM2_135M, Run, Workload

LIMIT = 4 << 30
# The Trainer's longest row is found to within so many tokens.
GRAIN = 128
# The Trainer makes its optimizer's state in the first update, so its peak comes in the second.
COMMON = SETTINGS | {"per_device_train_batch_size": 1, "max_steps": 2}
LEAN = {"strategy": "zero3", "gradient_checkpointing": True, "recomputed_layers": "all"}
LEAN |= {"remake_activations": True, "offload_activations": True}


def use_rows(workload: Workload, length: int) -> None:
    # Each row begins otherwise, so that none shares its tokens.
    first = iter(range(2 * RANKS))
    ids = [(7 * i) % 49152 for i in range(length - 1)]
    write_rows(workload, 2 * RANKS, lambda: {"input_ids": [next(first), *ids]})


def show(name: str, length: int, run: Run) -> None:
    planned = run.summary.get("planned_memory_bytes")
    print(
        f"  {name:<28}{length:7} tokens {run.peak_bytes / 2**30:6.2f} GiB"
        f"{run.metrics[-1]['tokens_per_second']:6.0f} tokens/s"
        + (f"   planned {planned / 2**30:.2f} GiB" if planned else ""),
        flush=True,
    )


def find_trainers_limit(workload: Workload) -> tuple[int, Run]:
    """The shortest multiple of GRAIN that does not fit, and its run."""
    runs: dict[int, Run] = {}
    settings = COMMON | {"gradient_checkpointing": True}
    fitting, too_long, length = 0, sys.maxsize, 8 * GRAIN
    while too_long - fitting > GRAIN:
        use_rows(workload, length)
        runs[length] = run_peer("trainer", workload, settings)
        show("Trainer with checkpointing", length, runs[length])
        if runs[length].peak_bytes <= LIMIT:
            fitting = length
        else:
            too_long = length
        length = min(2 * length, (fitting + too_long) // (2 * GRAIN) * GRAIN)
    return too_long, runs[too_long]


def main() -> int:
    print(f"Long rows: SmolLM2-135M's shape, {RANKS} ranks of 4 GiB, {PRECISION}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M | {"max_position_embeddings": 1 << 20}, [])
        limit, theirs = find_trainers_limit(workload)

        def train(length: int, **settings: Any) -> Run:
            use_rows(workload, length)
            run = workload.run(COMMON | LEAN | {"max_length": length} | settings)
            show(f"xlaunch --cp_size {run.summary['cp_size']}", length, run)
            return run

        require_same_work(train(limit, cp_size=RANKS, global_batch_size=RANKS), theirs)
        # Time grows with the square of the length, so these show that the targets' rows fit, and do
        # not look for the longest. xlaunch's state is whole from the start.
        for times, team in (8, 1), (16, RANKS):
            run = train(times * limit, cp_size=team, max_steps=1)
            targets.at_most(4, f"GiB at {times} times the Trainer's limit", run.peak_bytes / 2**30)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
