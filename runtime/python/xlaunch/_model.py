"""A module in the engine: how it gets there, and what its calls tell the engine."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from xlaunch import _backward, _casts, _library, _unmodified
from xlaunch._deferred import SOURCE
from xlaunch._detour import detour, end_detour
from xlaunch._job import Job
from xlaunch._library import Handle
from xlaunch._native import NativeRoute
from xlaunch._outline import RECOMPUTING, Outline, Usage
from xlaunch._parameters import Slot, slot_of
from xlaunch._refusal import Refusal, say
from xlaunch._stand_in import Function, values_of
from xlaunch._world import World

_numbers = itertools.count(1)


class Sharded:
    def __init__(self, outline: Outline, job: Job, world: World) -> None:
        """Collective."""
        self.module = outline.module
        self.name = type(self.module).__name__
        self.number = next(_numbers)
        self.world = world
        self.device = world.device
        self.job = job
        self.usage = outline.usage
        self.recomputes = outline.recomputes
        # How many calls of the module, and of its parts, are under way.
        self.depth = 0
        self.syncs = True
        self.is_changing = False
        self.is_being_saved = False
        self.is_retired = False
        self.lost: str | None = None

        description = outline.to_json(_unmodified.objection_to_class(outline))
        if not world.agrees(json.dumps(outline.tensors())):
            raise Refusal(
                f"the ranks' {self.name} differ in their parameters' names, shapes, types or "
                "requires_grad; make the same model on every rank"
            )
        planned = Handle("Plan", job.handle, description, world.card_bytes())
        self.plan = json.loads(planned.describe())
        say(self.plan["text"], self.number)
        groups = world.group_names(self.plan["groups"])
        self.engine = Handle("Module", planned, json.dumps(groups))
        self.slots = [
            Slot(self, index, name, parameter, outline.is_trained(parameter))
            for index, (name, parameter) in enumerate(outline.parameters)
        ]
        self._take_values(outline)
        self.native = None if self.plan["why_not_native"] else NativeRoute(self)
        if self.native is None:
            self.say_path("its own Python forward", self.plan["why_not_native"])
        self._lead_calls(outline)
        _backward.follow(self)

    def say_path(self, path: str, reason: str) -> None:
        say(f"{self.name} runs {path}, because {reason}", self.number)

    def _take_values(self, outline: Outline) -> None:
        world = self.world
        earlier = [slot_of(slot.parameter) for slot in self.slots]
        for model in dict.fromkeys(slot.model for slot in earlier if slot):
            model.retire()
        # As under DDP, all ranks begin with rank 0's values. Those in a file are the same already.
        is_loaded = world.most([int(SOURCE not in vars(slot.parameter)) for slot in self.slots])
        for slot, before, loaded in zip(self.slots, earlier, is_loaded):
            if before is not None:
                values = before.lend(False)
                before.let_go()
            elif loaded:
                values = world.from_first_rank(values_of(slot.parameter).detach())
            else:
                values = vars(slot.parameter)[SOURCE].read().contiguous()
            slot.take(values)
        for part in self.module.modules():
            for buffer in part.buffers(recurse=False):
                buffer.data = world.from_first_rank(buffer)
            # bitsandbytes would rearrange such a layer's bytes when it first evaluates.
            if hasattr(part, "support_avx512bf16_for_cpu"):
                part.support_avx512bf16_for_cpu = False
        for index, (_, buffer) in enumerate(outline.buffers, len(self.slots)):
            self.engine.take(index, buffer, buffer)
        self.engine.end_change()
        _library.function("return_free_memory")()

    def _lead_calls(self, outline: Outline) -> None:
        is_split = self.plan["tp_size"] > 1 or self.plan["ep_size"] > 1
        self._shown: dict[int | None, list[Slot]] = {None: []}
        for slot in self.slots:
            if not slot.is_resident and not is_split:
                self._shown.setdefault(outline.block_of(slot.parameter), []).append(slot)
        self._kept_buffers = [
            (part, name)
            for part in self.module.modules()
            for name in part._buffers.keys() - part._non_persistent_buffers_set
        ]
        self._kept_buffers.sort(key=lambda place: place[1])
        self._led = [*outline.blocks, *outline.entries]
        for number, block in enumerate(outline.blocks):
            is_linear = _casts.keeps_casts(block)
            detour(block, functools.partial(self._run_block, number, is_linear))
            for layer in filter(_casts.keeps_casts, block.modules()):
                if layer is not block:
                    detour(layer, _casts.linear)
        for entry in outline.entries:
            detour(entry, functools.partial(self._run, entry))

    def _show(self, block: int | None) -> None:
        for slot in self._shown.get(block, ()):
            slot.parameter.__class__ = slot.shown_class

    def _hide(self, block: int | None) -> None:
        for slot in self._shown.get(block, ()):
            slot.parameter.__class__ = slot.hidden_class

    def _run(self, entry: nn.Module, own: Function, args: Any, kwargs: Any) -> Any:
        if self.depth > 0 or self.engine.is_going_back():
            return own(*args, **kwargs)
        if self.is_changing:
            raise Refusal(
                f"an optimizer's step has failed with {self.name} partly updated; start again from "
                "a checkpoint"
            )
        records = torch.is_grad_enabled()
        if records and entry.training and self.lost:
            raise Refusal(
                f"{self.lost} was given another shape, type or device after its model was "
                "prepared, so it is no longer trained; do that before preparing the model"
            )
        call = self.native.offer(entry, args, kwargs) if self.native and records else None
        is_firm = entry.training and self.usage.trains
        if self.engine.begin_forward(records, is_firm, self.world.has_parted, call is not None):
            assert self.native is not None and call is not None
            return self.native.compute(call)
        self.depth += 1
        self._show(None)
        try:
            return own(*args, **kwargs)
        finally:
            self.depth -= 1
            self._hide(None)
            self.engine.end_forward()

    def _run_block(
        self, number: int, is_linear: bool, own: Function, args: Any, kwargs: Any
    ) -> Any:
        # A block that the script calls by itself works on loans.
        if self.depth == 0 and not self.engine.is_going_back():
            return own(*args, **kwargs)
        self.engine.enter(number)
        self._show(number)
        try:
            return _casts.linear(own, args, kwargs) if is_linear else own(*args, **kwargs)
        finally:
            self._hide(number)
            self.engine.leave(number)
            if number in self._shown:
                torch.clear_autocast_cache()

    def require_trained(self, slot: Slot) -> None:
        if not slot.is_trained:
            raise Refusal(f"{slot.name} was frozen when its model was prepared; prepare it again")

    def lose(self, slot: Slot) -> None:
        """For a parameter to which the script gives memory of its own."""
        say(
            f"the script converts or moves {self.name}, so every rank now holds all of that",
            self.number,
        )
        slot.let_go()
        for shown in self._shown.values():
            if slot in shown:
                shown.remove(slot)
        if slot.is_trained:
            self.lost = self.lost or slot.name

    def retire(self) -> None:
        """For when its parameters move to another plan. What they leave behind stays on loan."""
        self.begin_change()
        self.end_change()
        self.is_retired = True
        for module in self._led:
            end_detour(module)

    def begin_change(self) -> None:
        """Collective, like `end_change`. In between, a rank may write to its pieces."""
        if self.world.has_parted:
            raise Refusal("the weights cannot change once the process group has been destroyed")
        is_wished = self.engine.begin_change(bool(self.native and self.native.head.unread))
        if self.native:
            self.native.head.before_change(is_wished)
        self.is_changing = True

    def end_change(self) -> None:
        self.is_changing = False
        self.engine.end_change()
        # As under DDP, rank 0's running statistics and other buffers count.
        buffers = [part._buffers.get(name) for part, name in self._kept_buffers]
        if self.usage.shares_buffers:
            self.world.share([buffer for buffer in buffers if buffer is not None])


def models_of(parameters: Iterable[torch.Tensor]) -> list[Sharded]:
    return list(dict.fromkeys(slot.model for slot in map(slot_of, parameters) if slot))


@contextlib.contextmanager
def changing(models: Iterable[Sharded]) -> Iterator[None]:
    """Collective. While all ranks load the same values, each keeps only its part of them."""
    begun = [model for model in models if not model.is_changing and not model.world.has_parted]
    for model in begun:
        model.begin_change()
    try:
        yield
    finally:
        for model in begun:
            model.end_change()


@contextlib.contextmanager
def saving(module: nn.Module) -> Iterator[None]:
    models = [model for model in models_of(module.parameters()) if not model.is_being_saved]
    for model in models:
        model.is_being_saved = True
    try:
        yield
    finally:
        for model in models:
            model.is_being_saved = False


def shard(module: nn.Module, job: Job, usage: Usage, world: World) -> Sharded:
    """Collective. A module that is in the engine stays, unless more of it is trained now."""
    job.announce()
    outline = Outline(module, usage)
    if job.get("gradient_checkpointing") and usage.trains and not outline.recomputes():
        recompute(module, job)
    slots = [slot_of(parameter) for _, parameter in outline.parameters]
    models = models_of(module.parameters())
    is_same = len(models) == 1 and models[0].module is module and len(slots) == len(models[0].slots)
    if is_same and all(s and s.is_trained >= outline.is_trained(s.parameter) for s in slots):
        return models[0]
    own = set(map(id, module.parameters()))
    for model in models:
        if any(id(one) not in own and one.requires_grad for one in model.module.parameters()):
            raise Refusal(
                f"{type(module).__name__} shares parameters with {model.name}, which is prepared "
                "already; put both in one module, and prepare that"
            )
    return Sharded(outline, job, world)


def recompute(module: nn.Module, job: Job) -> None:
    for flag in RECOMPUTING:
        if hasattr(module, f"{flag}_enable"):
            getattr(module, f"{flag}_enable")()
            return
    raise Refusal(
        f"{job.source('gradient_checkpointing')} needs a transformers model; remove it, and call "
        f"torch.utils.checkpoint in {type(module).__name__}'s forward"
    )
