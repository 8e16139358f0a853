"""Tensors that look whole, and fetch their values only when something needs them."""

from __future__ import annotations

import functools
from typing import Any, Callable, ClassVar, TypeVar

import torch
from torch.utils._pytree import tree_map_only

Function = Callable[..., Any]
Kind = TypeVar("Kind", bound="StandIn")

# What can be asked of a tensor, or done to it, without its values.
SHAPE_ONLY = frozenset(
    """
    __dir__ __hash__ __len__ _backward_hooks _base _cdata _grad_fn
    _has_compatible_shallow_copy_type _is_view _post_accumulate_grad_hooks _version device dim
    get_device grad grad_dtype grad_fn has_names is_complex is_conj is_cpu is_cuda
    is_floating_point is_inference is_leaf is_meta is_mkldnn is_mps is_mtia is_neg is_nested
    is_quantized is_sparse is_sparse_csr is_xla is_xpu layout names ndim ndimension nelement numel
    output_nr register_hook register_post_accumulate_grad_hook requires_grad requires_grad_
    retains_grad shape size
    """.split()
)
TYPE_ONLY = frozenset(
    """
    dtype element_size is_contiguous itemsize nbytes storage_offset stride
    """.split()
)
# What those who write tensors to files do with them.
SAVING = frozenset(
    """
    __reduce_ex__ _typed_storage cpu data_ptr numpy storage untyped_storage
    """.split()
)
TYPES = {"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16}


def name_of(function: Function) -> str:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        descriptor: Any = getattr(function, "__self__", None)
        return str(getattr(descriptor, "fget", descriptor).__name__)
    return name


def plainly(function: Function, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)


def conversion(name: str, args: Any, kwargs: Any) -> tuple[torch.device, torch.dtype] | None:
    """The device and type that a call gives its first argument, if that is all it does."""
    if name not in ("to", "cpu", "cuda", "contiguous", *TYPES):
        return None
    if kwargs.get("copy") or kwargs.get("memory_format") is not None:
        return None
    device, dtype = args[0].device, TYPES.get(name, args[0].dtype)
    if name == "to":
        rest = {key: value for key, value in kwargs.items() if key != "copy"}
        wanted = torch._C._nn._parse_to(*args[1:], **rest)
        device, dtype = wanted[0] or device, wanted[1] or dtype
    elif name in ("cpu", "cuda"):
        place = args[1] if len(args) > 1 else kwargs.get("device")
        device = torch.device(name if place is None else place)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu") if device.type == "cpu" else device, dtype


class Lazy:
    """Makes a tensor class call `fetch` for its values. It comes before that class in the bases."""

    def fetch(self, for_saving: bool) -> torch.Tensor:
        raise NotImplementedError

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        """The result of a call whose first argument this is, if it needs no `fetch`."""
        if name in SHAPE_ONLY or name in TYPE_ONLY:
            return plainly(function, *args, **kwargs)
        if conversion(name, args, kwargs) == (args[0].device, args[0].dtype):
            return self
        return NotImplemented

    @classmethod
    def __torch_function__(
        cls, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = name_of(function)
        first = args[0] if args else None
        if isinstance(first, Lazy):
            result = first.shortcut(name, function, args, kwargs)
            if result is not NotImplemented:
                return result
        elif name in SHAPE_ONLY:
            return plainly(function, *args, **kwargs)
        target = conversion(name, args, kwargs)
        for_saving = name in SAVING or (target is not None and target[0].type == "cpu")
        args, kwargs = tree_map_only(Lazy, lambda lazy: lazy.fetch(for_saving), (args, kwargs))
        result = plainly(function, *args, **kwargs)
        is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        return first if is_in_place and args and result is args[0] else result


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.fetch(False) if isinstance(tensor, Lazy) else tensor


@functools.cache
def accept_stand_ins() -> None:
    """`parameter.data = x` would take over a stand-in's memory, of which it has none."""
    usual = torch.Tensor.data

    def assign(parameter: torch.Tensor, values: torch.Tensor) -> None:
        usual.__set__(parameter, values if isinstance(parameter, Lazy) else values_of(values))

    torch.nn.Parameter.data = property(usual.__get__, assign)


class StandIn(Lazy, torch.Tensor):
    """A lazy tensor that has no memory at all."""

    __hash__: ClassVar[Any] = torch.Tensor.__hash__

    @classmethod
    def shaped(cls: type[Kind], shape: Any, dtype: torch.dtype, device: torch.device) -> Kind:
        made: Kind = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        return made

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        if name in ("detach", "data") and len(args) == 1:
            return self
        if name == "requires_grad_" and [*args[1:], *kwargs.values(), True][0]:
            return self.fetch(False).detach().requires_grad_()
        if name == "data" and args[1] is self:
            return None
        if name == "data":
            self.copy_(args[1])
            return None
        return super().shortcut(name, function, args, kwargs)

    @classmethod
    def __torch_dispatch__(
        cls, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For C++ code, which passes by `__torch_function__`."""
        args, kwargs = tree_map_only(StandIn, lambda lazy: lazy.fetch(False), (args, kwargs or {}))
        return function(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.fetch(False).detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.fetch(True).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.fetch(False))
