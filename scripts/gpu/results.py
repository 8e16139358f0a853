"""Judges each test, prints a line for it, and keeps all that it wrote in a few files."""

from __future__ import annotations

import collections
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from events import folder_of

STAGES = ("kernels", "training", "bench")
STAGE_OF_FILE = {"test_kernels.py": "kernels", "test_speed.py": "bench"}
VERDICTS = {"passed": "ok", "skipped": "skipped", "failed": "FAILED"}
FALLBACK = re.compile(r".*\btwin.*")
NOTE = re.compile(r"cuDNN's attention.*")
# A remote shell may return only the end of the output, so each line is short.
REASON_WIDTH = 200


def stage_of(test: str) -> str:
    return STAGE_OF_FILE.get(Path(test.partition("::")[0]).name, "training")


def name_of(test: str) -> str:
    return test.partition("::")[2].removeprefix("test_")


class Results:
    def __init__(self, logs: Path, scratch: Path) -> None:
        self.logs, self.scratch = logs, scratch
        self.verdicts: dict[str, str] = {}
        self.said: set[str] = set()
        logs.mkdir(parents=True, exist_ok=True)
        for name in ("traces.zip", "check.log", *(f"{stage}.log" for stage in STAGES)):
            (logs / name).unlink(missing_ok=True)
        (logs / "check.log").touch()

    def log(self, name: str, text: str) -> None:
        with (self.logs / f"{name}.log").open("a") as file:
            print(text, file=file)

    def say(self, line: str) -> None:
        self.log("check", line)
        print(line, flush=True)

    def explain(self, text: str) -> None:
        """One cause often fails many tests, and is spelled out once."""
        width = 40 if text in self.said else REASON_WIDTH
        self.said.add(text)
        self.say(" " * 8 + (text if len(text) <= width else text[: width - 3] + "..."))

    def take_files(self, test: str) -> str:
        """Returns what the test's programs printed, keeps its traces, and removes its folder."""
        folder = folder_of(self.scratch, test)
        logs = sorted(folder.glob("*.log"))
        text = "".join(f"--- {path.name}\n{path.read_text(errors='replace')}" for path in logs)
        for trace in folder.glob("*/trace.json"):
            with zipfile.ZipFile(self.logs / "traces.zip", "a", zipfile.ZIP_DEFLATED) as traces:
                traces.write(trace, f"{name_of(test)}-{trace.parent.name}.json")
        shutil.rmtree(folder, ignore_errors=True)
        return text

    def add(self, test: str, verdict: str, seconds: float, event: Any) -> None:
        printed = self.take_files(test)
        reason = event.get("reason")
        if fallback := FALLBACK.search(printed):
            verdict, reason = "FAILED", fallback[0]
        self.verdicts[test] = verdict
        self.log(stage_of(test), f"=== {verdict} {name_of(test)}\n{printed}{event.get('text', '')}")
        self.say(f"{verdict:<8}{stage_of(test):<9}{seconds:3.0f} s  {name_of(test)}")
        for figure in event.get("figures", []):
            self.say(" " * 8 + figure)
        if reason:
            self.explain(reason)
        for note in dict.fromkeys(NOTE.findall(printed)):
            self.explain(note)

    def conclude(self, selected: list[str], seconds: float) -> bool:
        """Returns whether every test passed, or was skipped for a reason."""
        for stage in STAGES:
            left = [name_of(t) for t in selected if stage_of(t) == stage and t not in self.verdicts]
            if left:
                self.log(stage, "\n".join(f"=== not run {name}" for name in left))
                kinds = collections.Counter(name.partition("[")[0] for name in left)
                names = (name if n == 1 else f"{name} ({n})" for name, n in kinds.items())
                self.say(f"not run {stage}: {', '.join(names)}")
        counts = collections.Counter(self.verdicts.get(test, "not run") for test in selected)
        totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        self.say(f"{totals} in {seconds:.0f} s; the logs are in {self.logs}")
        return set(counts) <= {"ok", "skipped"}
