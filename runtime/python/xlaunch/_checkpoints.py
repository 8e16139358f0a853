"""Keeps accelerate's and transformers' saving and loading from making a rank hold everything."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from types import ModuleType
from typing import Any

import torch

from xlaunch._deferred import keeping_copied
from xlaunch._model import changing, models_of, saving
from xlaunch._patch import Function, around, replaced


def load_model(model: torch.nn.Module, path: Any, device: Any = None, strict: bool = True) -> Any:
    """safetensors' own would read all weights, to see by their addresses which are tied."""
    from safetensors.torch import load_file

    state = load_file(path)
    named = model.state_dict(keep_vars=True)
    saved = {id(tensor): state[name] for name, tensor in named.items() if name in state}
    tied = {name: saved[id(tensor)] for name, tensor in named.items() if id(tensor) in saved}
    return model.load_state_dict(tied | state, strict)


def mapping_optimizers() -> contextlib.AbstractContextManager[None]:
    """An optimizer's file is mapped and not read, so that a rank touches only its pieces."""
    usual = torch.load

    def load(file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, (str, os.PathLike)) and os.path.basename(file).startswith("optimizer"):
            return usual(file, **kwargs | {"map_location": "cpu", "mmap": True})
        return usual(file, *args, **kwargs)

    return replaced(torch, "load", load)


def adapt_accelerate(accelerate: ModuleType) -> None:
    accelerator_class = accelerate.Accelerator

    @around(accelerator_class, "load_state")
    def load_state(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        models = models_of(one for model in self._models for one in model.parameters())
        reading = replaced(accelerate.checkpointing, "load_model", load_model)
        with changing(models), reading, mapping_optimizers():
            original(self, *args, **kwargs | {"map_location": "cpu"})
        # Each rank has read its place in the accumulation from a file of its own, if it found one.
        for model in models[:1]:
            self.step = model.world.most([self.step])[0]

    def save(
        original: Function, saved: Any, file: Any, save_on_each_node: bool = False, **kwargs: Any
    ) -> None:
        """accelerate reads all the tensors before it asks whether this rank writes them."""
        state = accelerate.PartialState()
        if state.is_local_main_process if save_on_each_node else state.is_main_process:
            original(saved, file, save_on_each_node, **kwargs)

    around(accelerate.accelerator, "save")(save)
    around(accelerate.checkpointing, "save")(save)

    @around(accelerator_class, "save_model")
    def save_model(
        original: Function, self: Any, model: Any, save_directory: Any, *args: Any, **kwargs: Any
    ) -> None:
        on_each_node = self.project_configuration.save_on_each_node
        if self.is_local_main_process if on_each_node else self.is_main_process:
            with saving(model):
                original(self, model, save_directory, *args, **kwargs)
        else:
            os.makedirs(save_directory, exist_ok=True)


def adapt_models(modeling: ModuleType) -> None:
    @around(modeling.PreTrainedModel, "save_pretrained")
    def save_pretrained(
        original: Function,
        self: Any,
        save_directory: Any,
        is_main_process: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if models_of(self.parameters()) and not self.should_save_on_this_rank(is_main_process):
            return os.makedirs(save_directory, exist_ok=True)
        with saving(self):
            return original(self, save_directory, is_main_process, *args, **kwargs)


def is_complete(checkpoint: str) -> bool:
    """The Trainer writes this file last."""
    try:
        with open(os.path.join(checkpoint, "trainer_state.json"), encoding="utf-8") as file:
            json.load(file)
    except (OSError, ValueError):
        return False
    return True


def adapt_search(utilities: ModuleType) -> None:
    @around(utilities, "get_last_checkpoint")
    def get_last_checkpoint(original: Function, folder: Any) -> str | None:
        """Passes over a checkpoint whose writer was killed."""
        names = filter(utilities._re_checkpoint.search, os.listdir(folder))
        newest_first = sorted(names, key=lambda name: -int(name.rpartition("-")[2]))
        return next(
            filter(is_complete, (os.path.join(folder, name) for name in newest_first)), None
        )


def adapt_trainer(trainer: Any) -> None:
    trainer.get_last_checkpoint = sys.modules["transformers.trainer_utils"].get_last_checkpoint

    @around(trainer.Trainer, "_save_rng_state")
    def save_rng_state(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.accelerator.wait_for_everyone()

    def load_weights(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        # PEFT reads an adapter again as soon as it has loaded it.
        models = [] if hasattr(self.model, "peft_config") else models_of(self.model.parameters())
        with changing(models), keeping_copied():
            original(self, *args, **kwargs)

    around(trainer.Trainer, "_load_from_checkpoint")(load_weights)
    around(trainer.Trainer, "_load_best_model")(load_weights)

    @around(trainer.Trainer, "_load_optimizer_and_scheduler")
    def load_optimizer(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        with changing(models_of(self.model.parameters())), mapping_optimizers():
            original(self, *args, **kwargs)
