"""Notes what a worker imports, and in which circumstances, for its spare to do the same.

This file runs before the program, so it imports nothing that Python has not loaded by itself.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Entry = dict[str, Any]

# Under `--engine native` that package enters each worker by itself, as the probe does.
ENGINE = tuple(
    folder.removesuffix("_entry")
    for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if folder.endswith("/xlaunch/_entry")
)
NOT_THE_USERS = (
    *ENGINE,
    os.path.dirname(os.__file__) + "/",
    os.path.dirname(os.path.dirname(__file__)),
    "<",
)
SECRET_WORDS = ("TOKEN", "KEY", "SECRET", "PASS", "_PWD", "AUTH", "CREDENTIAL")
# Has an entry for each module that is being imported.
IMPORT_LOCKS = sys.modules["_frozen_importlib"]._module_locks


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def is_users(path: str) -> bool:
    return not is_installed(path) and not path.startswith(NOT_THE_USERS)


def stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


def is_importing() -> bool:
    """Whether the `find_spec` that calls this serves an import, rather than a mere question."""
    asker = sys._getframe(2).f_back
    return asker is not None and asker.f_code.co_name == "_find_and_load_unlocked"


def member(module: str, name: str) -> Any:
    """Without waking a lazy module."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def has_joined() -> bool:
    """Whether this process has met its peers."""
    world = member("torch.distributed.distributed_c10d", "_world")
    return getattr(world, "default_pg", None) is not None


def is_secret(name: str, value: str) -> bool:
    name = name.upper().replace("TOKENIZER", "")
    return any(word in name for word in SECRET_WORDS) or "@" in value.partition("://")[2]


def changes_since(start: dict[str, str]) -> dict[str, Any]:
    """The variables that differ now: None for one that is gone, and `...` for a secret."""
    now = dict(os.environ)
    return {
        name: ... if name in now and is_secret(name, now[name]) else now.get(name)
        for name in start.keys() | now.keys()
        if start.get(name) != now.get(name)
    }


class Journal:
    """A finder that finds nothing. It skips the imports that a library's own import makes."""

    def __init__(self, folder: str, inherited: list[Entry]) -> None:
        self.path = f"{folder}/journal"
        # 0 after an error, when no more is noted.
        self.pid = os.getpid()
        self.start = dict(os.environ)
        self.places = {argument: place for place, argument in enumerate(sys.argv)}
        # The last entry's module, and whether it is known to be a library's.
        self.last = ""
        self.is_library = False
        self.sources: set[str] = set()
        self.seen: tuple[dict[bytes, bytes], dict[str, Any]] = ({}, {})
        self.write(inherited, "wb")

    def write(self, entries: list[Entry], mode: str) -> None:
        try:
            with open(self.path, mode) as file:
                file.write(b"".join(map(marshal.dumps, entries)))
        except OSError:
            self.pid = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if self.is_library and self.last in IMPORT_LOCKS:
            return
        if is_importing() and os.getpid() == self.pid:
            try:
                self.note(name)
            except (OSError, ValueError):
                self.pid = 0  # The entries so far are still true.

    def note(self, name: str) -> None:
        last_file = member(self.last, "__file__") or "<"
        self.is_library = not is_users(last_file)
        if self.is_library and self.last in IMPORT_LOCKS and self.last != "sitecustomize":
            return
        if name.startswith(__package__) or (ENGINE and name.partition(".")[0] == "xlaunch"):
            return
        self.last, self.is_library = name, False

        lines: dict[str, int] = {}
        is_explicit = None
        frame: Any = sys._getframe(2)
        while frame is not None:
            file = frame.f_code.co_filename
            is_own = is_users(file) or frame.f_globals.get("__name__") == "__main__"
            if is_own:
                lines[file] = max(lines.get(file, 0), frame.f_lineno or 0)
            if is_explicit is None and not file.endswith(("/importlib/__init__.py", ">")):
                is_explicit = is_own
            frame = frame.f_back
        sources = {*lines, *filter(is_users, [last_file])} - self.sources
        self.sources |= sources
        variables = vars(os.environ).get("_data", {})
        if variables != self.seen[0]:
            self.seen = (dict(variables), changes_since(self.start))
        entry = {
            "name": name,
            # Made by a line of the user's, and not by a library when it first needs the module.
            "is_explicit": bool(is_explicit),
            "has_joined": has_joined(),
            "has_cuda": bool(member("torch.cuda", "_initialized")),
            # How far each of the user's files that is running has come, and those newly seen.
            "lines": lines,
            "sources": {os.path.abspath(file): stamp(file) for file in sources},
            "variables": self.seen[1],
            "path": [str(folder) for folder in sys.path],
            # An argument may be a secret: its place in the command, or None for a new one.
            "argv": [*map(str, sys.argv[:1]), *(self.places.get(str(a)) for a in sys.argv[1:])],
            "folder": os.getcwd(),
        }
        self.write([entry], "ab")
