"""ZeRO-3 beside FSDP2: speed and peak memory."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from comparison import LENGTHS, SETTINGS, WORK, Targets, compare, in_rounds, show_median, speed
from peers import run_peer
from workload import SMOLLM2_135M, Workload


def main() -> int:
    print(f"Sharding: {WORK}")
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, LENGTHS)
        our_runs, their_runs = in_rounds(
            lambda: workload.run({**SETTINGS, "strategy": "zero3"}),
            lambda: run_peer("sharded", workload, {**SETTINGS, "engine": "fsdp2"}),
        )
    ours = show_median("xlaunch --strategy zero3", our_runs)
    theirs = compare("FSDP2", ours, their_runs)
    targets = Targets()
    targets.at_least(2.75, "speed", speed(ours) / speed(theirs))
    targets.at_most(0.55, "peak memory", ours.peak_bytes / theirs.peak_bytes)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
