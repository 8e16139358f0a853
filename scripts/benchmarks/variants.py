"""This build beside its other route for products, and beside the build in XLAUNCH_BENCH_EARLIER."""

from __future__ import annotations

import copy
import os
import sys
import tempfile
from functools import partial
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
from workload import SMOLLM2_135M, Workload

EARLIER = "The earlier build"


def main() -> int:
    print(f"Variants of xlaunch: {WORK}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        usual = Workload(Path(folder), SMOLLM2_135M, LENGTHS)
        others: dict[str, Workload] = {}
        if PRECISION == "bf16":
            has_amx = "amx_bf16" in Path("/proc/cpuinfo").read_text().split()
            choice = "0" if has_amx else "1"
            others[f"XLAUNCH_ONEDNN={choice}"] = routed = copy.copy(usual)
            routed.variables = {"XLAUNCH_ONEDNN": choice}
        if build := os.environ.get("XLAUNCH_BENCH_EARLIER"):
            others[EARLIER] = earlier = copy.copy(usual)
            earlier.program = Path(build, "bin/xlaunch")
        our_runs, *other_runs = in_rounds(
            *(partial(each.run, SETTINGS) for each in [usual, *others.values()])
        )
    ours = show_median("xlaunch", our_runs)
    for name, runs in zip(others, other_runs):
        ratio = speed(ours) / speed(compare(name, ours, runs))
        targets.at_least(1.1 if name == EARLIER else 1.0, "against that", ratio)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
