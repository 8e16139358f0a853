"""What checkpoints and snapshots cost training, and what a worker's death costs it."""

from __future__ import annotations

import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from processes import descendants
from slots import memory_slots, step_in
from workload import (
    RANKS,
    SMOLLM2_135M,
    Workload,
    read_metrics,
    read_starts,
    read_summary,
    require_success,
    verdict,
    wait_for,
    worker_pids,
)

SETTINGS = {"bf16": True, "per_device_train_batch_size": 2}
SAVING = {**SETTINGS, "max_steps": 14, "save_steps": 3, "save_total_limit": 1}
ENDLESS = {**SETTINGS, "max_steps": 1_000_000, "save_strategy": "no", "max_restarts": 100}
TOKENS_PER_STEP = RANKS * 2 * 512
UNBROKEN_SECONDS, KILLS, SECONDS_PER_KILL = 180, 10, 60


def check(name: str, is_met: bool) -> bool:
    print(f"    target: {name}, {verdict(is_met)}")
    return is_met


def step_seconds(output: Path) -> dict[int, float]:
    lines = read_metrics(output)
    return {line["step"]: TOKENS_PER_STEP / line["tokens_per_second"] for line in lines}


def measure_saves(workload: Workload, output: Path) -> bool:
    with workload.start(output, SAVING) as launcher:
        require_success(launcher, output)
    # The last save has no training to hide behind.
    saves, seconds = read_summary(output)["saves"][:-1], step_seconds(output)
    writing = statistics.mean(save["write_seconds"] for save in saves)
    stall = statistics.mean(save["stall_seconds"] for save in saves)
    # The writing thread also takes time from training when no core is spare.
    during = statistics.mean(seconds[save["step"] + 1] for save in saves)
    usual = statistics.median(seconds[save["step"]] for save in saves)
    print(f"  a step takes {usual:.2f} s, and {during:.2f} s while a save shares its cores")
    print(f"  a save takes {writing:.2f} s and stalls training for {stall:.3f} s")
    return check("under 0.2 of the save", stall < 0.2 * writing)


def stop(launcher: subprocess.Popen[bytes], output: Path, began: float) -> float:
    """Returns the updates a second since `began`."""
    rate = len(read_metrics(output)) / (time.time() - began)
    launcher.terminate()
    launcher.wait()
    return rate


def measure_unbroken(workload: Workload, output: Path) -> tuple[float, bool]:
    taken: set[int] = set()
    with workload.start(output, ENDLESS) as launcher:
        began = wait_for(lambda: read_starts(output), every=0.1)[0]["time"]
        slots = memory_slots(descendants(launcher.pid)[0])
        while time.time() < began + UNBROKEN_SECONDS:
            time.sleep(2)
            taken.update(map(step_in, slots[:2]))
        rate = stop(launcher, output, began)
    summary, seconds = read_summary(output), step_seconds(output)
    count, counted = summary["snapshots"]["count"], summary["snapshots"]["seconds"]
    # Each step that ran beside a copy, against the two around it.
    excess = [
        seconds[step + 1] - (seconds[step] + seconds[step + 2]) / 2
        for step in taken
        if step > 1 and step + 2 in seconds
    ]
    seen = statistics.median(excess) * count / summary["train_seconds"]
    share = counted / summary["train_seconds"]
    print(f"  {count} snapshots in {summary['train_seconds']:.0f} s took {share:.2%} of the time")
    print(f"  by their own timers, allocation included, and {seen:.2%} by the steps' times")
    return rate, check("under 2%", max(share, seen) < 0.02)


def measure_kills(workload: Workload, output: Path, unbroken_rate: float) -> bool:
    generator = random.Random(0)
    lost: list[float] = []
    idle: list[float] = []
    with workload.start(output, ENDLESS) as launcher:
        began = wait_for(lambda: read_starts(output), every=0.1)[0]["time"]
        for kill in range(1, KILLS + 1):
            # Not in step with the snapshots.
            moment = (kill - generator.uniform(0.3, 0.7)) * SECONDS_PER_KILL
            time.sleep(began + moment - time.time())
            seconds, victim = step_seconds(output), generator.choice(worker_pids(launcher))
            killed = time.time()
            os.kill(victim, signal.SIGKILL)
            time.sleep(5)
            start = wait_for(lambda: read_starts(output)[len(idle) + 1 :], every=0.1)[0]
            idle.append(start["time"] - killed)
            lost.append(sum(each for step, each in seconds.items() if step > start["step"]))
        time.sleep(began + KILLS * SECONDS_PER_KILL - time.time())
        progress = stop(launcher, output, began) / unbroken_rate

    print(f"  {KILLS} kills lost {statistics.mean(lost):.1f} s of finished work each,", end=" ")
    print(f"and {max(lost):.1f} s at most")
    results = [check("at most 10 s", max(lost) <= 10)]
    print(f"  from a death to training: {statistics.median(idle):.2f} s,", end=" ")
    print(f"from {min(idle):.2f} to {max(idle):.2f}")
    results.append(check("1 s", statistics.median(idle) <= 1))
    useful = read_summary(output)["useful_share"]
    print(f"  with a kill a minute: {progress:.1%} of the unbroken run's progress;", end=" ")
    print(f"the summary counts {useful:.1%} of the time as useful")
    return all([*results, check("85%", progress >= 0.85)])


def main() -> int:
    print(f"Recovery: SmolLM2-135M's shape, {RANKS} ranks, bf16 with AdamW")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload = Workload(folder, SMOLLM2_135M, [512] * 64)
        saves_are_cheap = measure_saves(workload, folder / "saving")
        rate, snapshots_are_cheap = measure_unbroken(workload, folder / "unbroken")
        kills_are_cheap = measure_kills(workload, folder / "broken", rate)
    return 0 if saves_are_cheap and snapshots_are_cheap and kills_are_cheap else 1


if __name__ == "__main__":
    sys.exit(main())
