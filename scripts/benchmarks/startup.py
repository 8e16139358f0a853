"""From the command to the end of the first step, on short rows, beside the Trainer."""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from comparison import PRECISION, ROWS_PER_RANK, SETTINGS, STEPS, Targets, require_same_work
from peers import start_peer
from workload import RANKS, SMOLLM2_135M, Run, Workload, read_metrics, require_success, wait_for

LENGTH, RUNS = 16, 3


def time_first_step(job: AbstractContextManager[Any], output: Path) -> tuple[float, Run]:
    begin = time.monotonic()
    with job as process:
        wait_for(lambda: process.poll() is not None or read_metrics(output), every=0.02)
        seconds = time.monotonic() - begin
        if process.poll() is not None:
            require_success(process, output)
    return seconds, Run(read_metrics(output)[:1], peak_bytes=0)


def main() -> int:
    print(
        f"Start-up: SmolLM2-135M's shape, {RANKS} ranks of {ROWS_PER_RANK} x {LENGTH} tokens, "
        f"{PRECISION}, median of {RUNS}"
    )
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload = Workload(folder, SMOLLM2_135M, [LENGTH] * (STEPS * RANKS * ROWS_PER_RANK))
        for index in range(RUNS):
            output = folder / f"trainer-{index}"
            seconds, peer = time_first_step(
                start_peer("trainer", workload, output, SETTINGS), output
            )
            theirs.append(seconds)
            output = folder / f"xlaunch-{index}"
            in_order = {**SETTINGS, "shuffle": False}
            seconds, run = time_first_step(workload.start(output, in_order), output)
            ours.append(seconds)
            require_same_work(run, peer)
    for name, times in ("xlaunch", ours), ("Trainer under torchrun", theirs):
        print(
            f"  {name:<44}{statistics.median(times):6.2f} s ({min(times):.2f} to {max(times):.2f})"
        )
    targets = Targets()
    targets.at_least(8, "times sooner", statistics.median(theirs) / statistics.median(ours))
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
