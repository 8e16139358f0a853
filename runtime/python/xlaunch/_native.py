"""Hands a script's calls of its language model to the native blocks and the fused loss."""

from __future__ import annotations

import inspect
import itertools
import sys
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from xlaunch import _unmodified
from xlaunch._logits import Head
from xlaunch._refusal import Refusal

if TYPE_CHECKING:
    from xlaunch._model import Sharded

IGNORED = -100
READ = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "labels",
    "shift_labels",
    "num_items_in_batch",
)
# What flash attention's collators say again of the examples in a row.
PACKING = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx")
# Settings of the config that ask for more than the loss, unless the call turns them off.
EXTRAS = ("output_attentions", "output_hidden_states", "output_router_logits")
FUSED_OUTPUTS = ("log_probs", "entropy", "mean_logits", "is_top1")


@dataclass
class Call:
    arguments: dict[str, Any]
    # What each place predicts.
    targets: torch.Tensor
    # TRL's settings, for a call of its fused head.
    fused: dict[str, Any] | None
    number: int = 0


class Scores(torch.autograd.Function):
    """The targets' log-probabilities. The engine goes back from them once autograd is done."""

    @staticmethod
    def forward(
        context: Any, anchor: torch.Tensor, scores: list[torch.Tensor], model: Sharded, call: Call
    ) -> torch.Tensor:
        context.engine, context.call = model.engine, call
        return scores[0]

    @staticmethod
    def backward(context: Any, derivative: torch.Tensor) -> tuple[None, ...]:
        if torch.is_grad_enabled():
            raise Refusal(
                "native blocks have no second derivative; set XLAUNCH_NATIVE_BLOCKS=false"
            )
        context.engine.weigh_call(context.call.number, derivative)
        return None, None, None, None


