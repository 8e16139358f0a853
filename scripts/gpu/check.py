"""Tests xlaunch on this host's GPUs and times it, printing each result as it comes."""

from __future__ import annotations

import argparse
import math
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from card import STAND_IN, Card, find_card
from pytest_run import PytestRun
from results import STAGES, VERDICTS, Results, stage_of

TESTS = Path(__file__).resolve().parents[2] / "tests/gpu"
# The most telling come first. Any other file follows them.
FIRST_FILES = ("test_quick_start.py", "test_kernels.py")
CORES = len(os.sched_getaffinity(0))


class Refusal(Exception):
    pass


class Deadline:
    """Passes with time, or with a signal to stop."""

    def __init__(self, seconds: float) -> None:
        self.start = time.monotonic()
        self.seconds = seconds
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, self.end_now)

    def end_now(self, *_: object) -> None:
        self.seconds = 0

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def has_passed(self) -> bool:
        return self.elapsed() >= self.seconds


class Check:
    def __init__(self, card: Card, keyword: str, deadline: Deadline, results: Results) -> None:
        self.card, self.keyword, self.deadline, self.results = card, keyword, deadline, results

    def start(self, files: list[Path], *flags: str, threads: int = CORES) -> PytestRun:
        variables = self.card.as_environment() | {"OMP_NUM_THREADS": str(threads)}
        arguments = [*flags, f"-k={self.keyword}", *map(str, files)]
        return PytestRun(self.results.scratch, arguments, variables | {"HF_HUB_OFFLINE": "1"})

    def select(self, files: list[Path]) -> list[str]:
        run = self.start(files, "--collect-only")
        selected = [event["test"] for event in run.events(self.deadline.has_passed)]
        if self.deadline.has_passed():
            raise Refusal("the deadline passed before any test began; give a later --deadline")
        if run.process.returncode == 5:
            raise Refusal(f"-k {self.keyword!r} matches no test; give part of a result's name")
        if run.process.returncode != 0:
            raise Refusal(f"pytest cannot list the tests:\n{run.output[-2000:].strip()}")
        return selected

    def run(self, files: list[Path], tests: list[str], jobs: int) -> None:
        """Even a single job gets a process of its own, which xdist replaces if it crashes."""
        if not tests or self.deadline.has_passed():
            return
        jobs = min(jobs, len(tests))
        flags = (f"--numprocesses={jobs}", "--maxschedchunk=1")
        run = self.start(files, *flags, threads=max(CORES // jobs, 1))
        running: dict[str, float] = {}
        for event in run.events(self.deadline.has_passed):
            test = event["test"]
            if event["event"] == "started":
                running[test] = time.monotonic()
            elif event["event"] == "ended":
                running.pop(test, None)
                self.results.add(test, VERDICTS[event["outcome"]], event["seconds"], event)
        for test, since in running.items():
            self.results.add(test, "CUT OFF", time.monotonic() - since, {})
        if not self.deadline.has_passed() and any(t not in self.results.verdicts for t in tests):
            self.results.log("check", run.output)
            self.results.say(f"pytest ended early: {run.output.strip()[-300:]}")


def positive_seconds(text: str) -> float:
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text}; give a number of seconds above 0")


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="check", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--only", choices=STAGES, action="append", help="run this stage; may be repeated")
    add("-k", default="", metavar="FILTER", help="part of a name, or `a or b and not c`")
    add("--deadline", type=positive_seconds, default=math.inf, metavar="SECONDS", help="stop then")
    add("--logs", type=Path, default="runs/gpu-check", metavar="DIR", help="default: %(default)s")
    add("--cpu", action="store_true", help="let the CPU stand in for the GPU, on small shapes")
    return parser.parse_args(words)


def choose_card(on_cpu: bool, architecture: int) -> Card:
    if on_cpu:
        return STAND_IN
    card = find_card()
    if card is None:
        raise Refusal("PyTorch sees no GPU; see `xlaunch env`, or add --cpu")
    if card.architecture < architecture:
        raise Refusal(
            f"this bundle's code is for sm_{architecture}, which the {card.name} cannot run; "
            f"pack again with `--arch {card.architecture}`"
        )
    return card


def files_in_order(tests: Path, stages: list[str]) -> list[Path]:
    patterns = (*FIRST_FILES, "test_*.py")
    files = dict.fromkeys(file for pattern in patterns for file in sorted(tests.glob(pattern)))
    return [file for file in files if stage_of(file.name) in stages]


def check(options: argparse.Namespace, tests: Path, architecture: int, scratch: Path) -> bool:
    deadline = Deadline(options.deadline)
    card = choose_card(options.cpu, architecture)
    try:
        results = Results(options.logs, scratch)
    except OSError as error:
        raise Refusal(f"--logs {options.logs}: {error.strerror}; name another folder") from error
    runner = Check(card, options.k, deadline, results)
    files = files_in_order(tests, options.only or list(STAGES))
    selected = runner.select(files)
    place = f"{card.count} x {card.name}" if card.is_gpu else "the CPU, in place of a GPU"
    results.say(f"{len(selected)} tests on {place}, with {CORES} cores")

    # A test has up to four ranks on the card, each with a context. The benchmark has it alone.
    side_by_side = max(min(CORES, card.memory_bytes // (4 * 2**30), 8), 1)
    for stages, jobs in (("kernels", "training"), side_by_side), (("bench",), 1):
        runner.run(
            [file for file in files if stage_of(file.name) in stages],
            [test for test in selected if stage_of(test) in stages],
            jobs,
        )
    return results.conclude(selected, deadline.elapsed())


def main(words: list[str], tests: Path = TESTS, architecture: int = 0) -> int:
    """`architecture` is the oldest that the programs hold code for."""
    options = parse(words)
    try:
        with tempfile.TemporaryDirectory(prefix="xlaunch-check-") as scratch:
            return 0 if check(options, tests, architecture, Path(scratch)) else 1
    except Refusal as refusal:
        print(f"xlaunch: {refusal}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
