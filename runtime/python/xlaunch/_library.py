"""Loads the engine, which is C++, and calls it."""

from __future__ import annotations

import ctypes
import functools
import json
import sys
from pathlib import Path
from typing import Any, Callable

import torch

from xlaunch._compile import LIBRARY, Torch, compiled_engine
from xlaunch._refusal import Refusal
from xlaunch._versions import require_version

KIT = Path(__file__).resolve().with_name("_kit")


def installed_torch() -> Torch:
    home = Path(torch.__file__).parent
    # conda-forge's PyTorch has its headers in its environment, which a venv may lie on top of.
    includes = [
        Path(prefix, "include", part)
        for prefix in (home, sys.base_prefix)
        for part in ("", "torch/csrc/api/include")
    ]
    return Torch(str(torch.__version__), includes, home / "lib")


@functools.cache
def load() -> None:
    require_version("torch", torch.__version__)
    kit = json.loads((KIT / "kit.json").read_text())
    ours = installed_torch()
    library = KIT / LIBRARY
    try:
        if kit["built_for"] != ours.identity:
            library = compiled_engine(KIT, kit["digest"], kit["sources"], ours)
        ctypes.CDLL(str(library))
    except OSError as error:
        raise Refusal(
            f"the engine does not load beside PyTorch {ours.version} ({error}); delete "
            f"{library.parent if library.parent != KIT else 'and reinstall xlaunch'}, and run "
            "again with CXX naming a compiler that is no newer than this Python's libstdc++"
        ) from None


def checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the engine, which sees tensors as they are and raises `Refusal`."""

    def call(*arguments: Any) -> Any:
        try:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments)
        except RuntimeError as error:
            if str(error).startswith("refused: "):
                raise Refusal(str(error).removeprefix("refused: ")) from None
            raise

    return call


def function(name: str) -> Callable[..., Any]:
    load()
    return checked(getattr(torch.ops.xlaunch, name))


class Handle:
    """An object of one of the classes in binding.cpp."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        load()
        given = [value.target if isinstance(value, Handle) else value for value in arguments]
        self.target: Any = checked(getattr(torch.classes.xlaunch, kind))(*given)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = checked(getattr(self.target, name))
        setattr(self, name, method)
        return method
