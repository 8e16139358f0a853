"""A launcher's snapshots, as another process of its user sees them. The tests use this too."""

from __future__ import annotations

import contextlib
import json
import struct
from pathlib import Path


def memory_slots(supervisor: int) -> list[Path]:
    """A path to each, rank after rank."""
    paths: dict[int, Path] = {}
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{supervisor}/fd").iterdir():
            with contextlib.suppress(OSError):
                if link.readlink().name.startswith("memfd:xlaunch-snapshot"):
                    paths[link.stat().st_ino] = link
    return [paths[inode] for inode in sorted(paths)]


def is_sealed(slot: Path) -> bool:
    with contextlib.suppress(OSError), slot.open("rb", buffering=0) as file:
        return any(file.read(16))
    return False


def step_in(slot: Path) -> int:
    """0 unless it holds its part of a snapshot."""
    with contextlib.suppress(OSError, ValueError, struct.error), slot.open("rb") as file:
        offset, size = struct.unpack("<qq", file.read(16))
        file.seek(offset)
        return int(json.loads(file.read(size).partition(b"\n")[2])["step"])
    return 0
