"""The logits of a native call. The fused loss never makes them, so they are made on request."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from xlaunch._parameters import slot_of
from xlaunch._refusal import Refusal
from xlaunch._stand_in import Function, StandIn, conversion

if TYPE_CHECKING:
    from xlaunch._model import Sharded

# Where the ranks offer each other the head as it was before the last update.
EARLIER_HEAD = -1
REMEDY = "or set XLAUNCH_NATIVE_BLOCKS=false"


class Head:
    def __init__(self, model: Sharded) -> None:
        self.model = model
        layer = model.module.get_output_embeddings()
        self.slots = [slot for slot in map(slot_of, layer.parameters()) if slot]
        self.changes = 0
        self.unread: weakref.WeakSet[Recipe] = weakref.WeakSet()

    def logits(
        self, states: torch.Tensor, rows: torch.Tensor, arguments: Any, is_noisy: bool
    ) -> Logits:
        recipe = Recipe(self, states, rows, arguments, is_noisy)
        self.unread.add(recipe)
        return Logits.of(recipe, states.dtype)

    def before_change(self, keeps: bool) -> None:
        """A script may look at its logits after the step, for a metric."""
        self.changes += 1
        self.unread.clear()
        for slot in self.slots if keeps else ():
            slot.engine.shelve(EARLIER_HEAD, slot.index, slot.engine.piece(slot.index).clone())

    def weights(self, changes: int) -> list[torch.Tensor]:
        if changes == self.changes:
            return [slot.lend(False) for slot in self.slots]
        if changes + 1 < self.changes:
            raise Refusal(
                f"logits were first used two updates after their call; clone() them, {REMEDY}"
            )
        like = torch.empty(0)
        return [slot.engine.read_shelf(EARLIER_HEAD, slot.index, like) for slot in self.slots]


class Recipe:
    def __init__(
        self, head: Head, states: torch.Tensor, rows: torch.Tensor, arguments: Any, is_noisy: bool
    ) -> None:
        self.head = head
        self.changes = head.changes
        self.states = states
        self.rows = rows
        self.arguments = arguments
        self.is_noisy = is_noisy
        self.values: torch.Tensor | None = None

    def make(self) -> torch.Tensor:
        """Padding has logits of 0."""
        if self.values is None:
            weights = [weight.to(self.states) for weight in self.head.weights(self.changes)]
            rows = self.rows.to(self.states.device)
            values = nn.functional.linear(self.states[rows], *weights)
            if cap := self.head.model.plan["logit_cap"]:
                values.div_(cap).tanh_().mul_(cap)
            self.values = values.masked_fill_(rows.unsqueeze(-1) < 0, 0)
            self.head.unread.discard(self)
        return self.values


class ThroughPython(torch.autograd.Function):
    """For a loss on the logits. This one call runs again in Python, and later ones start there."""

    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, recipe: Recipe) -> torch.Tensor:
        context.recipe = recipe
        return recipe.make().detach()

    @staticmethod
    def backward(context: Any, derivative: torch.Tensor) -> tuple[None, None]:
        recipe = context.recipe
        model = recipe.head.model
        if recipe.is_noisy:
            raise Refusal(
                f"the script trains on the logits of a model with dropout; turn that off, {REMEDY}"
            )
        model.native.objection = "the script trains on the logits"
        autocast = model.usage.autocast
        with torch.enable_grad(), torch.autocast(model.device.type, autocast, autocast is not None):
            logits = model.module.forward(**recipe.arguments).logits
        logits.backward(derivative.to(logits.dtype))
        return None, None


class Logits(StandIn):
    recipe: Recipe

    @staticmethod
    def of(recipe: Recipe, dtype: torch.dtype) -> Logits:
        shape = (*recipe.rows.shape, recipe.head.slots[0].blank.size(0))
        logits = Logits.shaped(shape, dtype, recipe.states.device)
        logits.recipe = recipe
        return logits

    def fetch(self, for_saving: bool) -> torch.Tensor:
        anchor = torch.zeros((), requires_grad=not for_saving)
        return ThroughPython.apply(anchor, self.recipe).to(self.dtype)

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        if name in ("detach", "data"):
            return self.fetch(True)
        # accelerate converts every output to fp32.
        target = conversion(name, args, kwargs)
        if target and target[0] == self.device:
            return Logits.of(self.recipe, target[1])
        return super().shortcut(name, function, args, kwargs)
