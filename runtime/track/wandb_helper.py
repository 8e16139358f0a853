"""Hands a run to the user's own wandb package. Each line of JSON on the socket gets one back."""

from __future__ import annotations

import importlib
import json
import os
import socket
from typing import Any

STEP = "train/global_step"


def renamed(line: dict[str, Any]) -> dict[str, Any]:
    """As transformers names them, so that the charts of earlier runs serve."""
    values = {STEP: line.pop("step")}
    for name, value in line.items():
        if value is not None:
            is_held_out = name.startswith("eval_")
            values[f"eval/{name[5:]}" if is_held_out else f"train/{name}"] = value
    return values


class Helper:
    def __init__(self) -> None:
        self.run: Any = None

    def open(self, config: dict[str, str], **options: str) -> str:
        wandb = importlib.import_module("wandb")
        given = {name: value for name, value in options.items() if value}
        self.run = wandb.init(resume="allow", settings={"console": "off"}, **given)
        self.run.config.update(config, allow_val_change=True)
        self.run.define_metric(STEP)
        self.run.define_metric("*", step_metric=STEP)
        return str(self.run.id)

    def send(self, lines: list[dict[str, Any]]) -> None:
        for line in lines:
            self.run.log(renamed(line))

    def close(self, status: str) -> None:
        self.run.finish(exit_code=1 if status in ("failed", "interrupted") else 0)


def main() -> None:
    # The package must not take the socket for a terminal on which to ask for a key.
    stream = socket.socket(fileno=os.dup(0)).makefile("rw", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    helper = Helper()
    for line in stream:
        method, arguments = json.loads(line)
        try:
            answer = {"result": getattr(helper, method)(**arguments)}
        except Exception as error:
            is_passing = type(error).__name__ in ("CommError", "TimeoutError")
            answer = {"error": f"{type(error).__name__}: {error}", "is_passing": is_passing}
        stream.write(json.dumps(answer) + "\n")
        stream.flush()


main()
