"""Parameters whose values stay in their file until each rank reads its own part of them."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Callable

import torch
from torch import nn

from xlaunch._stand_in import (
    TYPE_ONLY,
    Function,
    Lazy,
    StandIn,
    accept_stand_ins,
    conversion,
    name_of,
    plainly,
    values_of,
)

SOURCE = "_xlaunch_source"


@dataclass(frozen=True)
class Source:
    # Gives the values on the host, in any type. They are to be rounded to `dtype`, and never
    # written to.
    read: Callable[[], torch.Tensor]
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(mapped: torch.Tensor) -> Source:
        return Source(lambda: mapped, mapped.shape, mapped.dtype, mapped.device)

    def on_host(self) -> torch.Tensor:
        return self.read().to(self.dtype)

    def to(self, device: torch.device, dtype: torch.dtype) -> Source:
        is_exact = self.dtype in (dtype, torch.float32)
        return replace(
            self, read=self.read if is_exact else self.on_host, dtype=dtype, device=device
        )


class Unread(StandIn):
    """A tensor of a file, or a join of some."""

    source: Source
    loaded: torch.Tensor | None = None

    @staticmethod
    def of(source: Source) -> Unread:
        unread = Unread.shaped(source.shape, source.dtype, source.device)
        unread.source = source
        return unread

    def fetch(self, for_saving: bool) -> torch.Tensor:
        # The script may write to it.
        if self.loaded is None:
            self.loaded = self.source.read().to(self.device, self.dtype, copy=True)
        return self.loaded

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        if self.loaded is None and (target := conversion(name, args, kwargs)):
            return Unread.of(self.source.to(*target))
        return super().shortcut(name, function, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # transformers joins a file's experts into one tensor.
        if name_of(function) in ("cat", "stack") and all(map(is_unread, args[0])):
            sources = [one.source for one in args[0]]

            def join(parts: list[torch.Tensor]) -> torch.Tensor:
                return function(parts, *args[1:], **kwargs or {})

            blank = join([torch.empty(s.shape, dtype=s.dtype, device="meta") for s in sources])
            return Unread.of(
                Source(
                    lambda: join([source.on_host() for source in sources]),
                    blank.shape,
                    blank.dtype,
                    sources[0].device,
                )
            )
        return super().__torch_function__(function, types, args, kwargs)


def is_unread(tensor: Any) -> bool:
    return isinstance(tensor, Unread) and tensor.loaded is None


class Detached(StandIn):
    """What `detach()` gives of a deferred parameter."""

    parameter: nn.Parameter

    def fetch(self, for_saving: bool) -> torch.Tensor:
        return values_of(self.parameter).detach()

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        source, target = vars(self.parameter).get(SOURCE), conversion(name, args, kwargs)
        if source and target and target != (self.device, self.dtype):
            return Unread.of(source.to(*target))
        return super().shortcut(name, function, args, kwargs)


class Deferred(Lazy):
    """A parameter that gets its usual class back if anything needs its values before sharding."""

    usual_class: Any
    # While a checkpoint is loaded, whose tensors are mapped from their file and never written to.
    keeps_copied = False

    @staticmethod
    def of(source: Source) -> nn.Parameter:
        parameter = nn.Parameter(torch.empty(0, dtype=source.dtype), source.dtype.is_floating_point)
        return Deferred.instead_of(parameter, source)

    @staticmethod
    def instead_of(parameter: nn.Parameter, source: Source) -> nn.Parameter:
        """Frees the values of a parameter that `source` can give again."""
        accept_stand_ins()
        usual: type = type(parameter)
        parameter.__class__ = deferred_class(usual)
        parameter.defer(source)
        # bitsandbytes keeps a second name for the bytes of an 8-bit matrix.
        if getattr(parameter, "CB", None) is not None:
            parameter.CB = parameter.data
        return parameter

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """bitsandbytes' own would wrap this parameter's memory, which is blank."""
        source = vars(self)[SOURCE]
        is_idle = conversion("to", (self, *args), kwargs) == (source.device, source.dtype)
        if is_idle or self.usual_class is nn.Parameter:
            return torch.Tensor.to(self, *args, **kwargs)
        return self.fetch(False).to(*args, **kwargs)

    def defer(self, source: Source) -> None:
        setattr(self, SOURCE, source)
        self.set_values(
            torch.zeros((), dtype=source.dtype, device=source.device).expand(source.shape)
        )

    def set_values(self, values: torch.Tensor) -> None:
        plainly(torch.Tensor.data.__set__, self, values)

    def become(self, values: torch.Tensor) -> nn.Parameter:
        self.set_values(values)
        delattr(self, SOURCE)
        self.__class__ = self.usual_class
        return self

    def fetch(self, for_saving: bool) -> torch.Tensor:
        if SOURCE not in vars(self):
            return self
        source = vars(self)[SOURCE]
        with torch.inference_mode(False):
            return self.become(source.read().to(source.device, source.dtype, copy=True))

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        source = vars(self)[SOURCE]
        if name in TYPE_ONLY:
            blank = torch.empty(source.shape, dtype=source.dtype, device="meta")
            return function(blank, *args[1:], **kwargs)
        if name in ("detach", "data") and len(args) == 1:
            detached = Detached.shaped(source.shape, source.dtype, source.device)
            detached.parameter = self
            return detached
        if name == "data":
            return self.replace_data(args[1])
        if name == "copy_" and Deferred.keeps_copied and args[1].shape == source.shape:
            self.defer(Source.of(args[1]).to(source.device, source.dtype))
            return self
        target = conversion(name, args, kwargs)
        if target and target != (source.device, source.dtype) and not torch.is_grad_enabled():
            return Unread.of(source.to(*target))
        return super().shortcut(name, function, args, kwargs)

    def replace_data(self, values: torch.Tensor) -> None:
        if is_unread(values):
            self.defer(values.source)
        elif values is not self and getattr(values, "parameter", None) is not self:
            self.become(values_of(values))

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Parameter:
        if self.usual_class is not nn.Parameter:
            return copy.deepcopy(self.fetch(False), memo)
        twin = Deferred.of(vars(self)[SOURCE])
        return twin.requires_grad_(plainly(torch.Tensor.requires_grad.__get__, self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.fetch(True).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.fetch(False))


@functools.cache
def deferred_class(usual: type) -> type:
    """It keeps the usual class's name, by which PEFT and transformers know quantised weights."""
    return type(usual.__name__, (Deferred, usual), {"usual_class": usual})


@contextlib.contextmanager
def keeping_copied() -> Iterator[None]:
    Deferred.keeps_copied = True
    try:
        yield
    finally:
        Deferred.keeps_copied = False
