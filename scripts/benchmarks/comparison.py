"""What makes two trainers' speeds comparable, and the lines that report them."""

from __future__ import annotations

import math
import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workload import RANKS, Run, verdict


def choose_precision() -> str:
    """Without bf16 instructions PyTorch multiplies bf16 many times slower than fp32."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    native = "bf16" if flags & {"avx512_bf16", "amx_bf16", "bf16"} else "fp32"
    precision = os.environ.get("XLAUNCH_BENCH_PRECISION", native)
    if precision not in ("bf16", "fp32"):
        raise SystemExit(f"XLAUNCH_BENCH_PRECISION={precision}; use bf16 or fp32")
    return precision


def choose_rounds() -> int:
    rounds = os.environ.get("XLAUNCH_BENCH_ROUNDS", "3")
    if not rounds.isdecimal() or int(rounds) % 2 == 0:
        raise SystemExit(f"XLAUNCH_BENCH_ROUNDS={rounds}; use an odd number, such as 1 or 3")
    return int(rounds)


PRECISION = choose_precision()
ROUNDS = choose_rounds()
# A step in fp32 takes several times as long, so fewer fill the same time.
STEPS, WARM_UP_STEPS = 7 if PRECISION == "bf16" else 5, 2
ROWS_PER_RANK, LENGTH = 2, 512
LENGTHS = [LENGTH] * (STEPS * RANKS * ROWS_PER_RANK)
WORK = f"SmolLM2-135M's shape, {RANKS} ranks of {ROWS_PER_RANK} x {LENGTH} tokens, {PRECISION}"
SETTINGS: dict[str, Any] = {
    "bf16": PRECISION == "bf16",
    "per_device_train_batch_size": ROWS_PER_RANK,
    "max_steps": STEPS,
    "save_strategy": "no",
}


def require_same_work(ours: Run, theirs: Run) -> None:
    """A speed means nothing unless both computed the same thing, to bf16's rounding."""
    for name, tolerance in ("loss", 2e-3), ("grad_norm", 2e-2):
        first, second = ([line[name] for line in run.metrics] for run in (ours, theirs))
        close = [math.isclose(a, b, rel_tol=tolerance) for a, b in zip(first, second)]
        if not close or len(first) != len(second) or not all(close):
            raise SystemExit(f"{name} differs from the peer's: {first} against {second}")


def speed(run: Run, tokens: list[int] | None = None) -> float:
    """Tokens per second after the warm-up. `tokens` gives each step's, if they differ."""
    rates = [line["tokens_per_second"] for line in run.metrics[WARM_UP_STEPS:]]
    return float(statistics.harmonic_mean(rates, tokens and tokens[WARM_UP_STEPS:]))


def in_rounds(*trainers: Callable[[], Run]) -> list[list[Run]]:
    """Each trainer's runs. They take turns, because a shared machine's speed drifts."""
    rounds = [[trainer() for trainer in trainers] for _ in range(ROUNDS)]
    return [list(runs) for runs in zip(*rounds)]


def show_median(name: str, runs: list[Run], tokens: list[int] | None = None) -> Run:
    """Prints the run of median speed beside the range of all, and returns it."""
    runs = sorted(runs, key=lambda run: speed(run, tokens))
    median = runs[len(runs) // 2]
    line = f"  {name:<44}{speed(median, tokens):6.0f} tokens/s {median.peak_bytes / 2**30:6.2f} GiB"
    if len(runs) > 1:
        line += f"   {speed(runs[0], tokens):.0f} to {speed(runs[-1], tokens):.0f}"
    print(line, flush=True)
    return median


def compare(name: str, ours: Run, runs: list[Run], tokens: list[int] | None = None) -> Run:
    """show_median for a peer, whose every run must have done the work that ours did."""
    for run in runs:
        require_same_work(ours, run)
    return show_median(name, runs, tokens)


class Targets:
    def __init__(self) -> None:
        self.status = 0

    def at_least(self, target: float, name: str, ratio: float) -> None:
        self._report(name, ratio, f"at least {target}", ratio >= target)

    def at_most(self, target: float, name: str, ratio: float) -> None:
        self._report(name, ratio, f"at most {target}", ratio <= target)

    def _report(self, name: str, ratio: float, target: str, is_met: bool) -> None:
        print(f"  => {name}: {ratio:.2f}; {target}: {verdict(is_met)}", flush=True)
        self.status |= not is_met
