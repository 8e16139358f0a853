"""Small models and data, and `xlaunch train` run on them."""

import contextlib
import json
import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import transformers
from benchmarks.processes import workers_by_rank
from safetensors.torch import load_file
from support.product import XLAUNCH

# Tests run side by side, where PyTorch's threads would spin while waiting for each other.
torch.set_num_threads(1)

# Awkward on purpose: no width divides by the ranks or fills a vector register.
SMALL_LLAMA = {
    "vocab_size": 131,
    "hidden_size": 36,
    "intermediate_size": 53,
    "num_hidden_layers": 2,
    "num_attention_heads": 12,
    "num_key_value_heads": 6,
    "head_dim": 6,
    "initializer_range": 0.1,
    "tie_word_embeddings": True,
}


def make_model(folder, dtype=torch.float32, seed=0, max_shard_size="5GB", **config):
    llama = transformers.LlamaConfig(**SMALL_LLAMA | config)
    return save_random_model(folder, llama, dtype, seed, max_shard_size)


def save_random_model(folder, config, dtype=torch.float32, seed=0, max_shard_size="5GB"):
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Norms start at one and biases at zero, which would hide a mix-up between them.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    return folder


def make_rows(count, seed=0, longest=40):
    """Rows of uneven length that count in steps, with a prompt of uneven length left unlearnt."""
    generator = random.Random(seed)
    rows = []
    for _ in range(count):
        length, start = generator.randint(3, longest), generator.randrange(131)
        ids = [(start + 3 * i) % 131 for i in range(length)]
        prompt = generator.randrange(length - 1)
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return rows


def make_unlike_rows(count, length):
    """No two begin alike, so each takes all of its room in a micro-batch."""
    return [{"input_ids": [(row + i) % 131 for i in range(length)]} for row in range(count)]


def make_forest(count=15, seed=0, longest=36):
    """Each row goes on from some of a recent one, or repeats it. Their prompts differ."""
    generator = random.Random(seed)
    rows = []
    for _ in range(count):
        ids = generator.choice(rows[-2:])["input_ids"] if rows else []
        ids = ids[: generator.randint(len(ids) // 2, len(ids) + 3)]
        more = generator.choice([0, 1, 7, 19]) if len(ids) > 3 else 19
        ids = (ids + generator.choices(range(131), k=more))[:longest]
        prompt = generator.randrange(len(ids) - 1)
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return rows


def make_tall_forest(count, seed):
    """Rows that branch before, at and after the places where a recurrence can fork."""
    generator = random.Random(seed)
    rows = [generator.choices(range(131), k=330)]
    for _ in range(count - 1):
        stem = generator.choice(rows[-3:] + rows[:1])
        kept = generator.choice([0, 5, 127, 128, 129, 192, 255, 256, 300, 400])
        rows.append(stem[:kept] + generator.choices(range(131), k=generator.choice([2, 70, 140])))
    return [{"input_ids": ids} for ids in rows]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def flags(settings):
    return [
        word
        for name, value in settings.items()
        if value is not None
        for word in (f"--{name}", json.dumps(value) if isinstance(value, dict) else str(value))
    ]


@dataclass
class Run:
    folder: Path
    status: int = 0
    stdout: str = ""
    stderr: str = ""

    @property
    def metrics(self):
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def column(self, name):
        return [line[name] for line in self.metrics]

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def weights(self):
        return load_file(self.folder / "model.safetensors")

    @property
    def adapter(self):
        return load_file(self.folder / "adapter_model.safetensors")

    @property
    def checkpoints(self):
        return sorted(int(path.name[11:]) for path in self.folder.glob("checkpoint-*"))


class Job:
    """A model, data and settings. Each run gets a new folder unless it names `output_dir`."""

    def __init__(self, folder, rows=None, model=None, **settings):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.rows = rows or make_rows(23)
        self.model = model or make_model(folder / "model")
        self.runs = 0
        self.device_flags = ["--cpu"]
        self.environment = os.environ | {"XLAUNCH_CACHE_DIR": str(folder / "cache")}
        self.settings = {
            "model_name_or_path": self.model,
            "data_path": write_rows(folder / "rows.jsonl", self.rows),
            "mixed_precision": "no",
            "global_batch_size": 5,
            "learning_rate": 1e-2,
            "max_steps": 6,
            "logging_steps": 1,
            "save_strategy": None if "save_steps" in settings else "no",
        } | settings

    def command(self, ranks=1, launch=(), **settings):
        self.runs += 1
        settings = self.settings | {"output_dir": self.folder / f"run{self.runs}"} | settings
        if settings.get("gradient_checkpointing"):
            # The plan would find that such small models need none.
            settings.setdefault("recomputed_layers", "all")
        size = ["--num_processes", str(ranks)] if ranks else []
        command = [XLAUNCH, *self.device_flags, *size, *launch, "train", *flags(settings)]
        return command, Run(Path(settings["output_dir"]))

    def run(self, ranks=1, status=0, environment=None, prefix=(), **settings):
        command, run = self.command(ranks, **settings)
        result = subprocess.run(
            [*prefix, *command],
            env=self.environment | (environment or {}),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stderr
        return Run(run.folder, result.returncode, result.stdout, result.stderr)

    def refusal(self, ranks=2, **settings):
        """The one line with which the job is refused."""
        lines = self.run(ranks, status=2, **settings).stderr.splitlines()
        assert len(lines) == 1, lines
        return lines[0]

    @contextlib.contextmanager
    def start(self, ranks=1, prefix=(), **settings):
        """Yields the launcher's process, and a Run that is complete once the block ends."""
        command, run = self.command(ranks, **settings)
        log = self.folder / f"stderr{self.runs}"
        with log.open("w") as errors:
            process = subprocess.Popen([*prefix, *command], env=self.environment, stderr=errors)
        try:
            yield process, run
            run.status = process.wait(timeout=120)
        finally:
            process.kill()
            process.wait()
            run.stderr = log.read_text()
            print(run.stderr)


def export(*arguments, status=0):
    """Runs `xlaunch export`, and returns what it printed to standard error."""
    result = subprocess.run([XLAUNCH, "export", *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr


def worker_pids(launcher):
    """The launcher's workers, by rank."""
    return workers_by_rank(launcher.pid)


def assert_same_curve(run, reference):
    assert run.column("step") == reference.column("step")
    assert run.column("learning_rate") == reference.column("learning_rate")
    assert run.column("loss") == pytest.approx(reference.column("loss"), rel=1e-4)
    assert run.column("grad_norm") == pytest.approx(reference.column("grad_norm"), rel=1e-3)


def assert_same_change(weights, expected, initial, tolerance=1e-3):
    """Compares how far each tensor moved, which the weights' own size would otherwise drown."""
    assert weights.keys() == expected.keys()
    for name, tensor in expected.items():
        change = (tensor - initial[name]).norm()
        assert (weights[name] - tensor).norm() <= tolerance * change + 1e-6, name


def assert_identical(run, reference):
    def without_speed(lines):
        return [line | {"tokens_per_second": None} for line in lines]

    assert without_speed(run.metrics) == without_speed(reference.metrics)
    files = [(each.folder / "model.safetensors").read_bytes() for each in (run, reference)]
    assert files[0] == files[1]
