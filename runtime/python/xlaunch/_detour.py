"""Leads the calls of a module through the engine, and leaves its class alone."""

from __future__ import annotations

import inspect
from types import MethodType
from typing import Any, Callable

import torch
from torch import nn

from xlaunch._stand_in import Function

# Gets the module's own forward, and the call's arguments and keywords.
Handler = Callable[[Function, Any, Any], Any]

GUIDE = "_xlaunch_guide"
OWN_FORWARD = "_xlaunch_own_forward"


class Guide:
    """A copy of the module gets None in its place, since the copy's weights are whole."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def is_detoured(module: nn.Module) -> bool:
    """Also behind wrappers, such as accelerate's for autocast."""
    forward = vars(module).get("forward")
    while forward is not None and not hasattr(forward, "is_detour"):
        forward = getattr(forward, "__wrapped__", None)
    return forward is not None


def own_forward(module: nn.Module) -> Function | None:
    """What the script or a library has put in the place of the class's forward."""
    own: Function | None = vars(module).get(OWN_FORWARD if is_detoured(module) else "forward")
    return own


def detour(module: nn.Module, handler: Handler) -> None:
    members = vars(module)
    was_guided = members.get(GUIDE) is not None
    members[GUIDE] = Guide(handler)
    if was_guided or is_detoured(module):
        return

    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        own = vars(self)[OWN_FORWARD] or MethodType(type(self).forward, self)
        guide = vars(self)[GUIDE]
        if guide is None:
            return own(*args, **kwargs)
        if torch.compiler.is_compiling():
            return torch.compiler.disable(guide.handler)(own, args, kwargs)
        return guide.handler(own, args, kwargs)

    # The Trainer and generate() choose what to pass by the signature.
    shown = inspect.signature(module.forward)
    first = inspect.Parameter("module_", inspect.Parameter.POSITIONAL_ONLY)
    signature = shown.replace(parameters=[first, *shown.parameters.values()])
    vars(forward).update(is_detour=True, __signature__=signature)
    members[OWN_FORWARD] = members.get("forward")
    members["forward"] = MethodType(forward, module)


def end_detour(module: nn.Module) -> None:
    if vars(module).get(GUIDE) is not None:
        vars(module)[GUIDE] = Guide(lambda own, args, kwargs: own(*args, **kwargs))
