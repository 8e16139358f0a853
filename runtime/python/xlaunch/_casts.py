"""Keeps autocast's copies of the weights out of the graph.

A linear layer saves its 16-bit copy for the backward pass, so that a rank would hold the whole
model by the end of a forward pass. Here the copy is made again when it is needed.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from xlaunch._detour import own_forward
from xlaunch._parameters import Hidden, slot_of


def keeps_casts(module: nn.Module) -> bool:
    if type(module).forward is not nn.Linear.forward or own_forward(module) is not None:
        return False
    slot = slot_of(module.weight)
    return slot is not None and not slot.is_resident


def linear(own: Any, args: Any, kwargs: Any) -> Any:
    layer, x = own.__self__, args[0] if args else kwargs["input"]
    weight, kind = layer.weight, x.device.type
    is_cast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) != weight.dtype
    # Checkpointing has hooks of its own, and saves nothing.
    is_saved = torch.is_grad_enabled() and not torch._C._autograd._top_saved_tensors_default_hooks(
        True
    )
    if not (is_cast and is_saved) or isinstance(weight, Hidden):
        return own(x)

    cast = weight.to(torch.get_autocast_dtype(kind))
    address, dtype = cast.data_ptr(), cast.dtype

    def pack(saved: torch.Tensor) -> Any:
        return (saved.size(), saved.stride()) if saved.data_ptr() == address else saved

    def unpack(packed: Any) -> torch.Tensor:
        return (
            weight.detach().to(dtype).as_strided(*packed) if isinstance(packed, tuple) else packed
        )

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        return nn.functional.linear(x, cast, layer.bias)
