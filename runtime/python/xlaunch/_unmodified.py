"""Decides whether a module is a transformers language model that nobody has changed.

Only then do the native blocks compute what its own forward would.
"""

from __future__ import annotations

import copy
import inspect
import os
import sys
import sysconfig
from typing import Any

import torch
from torch import nn

from xlaunch._detour import own_forward
from xlaunch._outline import Outline

# Those whose functions transformers' own modules hold.
LIBRARIES = """
    accelerate causal_conv1d fla flash_attn huggingface_hub kernels safetensors torch transformers
    typing_extensions
""".split()
# Attributes that do not change what a module computes, or that are looked at for each call.
IDLE_ATTRIBUTES = frozenset(
    """
    activation_checkpointing gradient_checkpointing loss_type name_or_path padding_idx training
    vocab_size
    """.split()
)
# The hooks that transformers sets for itself.
IDLE_HOOKS = ("make_inputs_require_grads", "output_capturing_hook")
ATTENTIONS = ("eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3")


def is_from_library(function: Any) -> bool:
    while inspect.isfunction(function):
        home = function.__globals__.get("__name__", "").partition(".")[0]
        file = function.__code__.co_filename
        is_standard = os.path.dirname(file) == sysconfig.get_path("stdlib") or file.startswith(
            "<frozen"
        )
        if home not in LIBRARIES and not is_standard:
            return False
        function = getattr(function, "__wrapped__", None)
    return True


def fused_head(module: nn.Module) -> dict[str, Any] | None:
    """The variables of the forward that TRL gives a model, if it has that one."""
    forward = getattr(own_forward(module), "__func__", None)
    if not inspect.isfunction(forward) or forward.__code__.co_name != "_fused_forward":
        return None
    if not forward.__globals__["__name__"].startswith("trl."):
        return None
    found = inspect.getclosurevars(forward)
    variables = {**found.globals, **found.nonlocals}
    needed = {
        "original_forward",
        "temperature",
        "cast_lm_head_to_fp32",
        "outputs",
        "FusedCausalLMOutput",
    }
    if not needed <= variables.keys():
        return None
    is_direct = getattr(variables["original_forward"], "__func__", None) is type(module).forward
    return variables if is_direct else None


def difference(name: str, part: nn.Module, twin: nn.Module | None) -> str:
    kind = type(part)
    if twin is None or type(twin) is not kind or kind.__module__.partition(".")[0] not in LIBRARIES:
        return f"{name} is a {kind.__name__}"
    for key, usual in vars(twin).items():
        is_setting = isinstance(usual, (bool, int, float, str)) and not key.startswith("_")
        if is_setting and key not in IDLE_ATTRIBUTES and vars(part).get(key) != usual:
            return f"{name}.{key} is not what its config gives"
    if "inv_freq" in "".join(part._buffers) and hasattr(part, "config"):
        fresh = dict(kind(part.config).named_buffers())
        for key, buffer in part.named_buffers():
            if not torch.allclose(buffer.float().cpu(), fresh[key].float(), rtol=1e-2, atol=1e-7):
                return f"{name}.{key} is not what its config gives"
    return ""


def patched_code(module: nn.Module) -> str:
    for kind in {type(part) for part in module.modules()}:
        places: list[Any] = (
            [kind, sys.modules[kind.__module__]] if "transformers" in kind.__module__ else [kind]
        )
        for place in places:
            for name, member in vars(place).items():
                if not is_from_library(member):
                    return f"{place.__name__}.{name} has been patched"
    return ""


def objection_to_class(outline: Outline) -> str:
    """Why the module's own forward must run, or nothing. The engine then looks at its config."""
    module = outline.module
    kind = type(module)
    if os.environ.get("XLAUNCH_NATIVE_BLOCKS", "true").lower() in ("false", "0"):
        return "XLAUNCH_NATIVE_BLOCKS is off"
    if not outline.usage.trains:
        return "it is only evaluated"
    if hasattr(module, "peft_config"):
        return "it has PEFT adapters"
    if not kind.__module__.startswith("transformers.models."):
        return "it is not one of transformers' own classes"
    if not kind.__name__.endswith(("ForCausalLM", "LMHeadModel")):
        return "it is not a causal language model for text alone"
    if getattr(module, "hf_quantizer", None) is not None:
        return "it is quantised"
    with torch.device("meta"):
        twins = dict(kind(copy.deepcopy(module.config)).named_modules())
    parts = dict(module.named_modules())
    if missing := twins.keys() - parts.keys():
        return f"it lacks {min(missing)}"
    differences = (
        difference(name or "the model", part, twins.get(name)) for name, part in parts.items()
    )
    return next(filter(None, differences), "") or patched_code(module)


def objection_to_state(module: nn.Module, parts: list[tuple[str, nn.Module, Any]]) -> str:
    """The same for what a script may change between calls. `parts` has each one's children too."""
    attention = module.config._attn_implementation
    if attention not in ATTENTIONS:
        return f"its attention is {attention}"
    if attention == "sdpa" and getattr(module.config, "attn_logit_softcapping", None):
        return "sdpa leaves out its config's attn_logit_softcapping"
    if "_loss_function" in vars(module) or not is_from_library(module.loss_function):
        return "it has a loss function of its own"
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return "all modules have a hook"
    for name, part, children in parts:
        if part._modules != children:
            return f"a part of {name} has been replaced"
        if part.training != module.training:
            return f"{name} is in another mode than the model"
        if (
            "forward" in vars(part)
            and own_forward(part)
            and not (part is module and fused_head(part))
        ):
            return f"the forward of {name} has been replaced"
        hooks = (part._forward_hooks, part._backward_hooks, part._backward_pre_hooks)
        # Those of the model itself run around its forward in any case.
        for hook in (
            ()
            if part is module
            else (h for some in (*hooks, part._forward_pre_hooks) for h in some.values())
        ):
            if getattr(hook, "__name__", "") not in IDLE_HOOKS:
                return f"{name} has a hook"
    return ""
