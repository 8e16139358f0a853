"""Lets a peer write metrics.jsonl as xlaunch does."""

from __future__ import annotations

import json
import os
import resource
import time
from pathlib import Path
from typing import Any

import torch
import transformers

ON_GPU = torch.cuda.is_available()


def read_rows(path: str) -> list[Any]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def peak_bytes() -> int:
    """Counted as xlaunch counts its own."""
    if not ON_GPU:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    free, total = torch.cuda.mem_get_info()
    return int(total - free - torch.cuda.memory_reserved() + torch.cuda.max_memory_reserved())


class Recorder(transformers.TrainerCallback):
    def __init__(self, output: str, tokens_per_step: int = 0) -> None:
        self.path = Path(output, "metrics.jsonl")
        self.tokens_per_step = tokens_per_step
        self.tokens = 0
        self.since = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **others: Any) -> None:
        if "loss" in logs:
            self.end_step(logs["loss"], logs["grad_norm"], logs.get("num_tokens"))

    def end_step(self, loss: float, grad_norm: float, tokens_so_far: float | None = None) -> None:
        if int(os.environ.get("RANK", "0")) != 0:
            return
        now = time.monotonic()
        tokens = self.tokens_per_step or int(tokens_so_far or 0) - self.tokens
        line = {
            "loss": loss,
            "grad_norm": grad_norm,
            "tokens": tokens,
            "tokens_per_second": tokens / (now - self.since),
            "peak_memory_bytes": peak_bytes(),
        }
        self.since = now
        self.tokens += tokens
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a") as file:
            print(json.dumps(line), file=file)


def trainer_arguments(output: str) -> dict[str, Any]:
    """What every Trainer here is given: the device, the rows in order, and a log of each step."""
    return {
        "output_dir": output,
        "use_cpu": not ON_GPU,
        "ddp_backend": "gloo" if "WORLD_SIZE" in os.environ else None,
        "ddp_find_unused_parameters": False,
        "train_sampling_strategy": "sequential",
        "logging_steps": 1,
    }
