"""The functions of the package, for training loops that are written by hand."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer

from xlaunch import _model
from xlaunch._job import Choice, Job
from xlaunch._optimizer import follow_optimizers
from xlaunch._outline import Usage
from xlaunch._refusal import Refusal
from xlaunch._stand_in import accept_stand_ins
from xlaunch._world import world

Model = TypeVar("Model", bound=nn.Module)


class Plan(NamedTuple):
    """How a model lies on the ranks."""

    strategy: str
    dp_replicate_size: int
    dp_shard_size: int
    tp_size: int
    ep_size: int
    # What a rank is expected to need.
    memory_bytes: int
    # Empty if the native blocks can compute the model.
    why_not_native: str


def shard_with(
    model: nn.Module, job: Job, usage: Usage, device: torch.device | None
) -> _model.Sharded:
    accept_stand_ins()
    follow_optimizers()
    return _model.shard(model, job, usage, world(device))


def shard(
    model: Model,
    *,
    strategy: Literal["auto", "ddp", "zero1", "zero2", "zero3"] | None = None,
    dp_replicate_size: int | None = None,
    dp_shard_size: int | None = None,
    tp_size: int | None = None,
    ep_size: int | None = None,
    offload_optimizer: Literal["none", "cpu"] | None = None,
    offload_param: Literal["none", "cpu"] | None = None,
    autocast: torch.dtype | None = None,
    tokens: int = 0,
    device: torch.device | str | None = None,
) -> Model:
    """Divides a model among the ranks, in place, and returns it. All ranks call this together.

    The layout's settings are those of `xlaunch train`, and the launcher's flags override them.
    `autocast` is the type in which the loop is going to call the model, and `tokens` how many one
    call on one rank has; both inform the plan. Any optimizer of the model's parameters, made
    before or after, updates this rank's part of them.
    """
    layout = {
        "strategy": strategy,
        "dp_replicate_size": dp_replicate_size,
        "dp_shard_size": dp_shard_size,
        "tp_size": tp_size,
        "ep_size": ep_size,
        "offload_optimizer": offload_optimizer,
        "offload_param": offload_param,
    }
    job = Job(Choice(name, value, f"shard()'s {name}") for name, value in layout.items())
    job.announce_unused(())
    usage = Usage(autocast=autocast, tokens=tokens)
    shard_with(model, job, usage, None if device is None else torch.device(device))
    return model


def engine_of(model: nn.Module) -> _model.Sharded:
    models = _model.models_of(model.parameters())
    if len(models) != 1:
        raise Refusal(
            f"{type(model).__name__} is not sharded as one model; call xlaunch.shard on it"
        )
    return models[0]


def plan(model: nn.Module) -> Plan:
    """The layout that `shard` has given the model."""
    return Plan(*(engine_of(model).plan[name] for name in Plan._fields))


@contextlib.contextmanager
def no_sync(model: nn.Module) -> Iterator[None]:
    """For an update's backward passes but the last. It saves transfers and changes no result."""
    sharded = engine_of(model)
    before, sharded.syncs = sharded.syncs, False
    try:
        yield
    finally:
        sharded.syncs = before


def save_state(
    path: str | os.PathLike[str], model: nn.Module, optimizer: Optimizer | None = None, **extra: Any
) -> None:
    """Writes one file that `torch.load` reads, whole or not at all. All ranks call this together.

    It holds a dictionary of "model", "optimizer" and "extra", which has rank 0's further keywords.
    """
    ranks = engine_of(model).world
    ranks.barrier()
    if ranks.rank == 0:
        state = {"model": model.state_dict(), "extra": extra}
        if optimizer is not None:
            state["optimizer"] = optimizer.state_dict()
        partial = Path(f"{os.fspath(path)}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    ranks.barrier()


def load_state(
    path: str | os.PathLike[str], model: nn.Module, optimizer: Optimizer | None = None
) -> dict[str, Any]:
    """Loads what `save_state` wrote on any number of ranks, and returns its further keywords."""
    state = torch.load(path, map_location="cpu", mmap=True, weights_only=True)
    if optimizer is not None and "optimizer" not in state:
        raise Refusal(f"{path} was saved without an optimizer; load it without one")
    with _model.changing([engine_of(model)]):
        model.load_state_dict(state["model"])
        if optimizer is not None:
            optimizer.load_state_dict(state["optimizer"])
    return dict(copy.deepcopy(state["extra"]))


@contextlib.contextmanager
def deferred_loading() -> Iterator[None]:
    """Within this, `from_pretrained` leaves the weights in their files for `shard`."""
    from xlaunch import _loading

    with _loading.deferring():
        yield
