"""What a checkpoint costs training, and how soon training goes on after a worker's death."""

from __future__ import annotations

import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from workload import (
    RANKS,
    SMOLLM2_135M,
    Workload,
    read_metrics,
    read_summary,
    require_success,
    verdict,
    wait_for,
    worker_pids,
)

STEPS, SAVE_STEPS = 14, 3
SETTINGS = {
    "bf16": True,
    "per_device_train_batch_size": 2,
    "max_steps": STEPS,
    "save_steps": SAVE_STEPS,
    "save_total_limit": 1,
}
TOKENS_PER_STEP = RANKS * 2 * 512
STALL_TARGET, RESUME_TARGET_SECONDS = 0.2, 3.0


def seconds_to_resume(workload: Workload, output: Path) -> float:
    """Kills a worker after the first save, and lets the job finish."""
    with workload.start(output, SETTINGS) as launcher:
        wait_for((output / f"checkpoint-{SAVE_STEPS}").exists, every=0.05)
        killed = time.monotonic()
        os.kill(worker_pids(launcher)[-1], signal.SIGKILL)
        # The banner's last line is printed once the state is loaded, as the first step starts.
        wait_for(lambda: "  resuming  " in output.with_suffix(".log").read_text(), every=0.02)
        seconds = time.monotonic() - killed
        require_success(launcher, output)
    return seconds


def main() -> int:
    print(f"Recovery: SmolLM2-135M's shape, {RANKS} ranks, bf16 with AdamW")
    with tempfile.TemporaryDirectory() as name:
        output = Path(name, "run")
        resume = seconds_to_resume(Workload(Path(name), SMOLLM2_135M, [512] * 64), output)
        # The last save has no training to hide behind.
        saves = read_summary(output)["saves"][:-1]
        seconds = {
            line["step"]: TOKENS_PER_STEP / line["tokens_per_second"]
            for line in read_metrics(output)
        }

    writing = statistics.mean(save["write_seconds"] for save in saves)
    stall = statistics.mean(save["stall_seconds"] for save in saves)
    # The writing thread also takes time from training when no core is spare.
    during = statistics.mean(seconds[save["step"] + 1] for save in saves)
    usual = statistics.median(seconds[save["step"]] for save in saves)
    print(f"  a save takes {writing:.2f} s and stalls training for {stall:.3f} s")
    print(f"  target: under {STALL_TARGET} of the save, {verdict(stall < STALL_TARGET * writing)}")
    print(f"  a step takes {usual:.2f} s, and {during:.2f} s while a save shares its cores")
    print(f"  from a worker's death to the first resumed step's start: {resume:.2f} s")
    print(f"  target: under {RESUME_TARGET_SECONDS} s, {verdict(resume < RESUME_TARGET_SECONDS)}")
    return 0 if stall < STALL_TARGET * writing and resume < RESUME_TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
