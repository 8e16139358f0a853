"""An unchanged Trainer script under `--engine native`, beside `xlaunch train` and FSDP2."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from comparison import LENGTHS, SETTINGS, WORK, Targets, compare, in_rounds, show_median, speed
from peers import run_peer
from workload import SMOLLM2_135M, XLAUNCH, Run, Workload

# Llama's arithmetic, in a family for which xlaunch has no blocks.
GRANITE = {**SMOLLM2_135M, "model_type": "granite", "attention_multiplier": 0.125}


def run_script(workload: Workload) -> Run:
    launcher = [str(XLAUNCH), "--engine=native", "--strategy=zero3"]
    return run_peer("trainer", workload, SETTINGS, launcher=launcher)


def native_blocks(targets: Targets) -> None:
    print(f"A Trainer script on native blocks: {WORK}")
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, LENGTHS)
        script_runs, train_runs = in_rounds(
            lambda: run_script(workload), lambda: workload.run({**SETTINGS, "strategy": "zero3"})
        )
    script = show_median("--engine native --strategy zero3", script_runs)
    train = compare("xlaunch train --strategy zero3", script, train_runs)
    targets.at_least(0.9, "speed", speed(script) / speed(train))


def own_forward(targets: Targets) -> None:
    print("The same script on Granite, which runs its own Python forward")
    settings = {**SETTINGS, "engine": "fsdp2"}
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), GRANITE, LENGTHS)
        script_runs, usual_runs, tuned_runs = in_rounds(
            lambda: run_script(workload),
            lambda: run_peer("sharded", workload, settings),
            lambda: run_peer("sharded", workload, settings, tuned=True),
        )
    script = show_median("--engine native --strategy zero3", script_runs)
    usual = compare("FSDP2", script, usual_runs)
    compare("FSDP2, with malloc tuned", script, tuned_runs)
    targets.at_least(1.2, "speed", speed(script) / speed(usual))
    targets.at_most(0.8, "peak memory", script.peak_bytes / usual.peak_bytes)


def main() -> int:
    targets = Targets()
    native_blocks(targets)
    own_forward(targets)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
