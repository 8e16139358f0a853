"""The settings of a script's training: its launch flags, its own choices, and their files."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from xlaunch._library import Handle
from xlaunch._refusal import say

# What the engine applies by itself. The other settings of a file need the script's help.
LAYOUT = frozenset(
    """
    dp_replicate_size dp_shard_size ep_size gradient_checkpointing offload_optimizer offload_param
    skip_memory_check strategy tp_size
    """.split()
)


class Choice(NamedTuple):
    """A setting of `xlaunch train` that the script has made. A default yields to any file."""

    name: str
    value: Any
    source: str
    is_default: bool = False


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, (str, os.PathLike)) else json.dumps(value, default=str)


@functools.cache
def settle(rows: str, speaks: bool) -> Handle:
    return Handle("Job", os.environ.get("XLAUNCH_ENGINE", ""), rows, speaks)


class Job:
    def __init__(self, choices: Iterable[Choice] = ()) -> None:
        self.choices = [choice for choice in choices if choice.value is not None]
        self._rows = json.dumps(
            [(name, as_text(value), *rest) for name, value, *rest in self.choices]
        )
        self.handle = settle(self._rows, False)
        self._given: Mapping[str, tuple[Any, str]] = json.loads(self.handle.settings())

    def get(self, name: str, default: Any = None) -> Any:
        return self._given[name][0] if name in self._given else default

    def source(self, name: str) -> str:
        return self._given[name][1]

    def is_from_file(self, name: str) -> bool:
        own = {(choice.name, choice.source) for choice in self.choices}
        return name in self._given and (name, self.source(name)) not in own

    @property
    def precision(self) -> str | None:
        for name in ("bf16", "fp16"):
            if self.get(name) or self.get("mixed_precision") == name:
                return name
        return None

    def announce(self) -> None:
        """Says, once, which settings have overridden others."""
        settle(self._rows, os.environ.get("RANK", "0") == "0")

    def announce_unused(self, applied: Iterable[str]) -> None:
        known = LAYOUT | {"mixed_precision", "bf16", "fp16", *applied}
        sources = [
            self.source(name)
            for name in self._given
            if name not in known and self.is_from_file(name)
        ]
        if sources := [source for source in dict.fromkeys(sources) if "default" not in source]:
            say(f"these have no effect on a script: {'; '.join(sources)}")
