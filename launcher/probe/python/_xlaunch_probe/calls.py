"""The last step and collectives of this rank, in a shared file that is never behind."""

from __future__ import annotations

import fcntl
import itertools
import json
import mmap
import os
import sys
from collections import Counter
from functools import cache
from types import FrameType
from typing import Any, Callable
from weakref import WeakKeyDictionary

SLOTS = 64
SLOT_BYTES = 512
LONGEST_SITE = 300
# Gloo makes that barrier of sends and receives.
MESSAGES = ("send", "recv", "monitored_barrier")
HOME = os.path.dirname(__file__)
STANDARD_LIBRARY = os.path.dirname(json.__path__[0])

# How surely a file is the user's own. The launcher ranks the frames of a stack in the same way.
FRAMEWORK, LIBRARY, OWN = range(3)


@cache
def ownership(path: str) -> int:
    if "/site-packages/" in path or "/dist-packages/" in path:
        return FRAMEWORK if "-packages/torch/" in path else LIBRARY
    return FRAMEWORK if path.startswith((STANDARD_LIBRARY, HOME, "<frozen")) else OWN


@cache
def site_text(path: str, line: int, function: str) -> str:
    while len(text := json.dumps([path, line, function[:60]])) > LONGEST_SITE:
        path, function = "..." + path[20:], function[:20]
    return text


def calling_site() -> str | None:
    """The innermost line of the user's code, as JSON. None for a call that only mimics a peer's."""
    frame: FrameType | None = sys._getframe()
    best, best_rank = ("", 0, ""), FRAMEWORK
    while frame is not None and best_rank != OWN:
        code = frame.f_code
        rank = ownership(code.co_filename)
        if rank > best_rank:
            best, best_rank = (code.co_filename, frame.f_lineno, code.co_name), rank
        elif code.co_filename.endswith("torch/distributed/algorithms/join.py"):
            return None
        frame = frame.f_back
    return site_text(*best)


class Groups:
    """Names each back end of each process group alike on all of its ranks."""

    def __init__(self) -> None:
        self.c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
        self.generations: Counter[str] = Counter()
        # Gloo counts sends and receives among its collectives, and NCCL some, by its version.
        self.messages: Counter[str] = Counter()
        self.unnumbered: set[str] = set()
        # NCCL's messages so far, by sender and receiver.
        self.pairs: dict[str, int] = {}
        # Weak, so that destroy_process_group destroys the group.
        self.known: WeakKeyDictionary[Any, dict[str, tuple[str, Any]]] = WeakKeyDictionary()

    def by_device(self, group: Any) -> dict[str, tuple[str, Any]]:
        """For each type of device, the name and a device of the back end that numbers its calls."""
        found = self.known.get(group)
        if found is None:
            ranks = self.c10d._world.pg_group_ranks.get(group)
            if not ranks:
                return {}
            stem = f"{group.group_name}:{min(ranks)}"
            found = {}
            for device in group._device_types:
                backend = group._get_backend(device).name()
                if backend in ("gloo", "nccl"):
                    found[device.type] = (f"{stem}:{self.generations[stem]}:{backend}", device)
            # The reporter's thread may have been here meanwhile.
            if self.known.setdefault(group, found) is found:
                self.generations[stem] += 1
        return self.known[group]

    def backend(self, group: Any, device_type: str) -> tuple[str, Any] | None:
        backends = self.by_device(group)
        return backends.get(device_type) or next(iter(backends.values()), None)

    def count(self, group: Any, name: str, device: Any) -> int:
        count: int = group._get_backend(device)._get_sequence_number_for_group()
        return count - self.messages[name]

    def counts(self) -> dict[str, int]:
        """How many collectives each has begun, including those that C++ code called."""
        return {
            name: self.count(group, name, device)
            for group in list(self.c10d._world.pg_group_ranks)
            if not isinstance(group, int)  # Stands for a group that this rank is not in.
            # The engine's ranks send each other requests there, each as it needs to.
            and getattr(group, "group_desc", "") != "xlaunch_depot"
            for name, device in self.by_device(group).values()
        }

    def comparable(self, counts: dict[str, int]) -> dict[str, int]:
        return {name: counts[name] for name in counts.keys() - self.unnumbered} | self.pairs

    def begin_message(self, group: Any, device_type: str, ends: str) -> Callable[[], None] | None:
        """Returns what to call after a send or a receive, which only some of the ranks make."""
        backend = self.backend(group, device_type)
        if backend is None:
            return None
        name, device = backend
        if name.endswith("nccl"):
            # The host does not wait for these, so only the other end's count shows who is behind.
            self.unnumbered.add(name)
            self.pairs[f"{name}:{ends}"] = self.pairs.get(f"{name}:{ends}", 0) + 1
            return None
        before = self.count(group, name, device)
        return lambda: self.messages.update({name: self.count(group, name, device) - before})


class Calls:
    """A line with the step, then a ring of lines of JSON. Only one process can have a worker's."""

    def __init__(self, folder: str, groups: Groups) -> None:
        self.groups = groups
        self.turns = itertools.count()
        file = os.open(f"{folder}/calls", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(file)
            raise
        # Written out first: on a full file system, a store to a hole would be fatal.
        size = os.write(file, b"\n" * ((1 + SLOTS) * SLOT_BYTES))
        self.ring = mmap.mmap(file, size)

    def note_step(self, step: int) -> None:
        self.ring[:20] = b"%-20d" % step

    def add(self, group: Any, device_type: str, operation: str, size: str) -> None:
        """Call this just before the collective."""
        backend = self.groups.backend(group, device_type)
        site = calling_site()
        if backend is None or site is None:
            return
        name, device = backend
        is_numbered = operation not in MESSAGES and name not in self.groups.unnumbered
        number = self.groups.count(group, name, device) + 1 if is_numbered else 0
        turn = next(self.turns)
        line = f'[{turn},"{name[-80:]}",{number},"{operation}","{size}",{site}]'.encode()
        start = (1 + turn % SLOTS) * SLOT_BYTES
        self.ring[start : start + SLOT_BYTES - 1] = line.ljust(SLOT_BYTES)[: SLOT_BYTES - 1]
