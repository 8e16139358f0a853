"""The processes below a launcher. The tests use this too."""

from __future__ import annotations

import contextlib
from pathlib import Path


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return [each for child in children for each in (child, *descendants(child))]


def variables_of(pid: int) -> dict[str, str]:
    """Empty once the process has gone."""
    with contextlib.suppress(OSError):
        entries = Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0")
        return dict(entry.partition("=")[::2] for entry in entries)
    return {}


def workers_by_rank(launcher: int) -> dict[int, int]:
    """The pids. A spare has no rank yet."""
    found = ((variables_of(pid).get("RANK"), pid) for pid in descendants(launcher))
    return {int(rank): pid for rank, pid in found if rank is not None}
