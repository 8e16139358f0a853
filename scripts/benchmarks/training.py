"""A full fine-tune beside the Trainer, DeepSpeed, its own matrix products and unconnected ranks."""

from __future__ import annotations

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comparison import (
    LENGTHS,
    PRECISION,
    SETTINGS,
    WORK,
    Targets,
    compare,
    in_rounds,
    show_median,
    speed,
)
from peers import run_peer
from workload import RANKS, SMOLLM2_135M, Run, Workload


def run_unconnected(workload: Workload) -> Run:
    """One-rank jobs at once, each on the cores that a rank would have, with their speeds added."""
    cores = sorted(os.sched_getaffinity(0))
    share = max(len(cores) // RANKS, 1)

    def run(index: int) -> Run:
        # This binds the calling thread, and so the job that it starts.
        os.sched_setaffinity(0, cores[index * share :][:share] or cores)
        return workload.run(SETTINGS, ranks=1)

    with ThreadPoolExecutor(RANKS) as pool:
        runs = list(pool.map(run, range(RANKS)))
    steps = zip(*([line["tokens_per_second"] for line in each.metrics] for each in runs))
    metrics = [{"tokens_per_second": sum(rates)} for rates in steps]
    return Run(metrics, max(each.peak_bytes for each in runs))


def main() -> int:
    print(f"Training: {WORK}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, LENGTHS)
        of_products, of_alone, of_ours, of_trainer, of_tuned, of_deepspeed = in_rounds(
            lambda: run_peer("products", workload, SETTINGS),
            lambda: run_unconnected(workload),
            lambda: workload.run(SETTINGS),
            lambda: run_peer("trainer", workload, SETTINGS),
            lambda: run_peer("trainer", workload, SETTINGS, tuned=True),
            lambda: run_peer("sharded", workload, {**SETTINGS, "engine": "zero2"}),
        )
    products = show_median("The matrix products alone, in ATen", of_products)
    alone = show_median("xlaunch, unconnected ranks", of_alone)
    ours = show_median("xlaunch --strategy auto", of_ours)
    trainer = speed(compare("Trainer with DDP", ours, of_trainer))
    tuned = speed(compare("The same, malloc tuned", ours, of_tuned))
    deepspeed = speed(compare("DeepSpeed ZeRO-2", ours, of_deepspeed))

    faster = "DeepSpeed" if deepspeed > trainer else "the Trainer"
    targets.at_least(2.0, f"against {faster}", speed(ours) / max(trainer, deepspeed))
    if PRECISION == "bf16":
        targets.at_least(2.5, "against the tuned Trainer", speed(ours) / max(trainer, tuned))
    else:
        print(f"     against the tuned Trainer: {speed(ours) / tuned:.2f}")
    targets.at_least(0.8, "against the products alone", speed(ours) / speed(products))
    targets.at_least(0.95, "against unconnected ranks", speed(ours) / speed(alone))
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
