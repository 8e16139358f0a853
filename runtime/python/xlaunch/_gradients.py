"""A parameter's `grad`. Clipping and loss scaling work on this rank's piece of it."""

from __future__ import annotations

from numbers import Real
from typing import Any

import torch

from xlaunch._library import Handle
from xlaunch._refusal import Refusal
from xlaunch._stand_in import Function, StandIn, name_of

NORMS = ("norm", "linalg_vector_norm", "vector_norm")
FACTORS = ("mul_", "__imul__")
DIVISORS = ("div_", "__itruediv__", "__idiv__")
# With numbers for arguments, these treat each element alone.
ELEMENTWISE = ("zero_", "fill_", "clamp_", "clip_", "clamp_min_", "clamp_max_", "nan_to_num_")


def is_scalar(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)


def is_two_norm(args: Any, kwargs: Any) -> bool:
    order = args[1] if len(args) > 1 else kwargs.get("p", kwargs.get("ord", 2))
    others = [value for key, value in kwargs.items() if key not in ("p", "ord")]
    return len(args) <= 2 and order in (2, "fro") and all(v is None or v is False for v in others)


class Gradient(StandIn):
    """Any other use gathers the whole gradient, which all ranks must do together."""

    # None once the gradient has been dropped.
    source: Handle | None
    index: int

    @property
    def engine(self) -> Handle:
        if self.source is None:
            raise Refusal("a gradient was used after zero_grad(); clone() it before that")
        return self.source

    def fetch(self, for_saving: bool) -> torch.Tensor:
        return self.engine.lend_gradient(self.index)

    def scale(self, factor: Any) -> None:
        factor = torch.as_tensor(factor, dtype=torch.float32).reshape(())
        if not factor.is_cpu or factor.item() != 1:
            self.engine.scale_gradient(self.index, factor)

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        operands = [*args[1:], *kwargs.values()]
        if name in NORMS and is_two_norm(args, kwargs):
            return self.engine.gradient_norms()[self.index].clone()
        if name in FACTORS + DIVISORS and len(operands) == 1 and is_scalar(operands[0]):
            self.scale(operands[0] if name in FACTORS else 1 / operands[0])
        elif name in ELEMENTWISE and all(v is None or isinstance(v, Real) for v in operands):
            function(self.engine.gradient_piece(self.index), *args[1:], **kwargs)
            self.engine.note_gradient_change()
        elif name == "copy_":
            self.engine.overwrite_gradient(self.index, args[1].expand(self.shape).contiguous())
        elif name != "detach_":
            return super().shortcut(name, function, args, kwargs)
        return self

    @classmethod
    def __torch_function__(
        cls, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = name_of(function)
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            return unscale(*args)
        if name == "_foreach_norm":
            return [torch.linalg.vector_norm(one, *args[1:], **kwargs or {}) for one in args[0]]
        if name == "_foreach_zero_" or (name == "_foreach_mul_" and is_scalar(args[1])):
            for one in args[0]:
                getattr(one, name.removeprefix("_foreach_"))(*args[1:])
            return None
        return super().__torch_function__(function, types, args, kwargs)


def unscale(gradients: list[torch.Tensor], found: torch.Tensor, factor: torch.Tensor) -> None:
    """For GradScaler. The norms are of all ranks' pieces, so all ranks skip the same steps."""
    others = [one for one in gradients if not isinstance(one, Gradient)]
    if others:
        torch._amp_foreach_non_finite_check_and_unscale_(others, found, factor)
    ours = [one for one in gradients if isinstance(one, Gradient)]
    found.masked_fill_(~torch.stack([one.norm() for one in ours]).isfinite().all(), 1)
    for one in ours:
        one.scale(factor)
