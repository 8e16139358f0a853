"""Kills a job's workers and launcher at random, and compares its end with an unbroken run's."""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from workload import Workload, read_metrics, require_success, wait_for, worker_pids

MODEL = {
    "vocab_size": 1001,
    "hidden_size": 96,
    "intermediate_size": 250,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "attention_dropout": 0.1,
}
STEPS_PER_KILL = 15
# Dropout and rounded moments put the random state to the test too.
SETTINGS = {
    "strategy": "zero3",
    "mixed_precision": "bf16",
    "adam_moment_dtype": "bf16",
    "global_batch_size": 7,
    "per_device_train_batch_size": 2,
    "save_steps": 4,
    "save_total_limit": 2,
    "save_dtype": "fp32",
    "resume_from_checkpoint": "auto",
    "max_restarts": 1000,
}


class Soak:
    def __init__(
        self, workload: Workload, output: Path, settings: dict[str, Any], seed: int
    ) -> None:
        self.workload, self.output, self.settings = workload, output, settings
        self.generator = random.Random(seed)
        self.kills: Counter[tuple[str, str]] = Counter()
        self.dead: set[int] = set()

    def run(self, kills: int) -> None:
        """Starts the job again whenever the launcher is gone, as a scheduler would."""
        while True:
            with self.workload.start(self.output, self.settings) as launcher:
                while self.count() < kills and launcher.poll() is None:
                    self.strike(launcher)
                # Killed twice before a step, a worker looks broken, and the launcher gives up.
                if launcher.wait() not in (-signal.SIGKILL, 128 + signal.SIGKILL):
                    require_success(launcher, self.output)
                    return

    def count(self) -> int:
        return sum(self.kills.values())

    def is_saving(self) -> bool:
        return any(self.output.glob(".checkpoint-[0-9]*.partial"))

    def strike(self, launcher: subprocess.Popen[bytes]) -> None:
        def living() -> list[int]:
            return [pid for pid in worker_pids(launcher) if pid not in self.dead]

        def wait(condition: Any) -> None:
            wait_for(lambda: launcher.poll() is not None or condition(), seconds=120, every=0.001)

        wait(living)
        moment = self.generator.choices(["starting", "training", "saving"], [1, 2, 2])[0]
        if moment == "starting":
            time.sleep(self.generator.uniform(0, 0.5))
        else:
            step = max((self.count() + 1) * STEPS_PER_KILL, self.lines() + 1)
            wait(lambda: self.lines() >= step)
            if moment == "saving":
                wait(self.is_saving)
            time.sleep(self.generator.uniform(0, 0.01))
        if launcher.poll() is not None or not (workers := living()):
            return

        victim = "launcher" if self.generator.random() < 0.3 else "worker"
        if moment != "starting":
            moment = "saving" if self.is_saving() else "training"
        with contextlib.suppress(ProcessLookupError):
            os.kill(
                launcher.pid if victim == "launcher" else self.generator.choice(workers),
                signal.SIGKILL,
            )
            self.kills[victim, moment] += 1
        self.dead.update(workers)
        if victim == "launcher":
            launcher.wait()

    def lines(self) -> int:
        path = self.output / "metrics.jsonl"
        return path.read_bytes().count(b"\n") if path.exists() else 0


def result_of(output: Path) -> tuple[bytes, list[dict[str, Any]]]:
    metrics = [{**line, "tokens_per_second": None} for line in read_metrics(output)]
    return (output / "model.safetensors").read_bytes(), metrics


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    settings = {**SETTINGS, "max_steps": (arguments.kills + 4) * STEPS_PER_KILL}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload = Workload(folder, MODEL, [5 + row * 37 % 60 for row in range(100)])
        with workload.start(folder / "unbroken", {**settings, "save_strategy": "no"}) as launcher:
            require_success(launcher, folder / "unbroken")
        soak = Soak(workload, folder / "broken", settings, arguments.seed)
        soak.run(arguments.kills)
        is_identical = result_of(folder / "broken") == result_of(folder / "unbroken")

    for (victim, moment), count in sorted(soak.kills.items()):
        print(f"  {count:3} x {victim} killed while {moment}")
    outcome = "are bit-identical to" if is_identical else "DIFFER from"
    print(f"after {soak.count()} kills, the weights and metrics {outcome} an unbroken run's")
    return 0 if is_identical and soak.count() == arguments.kills else 1


if __name__ == "__main__":
    sys.exit(main())
