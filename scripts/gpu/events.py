"""The plugin through which pytest tells the check of each test, as a line of JSON in a file."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import pytest

SCRATCH_VARIABLE = "XLAUNCH_CHECK_SCRATCH"


def folder_of(scratch: Path, test: str) -> Path:
    return scratch / hashlib.sha256(test.encode()).hexdigest()[:12]


def make_folder(request: Any) -> Path:
    """The test's own. The check reads every *.log and trace.json in it, even if the test hangs."""
    path = folder_of(Path(os.environ[SCRATCH_VARIABLE]), request.node.nodeid)
    path.mkdir()
    return path


folder = pytest.fixture(make_folder, name="folder")


class Reporter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.phases: dict[str, list[Any]] = {}

    def send(self, event: str, test: str, **details: Any) -> None:
        with self.path.open("a") as file:
            print(json.dumps({"event": event, "test": test, **details}), file=file)

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            self.send("selected", item.nodeid)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.send("started", nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        phases = self.phases.setdefault(report.nodeid, [])
        phases.append(report)
        # A test whose process crashed has no teardown, but one report of an unknown phase.
        if report.when in ("setup", "call"):
            return
        worst = min(phases, key=lambda phase: (not phase.failed, not phase.skipped))
        self.send(
            "ended",
            report.nodeid,
            outcome=worst.outcome,
            seconds=sum(phase.duration for phase in phases),
            reason=reason_of(worst),
            figures=[str(value) for _, value in report.user_properties],
            text=f"{worst.longrepr or ''}\n" + report.capstdout + report.capstderr,
        )


def reason_of(report: Any) -> str:
    if report.passed:
        return ""
    if report.skipped:
        return str(report.longrepr[2]).removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    message = str(crash.message if crash else report.longrepr)
    return message.removeprefix("Failed: ").removeprefix("AssertionError: ").partition("\n")[0]


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--events", type=Path)


def pytest_configure(config: Any) -> None:
    # xdist's workers report to the process that started them.
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reporter(config.option.events))
