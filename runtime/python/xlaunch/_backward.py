"""Tells each sharded model when autograd runs, whoever has started it."""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING, Any

import torch

from xlaunch._stand_in import Function

if TYPE_CHECKING:
    from xlaunch._model import Sharded

# In the order of their making, which is the same on all ranks.
_models: list[weakref.ref[Sharded]] = []


def live_models() -> list[Sharded]:
    return [model for reference in _models if (model := reference()) and not model.is_retired]


def has_followed() -> bool:
    return bool(_models)


def follow(model: Sharded) -> None:
    if not _models:
        torch.autograd._engine_run_backward = around(torch.autograd._engine_run_backward)
    _models.append(weakref.ref(model))


def around(run: Function) -> Function:
    def within(models: list[Sharded], outputs: Any, args: Any, kwargs: Any) -> Any:
        if not models:
            return run(outputs, *args, **kwargs)
        model = models[0]
        roots = [output for output in outputs if isinstance(output, torch.Tensor)]
        model.engine.begin_backward(roots, kwargs["accumulate_grad"], model.syncs)
        try:
            return within(models[1:], outputs, args, kwargs)
        finally:
            model.engine.end_backward()

    @functools.wraps(run)
    def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        # The engine knows nodes by their numbers, which each thread counts for itself.
        with torch.autograd.set_multithreading_enabled(False):
            return within(live_models(), outputs, args, kwargs)

    return run_backward
