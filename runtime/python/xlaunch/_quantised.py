"""Defers the weights that bitsandbytes quantises, or has quantised, as they are loaded.

Only a weight's scales stay. Its bytes are made again when the model is sharded.
"""

from __future__ import annotations

import contextlib
import functools
from importlib import import_module
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from xlaunch._deferred import Deferred, Source, Unread
from xlaunch._patch import Function, replaced

SETTINGS = ("blocksize", "compress_statistics", "quant_type", "quant_storage")


def convert(operation: Any, usual: Function, given: Any, *args: Any, **kwargs: Any) -> Any:
    """Gets the tensors of one parameter, which is whole for a moment."""
    is_quantising = type(operation).__name__.endswith("Quantize")
    if not is_quantising and len(given) == 1:
        return given
    firsts = {name: tree_leaves(value)[0] for name, value in given.items()}
    loaded = tree_map_only(Unread, lambda unread: unread.fetch(False), given)
    made = usual(operation, loaded, *args, **kwargs)
    for name, parameter in made.items():
        # What transformers has cut out of a larger tensor has been read already.
        if not isinstance(firsts[name], Unread):
            continue
        source = firsts[name].source
        read = source.read
        if is_quantising:
            layer = kwargs["model"].get_submodule(name.rpartition(".")[0])
            settings = {key: value for key, value in vars(parameter).items() if key in SETTINGS}
            kind: Function = type(parameter)
            remake = functools.partial(kind, requires_grad=False, **settings)
            read = functools.partial(
                quantise, source, remake, layer.source_cls.__name__ == "Conv1D"
            )
        if not getattr(parameter, "has_fp16_weights", False):
            Deferred.instead_of(
                parameter, Source(read, parameter.shape, parameter.dtype, parameter.device)
            )
    return made


def quantise(source: Source, remake: Function, is_transposed: bool) -> torch.Tensor:
    values = source.on_host()
    return remake(values.T if is_transposed else values).to(source.device).data


def follow(patches: contextlib.ExitStack) -> None:
    operations = import_module("transformers.integrations.bitsandbytes")
    for name in ("4bitQuantize", "8bitQuantize", "4bitDeserialize", "8bitDeserialize"):
        kind = getattr(operations, f"Bnb{name}")
        wrapper = functools.partialmethod(convert, kind.convert)
        patches.enter_context(replaced(kind, "convert", wrapper))
