"""The versions of other libraries that the engine works with."""

from __future__ import annotations

import re

from xlaunch._refusal import Refusal

# The oldest, and the first major version that is too new.
RANGES = {"torch": ((2, 10), 3), "accelerate": ((1, 15), 2), "transformers": ((5, 17), 6)}


def require_version(library: str, version: str) -> None:
    oldest, too_new = RANGES[library]
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if not oldest <= numbers < (too_new,):
        wanted = f"{library}>={oldest[0]}.{oldest[1]},<{too_new}"
        raise Refusal(
            f"the native engine does not work with {library} {version}; install '{wanted}'"
        )
