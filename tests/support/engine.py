"""Runs scripts under `--engine native` and as one plain process, and compares what they leave."""

import json
import sys
from collections import defaultdict

import pytest
import torch
from safetensors.torch import load_file
from support.chat_base import make_chat_base
from support.every_family import make_any
from support.launching import Lab
from support.product import ROOT
from support.training import make_model

PROGRAMS = ROOT / "tests/engine/programs"
# These launches do many jobs each, to share the time of their imports.
LONG = 1500


class Workshop(Lab):
    """A lab whose folder has models, named by their kinds."""

    def __init__(self, folder, kinds=(), python=sys.executable):
        super().__init__(folder)
        self.python = python
        self.environment |= {
            "PYTHON_EXEC": str(python),
            "DS_ACCELERATOR": "cpu",
            "OMP_NUM_THREADS": "1",
        }
        for kind in kinds:
            if kind == "chat":
                make_chat_base(folder / kind)
            elif kind == "wide":
                make_model(
                    folder / kind,
                    vocab_size=320,
                    hidden_size=192,
                    intermediate_size=128,
                    head_dim=16,
                )
            elif kind in ("large", "larger"):
                sizes = {
                    "hidden_size": 768,
                    "intermediate_size": 2048,
                    "num_hidden_layers": 12 if kind == "large" else 30,
                    "head_dim": 64,
                }
                make_model(folder / kind, torch.bfloat16, **sizes)
            else:
                make_any(folder / kind, kind)

    def engine(self, ranks, script, *arguments, flags=(), **options):
        """Returns the launcher once it has ended, however it has."""
        launch = ("--num_processes", ranks, "--engine", "native", *flags)
        job = self.start(*launch, PROGRAMS / script, *arguments, **options)
        job.process.wait(LONG)
        return job

    def plain(self, program, *arguments):
        job = self.start(PROGRAMS / program, *arguments, program=(self.python,))
        job.process.wait(LONG)
        return job.finish()


def assert_passed(job, check):
    assert f"passed {check}." in job.out, job.describe()


def figures(folder):
    """A step that was done again after a fault counts by its last figures."""
    found = defaultdict(dict)
    for line in (folder / "figures.jsonl").read_text().splitlines():
        entry = json.loads(line)
        step = entry.pop("step")
        for name, value in entry.items():
            found[name][step] = value
    return found


def assert_same_training(folder, plain, tolerance=1e-4, apart_from=()):
    ours, theirs = figures(folder), figures(plain)
    assert ours.keys() == theirs.keys()
    assert len(theirs["loss"]) >= 4
    for name in theirs.keys() - apart_from:
        assert ours[name] == pytest.approx(theirs[name], rel=tolerance, abs=1e-9), name
    (file,) = (plain / "final").glob("*.safetensors")
    weights, expected = load_file(folder / "final" / file.name), load_file(file)
    assert weights.keys() == expected.keys()
    for name, tensor in expected.items():
        assert weights[name].dtype == tensor.dtype
        assert (weights[name] - tensor).norm() <= 3 * tolerance * tensor.norm(), name
