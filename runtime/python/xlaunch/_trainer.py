"""Tells the engine what transformers' Trainer knows, and gives the Trainer a file's optimizer."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

import torch

from xlaunch import _arguments, _checkpoints, _deepspeed, _plugins
from xlaunch._accelerate import Script, script_of
from xlaunch._job import Choice, Job
from xlaunch._patch import Function, around
from xlaunch._refusal import Refusal, say
from xlaunch._stand_in import StandIn

# So many rows, spread over the data set, stand for its longest.
SAMPLED_ROWS = 64


def longest_row(dataset: Any) -> int:
    """0 if that cannot be told without running the script's code, which may draw random numbers."""
    if not isinstance(dataset, list) and "input_ids" not in (
        getattr(dataset, "column_names", None) or ()
    ):
        return 0
    with contextlib.suppress(TypeError, KeyError, ValueError):
        rows = dataset if isinstance(dataset, list) else dataset.with_format(None)
        places = range(0, len(rows), max(1, len(rows) // SAMPLED_ROWS))
        return max(len(rows[place]["input_ids"]) for place in places)
    return 0


class Count(StandIn):
    """The Trainer's count of an update's targets, which notes whether anything uses it."""

    value: torch.Tensor
    is_used = False

    def fetch(self, for_saving: bool) -> torch.Tensor:
        self.is_used = True
        return self.value


def compute_loss(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """The Trainer multiplies a loss by the ranks, for a model that divides it by all their targets.

    It does so for any model that has **kwargs, though most classifiers just take their mean.
    """
    kwargs |= zip(("model", "inputs", "return_outputs", "num_items_in_batch"), args)
    value: Any = kwargs.get("num_items_in_batch")
    ranks = self.args.world_size // self.get_tp_size()
    is_passed = self.model_accepts_loss_kwargs and self.compute_loss_func is None
    if not (
        is_passed
        and ranks > 1
        and self.args.average_tokens_across_devices
        and torch.is_tensor(value)
    ):
        return original(self, **kwargs)
    count = Count.shaped(value.shape, value.dtype, value.device)
    count.value = value
    result = original(self, **kwargs | {"num_items_in_batch": count})
    if count.is_used:
        return result
    say(
        f"{type(self.model).__name__} ignores num_items_in_batch, so its loss is not multiplied "
        "by the number of ranks"
    )
    return (result[0] / ranks, *result[1:]) if isinstance(result, tuple) else result / ranks


def job_for_files(trainer: Any, **values: Any) -> Job:
    """The job, in which the arguments stand wherever a file says "auto"."""
    names = ("learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
    values |= {name: getattr(trainer.args, name) for name in names}
    script = script_of(trainer.accelerator)
    if script.job().get("optim") == "sgd":
        values = {name: value for name, value in values.items() if not name.startswith("adam")}
    own = [
        Choice(name, value, f"the script's {name}", not (name == "warmup_steps" and value))
        for name, value in values.items()
    ]
    return _plugins.job_with(own + script.choices)


def require_batch(trainer: Any) -> None:
    job = script_of(trainer.accelerator).job()
    rows = trainer.get_total_train_batch_size(trainer.args)
    if job.get("global_batch_size", rows) != rows:
        raise Refusal(
            f"{job.source('global_batch_size')} is {job.get('global_batch_size')}, and the "
            f'script\'s batch, accumulation and ranks make {rows}; set it to "auto"'
        )


def adapt(module: ModuleType) -> None:
    trainer_class = module.Trainer
    _checkpoints.adapt_trainer(module)
    around(trainer_class, "compute_loss")(compute_loss)

    @around(trainer_class, "_build_accelerator_args")
    def accelerator_arguments(original: Function, self: Any, **kwargs: Any) -> Any:
        script = Script(_arguments.choices_of(self.args), is_trainer=True)
        script.applied.update(_arguments.SHARED, ["global_batch_size"])
        return original(self, **kwargs) | {"xlaunch_script": script, "parallelism_config": None}

    @around(trainer_class, "get_tp_size")
    def tp_size(original: Function, self: Any) -> int:
        return int(script_of(self.accelerator).job().get("tp_size", 1))

    @around(trainer_class, "_prepare_for_training")
    def prepare(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        require_batch(self)
        script = script_of(self.accelerator)
        script.tokens = self._train_batch_size * longest_row(self.train_dataset)
        script.accumulates = self.args.gradient_accumulation_steps > 1
        if self.lr_scheduler is None and script.job().get("lr_scheduler_type"):
            script.applied.update(_deepspeed.SCHEDULE_SETTINGS)
        return original(self, *args, **kwargs)

    @around(trainer_class, "create_optimizer")
    def create_optimizer(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        script = script_of(self.accelerator)
        if self.optimizer is None and script.job().get("optim"):
            script.applied.update(_deepspeed.OPTIMIZER_SETTINGS)
            trained = [one for one in self.model.parameters() if one.requires_grad]
            self.optimizer = _deepspeed.make_optimizer(job_for_files(self), trained)
        return original(self, *args, **kwargs)

    @around(trainer_class, "create_scheduler")
    def create_scheduler(
        original: Function, self: Any, num_training_steps: int, optimizer: Any = None
    ) -> Any:
        if self.lr_scheduler is None and script_of(self.accelerator).job().get("lr_scheduler_type"):
            job = job_for_files(self, warmup_steps=self.args.get_warmup_steps(num_training_steps))
            self.lr_scheduler = _deepspeed.make_schedule(
                job, optimizer or self.optimizer, num_training_steps
            )
            self._created_lr_scheduler = True
            if self.args.warmup_steps:
                job.announce()
        return original(self, num_training_steps, optimizer)
