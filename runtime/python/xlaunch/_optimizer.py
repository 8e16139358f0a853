"""Lets any torch optimizer update this rank's pieces of the parameters that it was given.

For the length of a step, its groups and state hold flat twins. At all other times they hold the
module's own parameters, so schedulers, state dicts and the script see nothing unusual.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections import defaultdict
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._pytree import tree_map_only

from xlaunch import _backward, _moments
from xlaunch._elementwise import require_elementwise
from xlaunch._model import Sharded, models_of
from xlaunch._moments import MASTER, Moment
from xlaunch._parameters import Slot, slot_of
from xlaunch._refusal import Refusal

PIECES = "_xlaunch_pieces"
# bitsandbytes saves its moments under this key.
BITSANDBYTES_STATE = "__bnb_optimizer_quant_state__"
_numbers = itertools.count()


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def general(state: dict[Any, Any]) -> dict[Any, Any]:
    """What an optimizer keeps for no one parameter, such as a count of its steps."""
    return {key: value for key, value in state.items() if not isinstance(key, torch.Tensor)}


class Pieces:
    def __init__(self, optimizer: Optimizer) -> None:
        self.number = next(_numbers)
        self.by_matrix = type(optimizer) is getattr(torch.optim, "Muon", None)
        if not self.by_matrix:
            require_elementwise(optimizer)
        for kind in type(optimizer).__mro__:
            if kind.__module__.startswith("bitsandbytes.") and "load_state_dict" in vars(kind):
                follow_loading(kind)
        self.twins: dict[Slot, torch.Tensor] = {}
        self.depth = 0
        self.models: list[Sharded] = []
        self.lists: list[list[torch.Tensor]] = []
        self.state: Any = None

    def moment(self, slot: Slot, key: Any, piece: torch.Tensor) -> Moment:
        return Moment.of(slot, zlib.crc32(f"{self.number} {key}".encode()) + 1, piece)

    def adopt(self, slot: Slot, entries: dict[Any, Any]) -> dict[Any, Any]:
        """The entries, of which those that are whole are cut."""
        return {
            key: self.moment(slot, key, _moments.piece_of(slot, key, value))
            if _moments.is_whole(slot, key, value)
            else value
            for key, value in entries.items()
        }

    def twin(self, parameter: torch.Tensor, state: Any) -> torch.Tensor:
        """What the optimizer updates for a parameter. Its entries go into `state`."""
        slot = slot_of(parameter)
        if slot is None:
            if parameter in self.state:
                state[parameter] = self.state[parameter]
            return parameter
        if not slot.is_trained:
            return torch.zeros(1)
        if slot not in self.twins:
            self.twins[slot] = _moments.at_least_one(slot.engine.piece(slot.index)).requires_grad_()
        twin = self.twins[slot]
        entries = {
            k: _moments.piece_of(slot, k, v) for k, v in self.state.get(parameter, {}).items()
        }
        if MASTER in entries:
            _moments.restore_master(slot, entries.pop(MASTER))
        if entries:
            # Loading puts a count of steps on the parameter's GPU, away from an offloaded twin.
            state[twin] = (
                tree_map_only(torch.Tensor, torch.Tensor.cpu, entries)
                if twin.is_cpu and not parameter.is_cpu
                else entries
            )
        if slot.engine.has_gradient(slot.index):
            twin.grad = _moments.at_least_one(slot.engine.gradient_piece(slot.index))
        return twin

    def put_back(self, parameter: torch.Tensor, twin: torch.Tensor, state: Any) -> None:
        slot = slot_of(parameter)
        if slot is None:
            if twin in state:
                self.state[parameter] = state[twin]
            return
        if not slot.is_trained or (twin.grad is None and parameter not in self.state):
            return
        earlier, entries = self.state[parameter], dict(state.get(twin, {}))
        if slot.blank.dtype != torch.float32:
            entries[MASTER] = twin.detach()
        for key, value in entries.items():
            if isinstance(value, torch.Tensor) and value.shape == twin.shape:
                is_kept = isinstance(earlier.get(key), Moment) and earlier[key].piece is value
                entries[key] = earlier[key] if is_kept else self.moment(slot, key, value)
        self.state[parameter] = entries

    def begin(self, optimizer: Optimizer) -> None:
        parameters = parameters_of(optimizer)
        require_shared(parameters)
        self.models = models_of(parameters)
        for model in self.models:
            model.begin_change()
        self.lists = [group["params"] for group in optimizer.param_groups]
        self.state, optimizer.state = optimizer.state, defaultdict(dict, general(optimizer.state))
        with torch.no_grad():
            for group in optimizer.param_groups:
                group["params"] = [self.twin(one, optimizer.state) for one in group["params"]]
            # A fused step would copy GradScaler's findings to the host, and not wait for them.
            for name in ("found_inf", "grad_scale"):
                finding = getattr(optimizer, name, None)
                if finding is not None and any(twin.is_cpu for twin in self.twins.values()):
                    setattr(optimizer, name, finding.cpu())
            if self.by_matrix:
                self.step_whole_matrices(optimizer)

    def step_whole_matrices(self, optimizer: Optimizer) -> None:
        """Muon needs a matrix whole. The ranks gather one at a time, and leave the step nothing."""
        groups = optimizer.param_groups
        for group, parameters in zip(groups, self.lists):
            for parameter, twin in zip(parameters, group["params"]):
                slot = slot_of(parameter)
                if slot is None or twin.grad is None:
                    continue
                count = slot.engine.piece(slot.index).numel()
                pieces = {"weights": twin, "gradient": twin.grad, **optimizer.state[twin]}
                wholes = {
                    key: slot.engine.gather(slot.index, piece[:count])
                    for key, piece in pieces.items()
                }
                whole = wholes.pop("weights")
                whole.grad = wholes.pop("gradient")
                lone = type(optimizer)([{**group, "params": [whole]}])
                lone.state[whole] = wholes
                lone.step()
                twin.copy_(_moments.cut(slot, whole))
                optimizer.state[twin] = {
                    key: _moments.cut(slot, value) for key, value in wholes.items()
                }
                self.state.setdefault(parameter, {})
                twin.grad = None

    def end(self, optimizer: Optimizer) -> None:
        state, optimizer.state = optimizer.state, self.state
        self.state.update(general(state))
        for group, parameters in zip(optimizer.param_groups, self.lists):
            for parameter, twin in zip(parameters, group["params"]):
                self.put_back(parameter, twin, state)
            group["params"] = parameters
        for twin in self.twins.values():
            twin.grad = None
        for model in self.models:
            # A fused step divides the gradients by GradScaler's factor.
            if getattr(optimizer, "grad_scale", None) is not None:
                model.engine.note_gradient_change()
            model.end_change()


def require_shared(parameters: list[torch.Tensor]) -> None:
    """The ranks would each train a copy of their own of what was added to a prepared model."""
    loose = {id(one) for one in parameters if slot_of(one) is None and one.grad is not None}
    for model in _backward.live_models() if loose else ():
        for name, parameter in model.module.named_parameters():
            if id(parameter) in loose and parameter.numel() > 0:
                raise Refusal(
                    f"{name} came into {model.name} after that was prepared; prepare it again"
                )


def pieces_of(optimizer: Optimizer) -> Pieces | None:
    if PIECES not in vars(optimizer) and any(map(slot_of, parameters_of(optimizer))):
        vars(optimizer)[PIECES] = Pieces(optimizer)
    pieces: Pieces | None = vars(optimizer).get(PIECES)
    return pieces


def adopt(optimizer: Optimizer) -> None:
    """Refuses an unfit optimizer before any work is done, and cuts the state that it has."""
    if pieces := pieces_of(optimizer):
        for parameter, entries in optimizer.state.items():
            if torch.is_tensor(parameter) and (slot := slot_of(parameter)) and slot.is_trained:
                entries.update(pieces.adopt(slot, entries))


def before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    pieces = pieces_of(optimizer)
    if pieces is None:
        require_shared(parameters_of(optimizer))
        return None
    # A subclass's step may call its parent's.
    if pieces.depth == 0:
        if closure := kwargs.get("closure", args[1] if len(args) > 1 else None):
            with torch.enable_grad():
                loss = closure()
            args, kwargs = (
                (optimizer, lambda: loss),
                {k: v for k, v in kwargs.items() if k != "closure"},
            )
        pieces.begin(optimizer)
    pieces.depth += 1
    return args, kwargs


def after_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if pieces := vars(optimizer).get(PIECES):
        pieces.depth -= 1
        if pieces.depth == 0:
            pieces.end(optimizer)


def loading_pieces(load: Any) -> Any:
    """PyTorch would move each whole moment to the device, and round it to its parameter's type."""

    @functools.wraps(load)
    def load_state_dict(
        optimizer: Optimizer, state_dict: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        pieces = pieces_of(optimizer)
        numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        parameters = dict(zip(numbers, parameters_of(optimizer)))
        rest, moments = {}, {}
        for number, entries in state_dict["state"].items():
            slot = slot_of(parameters[number]) if number in parameters else None
            if pieces and slot and slot.is_trained:
                entries = dict(entries)
                entries |= entries.pop(BITSANDBYTES_STATE, {})
                require_shapes(slot, entries)
                entries = pieces.adopt(slot, entries)
                moments[parameters[number]] = {
                    k: v for k, v in entries.items() if isinstance(v, Moment)
                }
            # They may be mapped from a file that the next checkpoint writes over.
            rest[number] = (
                {
                    key: value.clone() if isinstance(value, torch.Tensor) else value
                    for key, value in entries.items()
                    if not isinstance(value, Moment)
                }
                if isinstance(entries, dict)
                else entries
            )
        load(optimizer, {**state_dict, "state": rest}, *args, **kwargs)
        for parameter, entries in moments.items():
            optimizer.state[parameter].update(entries)

    return load_state_dict


def require_shapes(slot: Slot, entries: dict[Any, Any]) -> None:
    for key, value in entries.items():
        if isinstance(value, torch.Tensor) and value.dtype == torch.uint8:
            raise Refusal(
                f"the saved {key} of {slot.name} is in 8 bits, which cannot be cut among "
                "ranks; load the weights alone"
            )
        if (
            isinstance(value, torch.Tensor)
            and value.numel() > 1
            and value.shape != slot.blank.shape
        ):
            raise Refusal(
                f"the saved {key} of {slot.name} is {list(value.shape)}, and the parameter is "
                f"{list(slot.blank.shape)}; load a state of the same model and optimizer"
            )


@functools.cache
def follow_loading(kind: Any) -> None:
    kind.load_state_dict = loading_pieces(kind.load_state_dict)


@functools.cache
def follow_optimizers() -> None:
    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)
    follow_loading(Optimizer)
