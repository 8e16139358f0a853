"""The processes below a launcher. The tests use this too."""

from __future__ import annotations

import contextlib
from pathlib import Path


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return [each for child in children for each in (child, *descendants(child))]
