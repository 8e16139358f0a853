"""The command line of `xlaunch ray`."""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

from . import package
from .errors import REFUSAL_STATUS, Refusal, notice


def node_range(text: str) -> tuple[int, int]:
    least, colon, most = text.partition(":")
    most = most if colon else least
    if not (least.isdecimal() and most.isdecimal() and 1 <= int(least) <= int(most)):
        raise argparse.ArgumentTypeError(f"{text!r} must be N or MIN:MAX, from 1 up")
    return int(least), int(most)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number from 0 up")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    """The launcher has already written each option as --name=value, and answers --help itself."""
    parser = argparse.ArgumentParser(prog="xlaunch ray", usage=argparse.SUPPRESS, add_help=False)
    parser.add_argument("--nodes", type=node_range, default=(1, 1))
    parser.add_argument("--gpus_per_node", type=whole_number)
    parser.add_argument("--cpus_per_node", type=whole_number)
    parser.add_argument("--timeout", type=whole_number, default=600)
    parser.add_argument("--last_call", type=whole_number, default=30)
    parser.add_argument("--max_losses", type=whole_number, default=3)
    parser.add_argument("--address", default="auto")
    parser.add_argument("--runtime_env", type=Path)
    parser.add_argument("--pack", type=Path)
    parser.add_argument("--without_libraries", action="store_true")
    return parser


def read_runtime_env(path: Path | None) -> dict[str, Any] | None:
    if path is None:
        return None
    try:
        environment = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Refusal(f"--runtime_env={path}: {error}; name the file that --pack wrote") from error
    if not isinstance(environment, dict):
        raise Refusal(f"--runtime_env={path} holds no object; name the file that --pack wrote")
    return environment


def run(arguments: list[str]) -> int:
    divider = arguments.index("--") if "--" in arguments else len(arguments)
    options, command = make_parser().parse_args(arguments[:divider]), arguments[divider + 1 :]
    if options.pack is not None:
        if command:
            raise Refusal("--pack runs no command; run it afterwards, with --runtime_env")
        print(package.pack(options.pack, with_libraries=not options.without_libraries))
        return 0
    if options.without_libraries:
        raise Refusal("--without_libraries is for --pack; drop it")
    if not command:
        raise Refusal("name the job after --, as in `xlaunch ray --nodes 2 -- train job.yaml`")
    runtime_env = read_runtime_env(options.runtime_env)
    if importlib.util.find_spec("ray") is None:
        raise Refusal(f"{sys.executable} has no ray; activate its environment, or set PYTHON_EXEC")

    # Only now, because importing Ray takes a second.
    from . import driver, reservation

    driver.connect(options.address, runtime_env)
    shape = reservation.Shape.choose(options.nodes, options.gpus_per_node, options.cpus_per_node)
    patience = reservation.Patience(options.timeout, options.last_call)
    return driver.Job(command, shape, patience).run(options.max_losses)


if __name__ == "__main__":
    try:
        sys.exit(run(sys.argv[1:]))
    except Refusal as refusal:
        notice(str(refusal))
        sys.exit(REFUSAL_STATUS)
    except KeyboardInterrupt:
        sys.exit(130)
