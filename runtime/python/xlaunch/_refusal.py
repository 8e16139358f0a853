"""How the engine speaks to the user."""

from __future__ import annotations

import os
import sys


class Refusal(RuntimeError):
    """The engine cannot do rightly what the script asks. The message says what to change."""


_said: set[tuple[str, int]] = set()


def say(text: str, about: int = 0) -> None:
    """Tells the user through the first rank, once for each thing that it is `about`."""
    if os.environ.get("RANK", "0") == "0" and (text, about) not in _said:
        _said.add((text, about))
        print(f"xlaunch: {text}", file=sys.stderr, flush=True)


def end_job_on_refusal() -> None:
    """Has the launcher show an uncaught refusal once, and not restart the workers for it."""
    usual = sys.excepthook
    report = os.environ.get("XLAUNCH_HEARTBEAT_FILE")

    def hook(kind: type[BaseException], error: BaseException, trace: object) -> None:
        if report and isinstance(error, Refusal):
            with open(report, "w", encoding="utf-8") as file:
                file.write(f"refused: {error}")
            sys.stdout.flush()
            os._exit(2)
        usual(kind, error, error.__traceback__)

    sys.excepthook = hook
