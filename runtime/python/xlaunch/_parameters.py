"""What a module's parameters become once the engine has their values.

Each stays the same object, so ties and the script's references hold. Only its class changes.
"""

from __future__ import annotations

import copy
import functools
import weakref
from typing import TYPE_CHECKING, Any

import torch

from xlaunch._deferred import SOURCE
from xlaunch._gradients import Gradient
from xlaunch._stand_in import TYPE_ONLY, Function, Lazy, StandIn, conversion, plainly, values_of

if TYPE_CHECKING:
    from xlaunch._model import Sharded

SLOT = "_xlaunch_slot"


class Slot:
    """A parameter's place in the engine."""

    def __init__(
        self, model: Sharded, index: int, name: str, parameter: Any, trained: bool
    ) -> None:
        self.model = model
        self.engine = model.engine
        self.index = index
        self.name = name
        self.parameter = parameter
        self.is_trained = trained
        self.usual_class: type = getattr(parameter, "usual_class", type(parameter))
        self.shown_class, self.hidden_class = classes_for(self.usual_class)
        self.blank = torch.empty(parameter.shape, dtype=parameter.dtype, device="meta")
        self.is_resident = False
        self.hook: Any = None
        self.stand_ins: weakref.WeakValueDictionary[int, Weight] = weakref.WeakValueDictionary()
        self._gradient: Gradient | None = None

    def take(self, values: torch.Tensor) -> None:
        parameter = self.parameter
        self.engine.take(self.index, parameter, values)
        vars(parameter).pop(SOURCE, None)
        self.is_resident = self.engine.is_resident(self.index)
        vars(parameter)[SLOT] = self
        parameter.__class__ = self.shown_class if self.is_resident else self.hidden_class
        # bitsandbytes keeps a second name for the bytes of an 8-bit matrix.
        if getattr(parameter, "CB", None) is not None:
            parameter.CB = parameter.data
        if self.is_trained:
            add, index = self.engine.add_gradient, self.index
            self.hook = parameter.register_post_accumulate_grad_hook(lambda _: add(index))

    def let_go(self) -> None:
        self.engine.let_go(self.index)
        if self.hook is not None:
            self.hook.remove()
        del vars(self.parameter)[SLOT]
        self.parameter.__class__ = self.usual_class

    def lend(self, for_saving: bool) -> torch.Tensor:
        return self.engine.lend(self.index, for_saving)

    def assign(self, values: torch.Tensor) -> None:
        values = values_of(values).detach().expand(self.blank.shape)
        if self.is_resident:
            self.parameter.detach().copy_(values)
        elif self.model.is_changing:
            self.engine.replace(self.index, values.contiguous())
        else:
            self.engine.overwrite(self.index, values)

    def rebind(self, values: torch.Tensor) -> None:
        """For `data = values`, after which the earlier `data` keeps the earlier values."""
        values = values_of(values)
        if self.is_resident:
            own = self.parameter.detach()
            if (values.data_ptr(), values.stride()) == (own.data_ptr(), own.stride()):
                return
            del own
            self.engine.part_from_views(self.index)
        elif self.stand_ins:
            earlier = self.engine.copy_to_host(self.index)
            for weight in self.stand_ins.values():
                weight.earlier = earlier
            self.stand_ins.clear()
        self.assign(values)

    def stand_in(self) -> Weight:
        weight = Weight.shaped(self.blank.shape, self.blank.dtype, self.model.device)
        weight.slot = self
        self.stand_ins[id(weight)] = weight
        return weight

    def gradient(self) -> Gradient:
        if self._gradient is None:
            self._gradient = Gradient.shaped(self.blank.shape, torch.float32, self.model.device)
            self._gradient.source, self._gradient.index = self.engine, self.index
        return self._gradient

    def drop_gradient(self) -> None:
        self.engine.drop_gradient(self.index)
        if self._gradient is not None:
            self._gradient.source, self._gradient = None, None

    def on_host(self, name: str, args: Any, kwargs: Any) -> Any:
        """The result of a call that copies the parameter from its GPU, if this is one."""
        target = conversion(name, args, kwargs)
        if target is None or target[0].type != "cpu" or self.model.device.type == "cpu":
            return NotImplemented
        return self.engine.copy_to_host(self.index).to(target[1])


def slot_of(tensor: torch.Tensor) -> Slot | None:
    slot: Slot | None = vars(tensor).get(SLOT)
    return slot


