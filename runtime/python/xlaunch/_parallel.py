"""What `Accelerator.prepare` returns for a model on several ranks."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from xlaunch._api import engine_of, no_sync
from xlaunch._refusal import Refusal, say


class ShardedDataParallel(DistributedDataParallel):
    """Scripts and libraries know how to unwrap DDP. It has nothing else of that class.

    Like FSDP's and DeepSpeed's wrappers, it also shows its module's attributes.
    """

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        nn.Module.__init__(self)
        self.module = module
        self._input_device = device

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._input_device.type != "cpu":
            move = lambda tensor: tensor.to(self._input_device)  # noqa: E731
            args, kwargs = tree_map_only(torch.Tensor, move, (args, kwargs))
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return nn.Module.__getattr__(self, name)
        except AttributeError:
            if name.startswith("__") or name in ("module", "_modules", "_original_forward"):
                raise
            return getattr(self.module, name)

    def __getstate__(self) -> Any:
        return nn.Module.__getstate__(self)

    def __setstate__(self, state: Any) -> None:
        nn.Module.__setstate__(self, state)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        return no_sync(self.module)

    @property
    def require_backward_grad_sync(self) -> bool:
        return engine_of(self.module).syncs

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, syncs: bool) -> None:
        engine_of(self.module).syncs = syncs

    def _set_static_graph(self) -> None:
        """The engine does not care whether the graph changes."""

    def register_comm_hook(self, state: Any, hook: Any) -> None:
        say("DDP's communication hook has no effect: the engine reduces the gradients exactly")

    def join_hook(self, **settings: Any) -> Any:
        raise Refusal("every rank must make the same number of steps; keep even_batches on")
