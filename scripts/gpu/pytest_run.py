"""A run of pytest that is heard as it goes, and that leaves no process behind."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
from events import SCRATCH_VARIABLE

HERE = Path(__file__).resolve().parent
PR_SET_CHILD_SUBREAPER = 36


def end_descendants() -> None:
    """A process that is stuck in the driver outlasts SIGKILL, so this gives up after a while."""
    give_up = time.monotonic() + 5
    while (processes := psutil.Process().children(recursive=True)) and time.monotonic() < give_up:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=0.1)


class PytestRun:
    def __init__(self, scratch: Path, arguments: list[str], variables: dict[str, str]) -> None:
        own = Path(tempfile.mkdtemp(dir=scratch))
        self.events_path, self.output_path = own / "events", own / "output"
        self.events_path.touch()
        # Orphans become this process's children, so that end_descendants finds them.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        folders = [HERE, HERE.with_name("benchmarks"), os.environ.get("PYTHONPATH")]
        environment = os.environ | variables
        environment |= {
            SCRATCH_VARIABLE: str(scratch),
            "PYTHONPATH": ":".join(map(str, filter(None, folders))),
            # A host's other plugins cost seconds in every process, and may change what runs.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": "",
        }
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--color=no"]
        command += ["-p", "xdist.plugin", "-p", "events", "-p", "no:cacheprovider"]
        command += [f"--events={self.events_path}", f"--basetemp={own / 'shared'}", *arguments]
        with self.output_path.open("w") as output:
            self.process = subprocess.Popen(
                command,
                cwd=own,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def events(self, must_stop: Callable[[], bool]) -> Iterator[Any]:
        with self.events_path.open() as file:
            pending = ""
            try:
                while True:
                    is_last = self.process.poll() is not None or must_stop()
                    *lines, pending = (pending + file.read()).split("\n")
                    yield from map(json.loads, lines)
                    if is_last:
                        return
                    time.sleep(0.05)
            finally:
                end_descendants()

    @property
    def output(self) -> str:
        return self.output_path.read_text(errors="replace")
