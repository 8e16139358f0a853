"""Reads what TrainingArguments say of DeepSpeed and FSDP, and applies their files to them."""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from xlaunch import _plugins
from xlaunch._job import Choice
from xlaunch._patch import Function, around
from xlaunch._versions import require_version

ENGINES = ("deepspeed", "fsdp", "fsdp_config", "parallelism_config")
# What both the arguments and a DeepSpeed file can set, under one name.
SHARED = """
    per_device_train_batch_size gradient_accumulation_steps max_grad_norm learning_rate
    weight_decay adam_beta1 adam_beta2 adam_epsilon dataloader_drop_last
""".split()
# Plain tuples, since the arguments are pickled into every checkpoint.
CHOICES = "_xlaunch_choices"


def engine_choices(given: dict[str, Any]) -> list[Choice]:
    def source(name: str) -> str:
        return f"the script's {name}"

    choices = []
    if mesh := given["parallelism_config"]:
        choices += _plugins.from_parallelism(mesh, source("parallelism_config"))
    if isinstance(words := given["fsdp"], (list, tuple)):
        given = given | {"fsdp": " ".join(words)}
    # Without fsdp, transformers does not read fsdp_config.
    names = ("deepspeed", "fsdp", "fsdp_config") if given["fsdp"] else ("deepspeed",)
    return choices + [Choice(name, given[name], source(name)) for name in names if given[name]]


def apply_files(arguments: Any, choices: list[Choice]) -> list[Choice]:
    """A value that the script has set wins over a file's, and a default yields to it."""
    from_files = _plugins.job_with(choices)
    defaults = {field.name: field.default for field in dataclasses.fields(arguments)}
    own = [
        Choice(name, value, f"the script's {name}", value == defaults[name])
        for name in SHARED
        if (value := getattr(arguments, name)) is not None and from_files.get(name) is not None
    ]
    job = _plugins.job_with(choices + own)
    for choice in own:
        setattr(arguments, choice.name, job.get(choice.name))
    if job.precision and not arguments.bf16 and not arguments.fp16:
        setattr(arguments, job.precision, True)
        arguments.use_cpu |= not torch.cuda.is_available()
    return choices + own


def choices_of(arguments: Any) -> list[Choice]:
    return [Choice(*choice) for choice in getattr(arguments, CHOICES, ())]


def adapt(module: ModuleType) -> None:
    require_version("transformers", sys.modules["transformers"].__version__)

    @around(module.TrainingArguments, "__post_init__")
    def settle(original: Function, self: Any) -> None:
        _plugins.take_variables()
        given = {name: getattr(self, name, None) for name in ENGINES}
        choices = apply_files(self, engine_choices(given))
        vars(self).update(dict.fromkeys(ENGINES))
        original(self)
        # The Trainer looks into it for the settings of TPUs.
        config = given["fsdp_config"] or {}
        if given["fsdp"] and isinstance(config, str):
            config = json.loads(config if config.startswith("{") else Path(config).read_bytes())
        vars(self).update(given | {"fsdp_config": config, CHOICES: [tuple(one) for one in choices]})