class Weight(StandIn):
    """What `detach()` gives of a hidden parameter, and so what a state dict holds."""

    slot: Slot
    # Its values, once the parameter has been given others.
    earlier: torch.Tensor | None = None

    def fetch(self, for_saving: bool) -> torch.Tensor:
        if self.earlier is not None:
            self.earlier = self.earlier if for_saving else self.earlier.to(self.device)
            return self.earlier
        slot = slot_of(self.slot.parameter)
        if slot is None or slot.is_resident:
            return self.slot.parameter.detach()
        if slot.model.depth > 0 and slot.engine.is_shown(slot.index):
            return plainly(torch.Tensor.detach, slot.parameter)
        # A script may gather a whole state dict, which so stays out of the host's memory.
        return slot.lend(for_saving or slot.model.is_being_saved or self.is_cpu)

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        slot = slot_of(self.slot.parameter) if self.earlier is None else None
        if slot and name == "copy_":
            slot.assign(args[1])
            return self
        if slot and (copied := slot.on_host(name, args, kwargs)) is not NotImplemented:
            return copied
        return super().shortcut(name, function, args, kwargs)


class Lent(torch.autograd.Function):
    """A hidden parameter that is used outside its block, as in a penalty on the weights."""

    @staticmethod
    def forward(context: Any, parameter: torch.Tensor, slot: Slot) -> torch.Tensor:
        return slot.lend(False)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


class Shown:
    """A parameter that has its values. Its gradient is the engine's."""

    usual_class: Any
    _xlaunch_slot: Slot

    @property
    def grad(self) -> torch.Tensor | None:
        slot = self._xlaunch_slot
        return slot.gradient() if slot.engine.has_gradient(slot.index) else None

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        slot = self._xlaunch_slot
        if value is None:
            slot.drop_gradient()
        elif value is not slot.gradient():
            slot.model.require_trained(slot)
            slot.engine.overwrite_gradient(slot.index, values_of(value).detach().contiguous())

    @property
    def data(self) -> torch.Tensor:
        if isinstance(self, Hidden) and not self.is_present():
            return self._xlaunch_slot.stand_in()
        return plainly(torch.Tensor.data.__get__, self)

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        slot = self._xlaunch_slot
        if value is self or (slot.stand_ins.get(id(value)) is value):
            return
        usual = (slot.blank.shape, slot.blank.dtype, slot.model.device)
        if (value.shape, value.dtype, value.device) == usual:
            slot.rebind(value)
            return
        value = values_of(value)
        slot.model.lose(slot)
        slot.parameter.data = value

    def _ordinary(self, for_saving: bool) -> torch.Tensor:
        slot = self._xlaunch_slot
        values = self.data if slot.is_resident else slot.lend(for_saving)
        made = torch.Tensor._make_subclass(self.usual_class, values, slot.parameter.requires_grad)
        vars(made).update(item for item in vars(self).items() if item[0] != SLOT)
        return made

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.deepcopy(self._ordinary(False), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._ordinary(True).__reduce_ex__(protocol)


class Hidden(Lazy, Shown):
    """A parameter whose values are elsewhere. Whatever uses it gets a loan of them."""

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """bitsandbytes' own would wrap this parameter's memory, which is blank."""
        slot = self._xlaunch_slot
        if conversion("to", (self, *args), kwargs) == (slot.model.device, slot.blank.dtype):
            return self
        if self.usual_class.to is torch.Tensor.to:
            return torch.Tensor.to(self, *args, **kwargs)
        return self._ordinary(False).to(*args, **kwargs)

    def is_present(self) -> bool:
        slot = self._xlaunch_slot
        return bool(slot.engine.is_going_back() and slot.engine.is_shown(slot.index))

    def fetch(self, for_saving: bool) -> torch.Tensor:
        slot = self._xlaunch_slot
        if self.is_present():
            return slot.parameter
        if torch.is_grad_enabled() and slot.parameter.requires_grad and not for_saving:
            return Lent.apply(self, slot)
        return slot.lend(for_saving)

    def shortcut(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        slot = self._xlaunch_slot
        if name in TYPE_ONLY:
            return function(slot.blank, *args[1:], **kwargs)
        if name == "detach":
            return self.data
        if name == "copy_":
            slot.assign(args[1])
            return self
        is_tracked = (
            torch.is_grad_enabled() and name in ("to", "cpu") and slot.parameter.requires_grad
        )
        if not is_tracked and (copied := slot.on_host(name, args, kwargs)) is not NotImplemented:
            return copied
        return super().shortcut(name, function, args, kwargs)


@functools.cache
def classes_for(usual: type) -> tuple[type, type]:
    """They keep the usual class's name, by which PEFT and transformers know quantised weights."""
    members = {"usual_class": usual, "__module__": usual.__module__}
    ordinary = {"__torch_function__": torch._C._disabled_torch_function_impl}
    return (
        type(usual.__name__, (Shown, usual), members | ordinary),
        type(usual.__name__, (Hidden, usual), members),
    )
