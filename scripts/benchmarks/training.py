"""A full fine-tune beside the Trainer, DeepSpeed, its own matrix products and unconnected ranks."""

from __future__ import annotations

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comparison import LENGTHS, SETTINGS, WORK, Targets, require_same_work, show, speed
from peers import run_peer
from workload import RANKS, SMOLLM2_135M, Run, Workload


def run_unconnected(workload: Workload) -> list[Run]:
    """One-rank jobs at once, each on the cores that a rank would have."""
    cores = sorted(os.sched_getaffinity(0))
    share = max(len(cores) // RANKS, 1)

    def run(index: int) -> Run:
        # This binds the calling thread, and so the job that it starts.
        os.sched_setaffinity(0, cores[index * share :][:share] or cores)
        return workload.run(SETTINGS, ranks=1)

    with ThreadPoolExecutor(RANKS) as pool:
        return list(pool.map(run, range(RANKS)))


def main() -> int:
    print(f"Training: {WORK}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, LENGTHS)
        products = run_peer("products", workload, SETTINGS)
        show("The matrix products alone, in ATen", products)
        ours = workload.run(SETTINGS)
        show("xlaunch --strategy auto", ours)
        alone = run_unconnected(workload)
        for run in alone:
            show("xlaunch, one of the unconnected ranks", run)

        def peer(name: str, run: Run) -> float:
            require_same_work(ours, run)
            show(name, run)
            return speed(run)

        trainer = peer("Trainer with DDP", run_peer("trainer", workload, SETTINGS))
        tuned = peer("The same, malloc tuned", run_peer("trainer", workload, SETTINGS, tuned=True))
        zero2 = {**SETTINGS, "engine": "zero2"}
        deepspeed = peer("DeepSpeed ZeRO-2", run_peer("sharded", workload, zero2))

    faster = "DeepSpeed" if deepspeed > trainer else "the Trainer"
    targets.at_least(2.0, f"against {faster}", speed(ours) / max(trainer, deepspeed))
    print(f"     against the tuned Trainer: {speed(ours) / tuned:.2f}")
    targets.at_least(0.8, "against the products alone", speed(ours) / speed(products))
    targets.at_least(0.95, "against unconnected ranks", speed(ours) / sum(map(speed, alone)))
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
