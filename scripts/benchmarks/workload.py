"""A model with random weights, random rows, and the `xlaunch train` job over them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from processes import workers_by_rank

BUILD = Path(os.environ.get("XLAUNCH_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
XLAUNCH = BUILD / "bin/xlaunch"
RANKS = 2

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}

T = TypeVar("T")


@dataclasses.dataclass
class Run:
    """What a finished job recorded."""

    metrics: list[dict[str, Any]]
    peak_bytes: int
    summary: dict[str, Any] = dataclasses.field(default_factory=dict)


class Workload:
    """It runs on RANKS ranks of the CPU."""

    def __init__(self, folder: Path, config: dict[str, Any], lengths: list[int]) -> None:
        self.folder = folder
        self.program = XLAUNCH
        self.variables: dict[str, str] = {}
        self.model = folder / "model"
        self.data = folder / "rows.jsonl"
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        shape = transformers.AutoConfig.for_model(**{"model_type": "llama", **config})
        model = transformers.AutoModelForCausalLM.from_config(shape)
        model.to(torch.bfloat16).save_pretrained(self.model)
        generator = random.Random(0)
        with self.data.open("w") as rows:
            for length in lengths:
                ids = [generator.randrange(config["vocab_size"]) for _ in range(length)]
                print(json.dumps({"input_ids": ids}), file=rows)

    @contextlib.contextmanager
    def start(
        self, output: Path, settings: dict[str, Any], ranks: int = RANKS, node: Sequence[str] = ()
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Runs the launcher for as long as the block lasts. Its output is added to OUTPUT.log.

        `node` holds the flags by which it meets other launchers. `ranks` is then its own number.
        """
        settings = {
            "model_name_or_path": self.model,
            "data_path": self.data,
            "output_dir": output,
            "logging_steps": 1,
            **settings,
        }
        command = [str(self.program), "--cpu", *node]
        command += [f"--{'nproc_per_node' if node else 'num_processes'}={ranks}", "train"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        environment = {
            **os.environ,
            **self.variables,
            "XLAUNCH_CACHE_DIR": str(self.folder / "cache"),
        }
        with output.with_suffix(".log").open("ab") as log:
            launcher = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            yield launcher
        finally:
            launcher.kill()
            launcher.wait()

    def run(self, settings: dict[str, Any], ranks: int = RANKS) -> Run:
        """Trains to the end, on the rows in order as the peers do, and keeps no weights."""
        output = Path(tempfile.mkdtemp(dir=self.folder))
        with self.start(output, {"shuffle": False, **settings}, ranks) as launcher:
            require_success(launcher, output)
        summary = read_summary(output)
        run = Run(read_metrics(output), summary["peak_memory_bytes"], summary)
        shutil.rmtree(output)
        return run


def require_success(launcher: subprocess.Popen[bytes], output: Path) -> None:
    if launcher.wait() != 0:
        raise SystemExit(f"the job failed:\n{output.with_suffix('.log').read_text()[-4000:]}")


def read_metrics(output: Path) -> list[dict[str, Any]]:
    """The lines that are complete so far."""
    path = output / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def read_summary(output: Path) -> Any:
    return json.loads((output / "summary.json").read_text())


def read_starts(output: Path) -> list[dict[str, Any]]:
    """The history's line for each start of training so far."""
    path = output / "history/samples.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.startswith('{"kind":"start"')]


def worker_pids(launcher: subprocess.Popen[bytes]) -> list[int]:
    return [pid for _, pid in sorted(workers_by_rank(launcher.pid).items())]


def wait_for(condition: Callable[[], T], seconds: float = 600, every: float = 0.005) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SystemExit(f"the job made no progress in {seconds} s")
        time.sleep(every)
    return result


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
