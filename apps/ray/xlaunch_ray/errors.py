"""Messages, in the form of xlaunch's own."""

import re
import sys

REFUSAL_STATUS = 2
# What steers a terminal. Ray's own errors have several lines, so line breaks stay.
STEERING = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Refusal(Exception):
    """A command or a cluster that cannot be used. The message gives the value and a remedy."""


def notice(message: str) -> None:
    shown = STEERING.sub(lambda found: ascii(found[0])[1:-1], message)
    print(f"xlaunch: {shown}", file=sys.stderr, flush=True)