class NativeRoute:
    def __init__(self, model: Sharded) -> None:
        self.model = model
        self.module = module = model.module
        self.parts = [
            (name or "the model", part, dict(part._modules))
            for name, part in module.named_modules()
        ]
        self.positional = list(inspect.signature(type(module).forward).parameters)[1:]
        self.head = Head(model)
        self.numbers = itertools.count()
        self.anchor = torch.zeros((), requires_grad=True)
        # Set once the script has shown that it needs more than the loss.
        self.objection = ""

    def offer(self, entry: nn.Module, args: Any, kwargs: Any) -> Call | None:
        """Reads the call into the engine, if the native blocks can compute it."""
        if entry is self.module:
            call = self._read({**dict(zip(self.positional, args)), **kwargs})
        else:
            call = f"the script calls its part {type(entry).__name__}"
        if isinstance(call, Call):
            return call
        if entry.training:
            self.model.say_path("its own Python forward", call)
        return None

    def _read(self, arguments: dict[str, Any]) -> Call | str:
        given = {key: value for key, value in arguments.items() if value is not None}
        fused = _unmodified.fused_head(self.module) if given.get("fused_lm_head") else None
        objection = (
            self.objection or self._objection_to_call(given, fused) or self._objection_to_model()
        )
        if objection:
            return objection
        ids = given["input_ids"]
        mask, positions = given.get("attention_mask"), given.get("position_ids")
        targets = given.get("shift_labels")
        if targets is None:
            targets = nn.functional.pad(given["labels"][..., 1:], (0, 1), value=IGNORED)
        if positions is not None and positions.shape == (1, ids.size(-1)):
            positions = positions.expand_as(ids)
        if ids.dim() != 2 or any(
            t is not None and t.shape != ids.shape for t in (targets, mask, positions)
        ):
            return "the call's tensors are not all [rows, tokens]"
        caches = not fused and given.get(
            "use_cache", getattr(self.module.config, "use_cache", False)
        )
        separates = mask is None and not caches and separates_packed(self.module)
        if given.keys() & PACKING and not (separates and starts_agree(given, positions)):
            return "the call's packing is not just that of its position_ids"
        objection = self.model.engine.read_batch(ids, targets, mask, positions, separates)
        return objection or Call(given, targets, fused)

    def _objection_to_call(self, given: dict[str, Any], fused: dict[str, Any] | None) -> str:
        config = self.module.config
        if "labels" not in given and not (fused and "shift_labels" in given):
            return "the script gives no labels, and makes its own loss"
        asked = {name: getattr(config, name, False) for name in EXTRAS} | given
        for name, value in asked.items():
            is_off = isinstance(value, int) and not value
            is_known = name in (*READ, *PACKING, "return_dict") or (
                name == "fused_lm_head" and fused
            )
            if not is_off and not is_known:
                return f"the call asks for {name}"
        if "input_ids" not in given or not given.get("return_dict", config.return_dict):
            return "the call asks for a tuple, or gives no input_ids"
        if fused and (fused["temperature"] != 1 or fused["cast_lm_head_to_fp32"]):
            return "TRL's head has a temperature, or a type of its own"
        if fused and (more := set(fused["outputs"]) - set(FUSED_OUTPUTS)):
            return f"TRL's head asks for {min(more)}"
        return ""

    def _objection_to_model(self) -> str:
        model, kind = self.model, self.model.device.type
        autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        own = model.slots[0].blank.dtype
        if (autocast or own) != (model.usage.autocast or own):
            return (
                f"the call is in {autocast or own}, and the plan in {model.usage.autocast or own}"
            )
        if model.lost:
            return f"{model.lost} has been replaced"
        with torch._C.DisableTorchFunctionSubclass():
            for slot in model.slots:
                if not slot.parameter.requires_grad:
                    return f"{slot.name} is frozen"
                if (
                    slot.parameter._backward_hooks
                    or len(slot.parameter._post_accumulate_grad_hooks) > 1
                ):
                    return f"{slot.name} has a hook"
        return _unmodified.objection_to_state(self.module, self.parts)

    def compute(self, call: Call) -> Any:
        """Collective."""
        model, engine, given = self.model, self.model.engine, call.arguments
        model.say_path(
            "on native blocks and the fused loss",
            f"it is an unmodified {self.module.config.model_type} model and the call asks only "
            "for its loss",
        )
        is_noisy = self.module.training and engine.is_noisy()
        seed = int(torch.randint(1 << 62, ())) if is_noisy else None
        if is_noisy and model.plan["tp_size"] > 1:
            seed = model.world.most([seed >> 12 if seed else 0])[0]
        takes_notes = call.fused is not None and len(call.fused["outputs"]) > 1
        recomputes = self.module.training and model.recomputes()
        call.number = next(self.numbers)
        results = engine.native_forward(call.number, seed, takes_notes, recomputes)
        weakref.finalize(call, engine.forget_call, call.number)
        scores = Scores.apply(self.anchor, results, model, call)
        is_target = call.targets.to(scores.device) != IGNORED
        count = given.get("num_items_in_batch")
        if call.fused:
            return fused_output(call, scores, is_target, results[3:], count)
        loss = -scores.sum() / (is_target.sum() if count is None else count)
        logits = self.head.logits(results[1], results[2], given, is_noisy)
        return output_class(self.module)(loss=loss, logits=logits)


def starts_agree(given: dict[str, Any], positions: torch.Tensor | None) -> bool:
    if positions is None:
        return False
    starts = {*(positions.flatten() == 0).nonzero().flatten().tolist(), positions.numel()}
    return all(set(given[name].tolist()) == starts for name in PACKING[:2] if name in given)


def separates_packed(module: nn.Module) -> bool:
    """Whether the model's mask takes a position of 0 for the start of another example."""
    kinds = getattr(module.config, "layer_types", None) or ()
    only_attends = all(kind in ("full_attention", "sliding_attention") for kind in kinds)
    return only_attends and module.config.model_type not in ("bloom", "falcon", "opt")


def output_class(module: nn.Module) -> Any:
    names = vars(sys.modules[type(module).__module__])
    usual = sys.modules["transformers.modeling_outputs"].CausalLMOutputWithPast
    return names.get("MoeCausalLMOutputWithPast", usual)


def fused_output(
    call: Call, scores: torch.Tensor, is_target: torch.Tensor, notes: list[torch.Tensor], count: Any
) -> Any:
    assert call.fused is not None
    fields = dict(zip(FUSED_OUTPUTS, [scores, *notes]))
    fields = {name: fields[name] for name in {"log_probs", *call.fused["outputs"]}}
    if "is_top1" in fields:
        fields["is_top1"] = fields["is_top1"].bool()
    fields["label_mask"] = is_target
    if "shift_labels" not in call.arguments:
        fields = {name: field[:, :-1] for name, field in fields.items()}
    loss = -scores.sum() / (is_target.sum().clamp(min=1) if count is None else count)
    return call.fused["FusedCausalLMOutput"](loss=loss, **fields)
