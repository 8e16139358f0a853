"""Has `from_pretrained` leave the weights in their files, for each rank to read its own part."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from xlaunch import _checkpoints, _plugins, _quantised
from xlaunch._deferred import Deferred, Source, Unread
from xlaunch._job import Choice
from xlaunch._patch import Function, around, replaced
from xlaunch._refusal import Refusal, say
from xlaunch._stand_in import conversion
from xlaunch._versions import require_version

_depth = 0


def unread(tensor: Any, device: Any = None, dtype: Any = None) -> torch.Tensor:
    """`tensor` is a slice of a safetensors file, or mapped by `torch.load`."""
    mapped = tensor[...]
    target = conversion("to", [mapped], {"device": device, "dtype": dtype})
    assert target is not None
    return Unread.of(Source.of(mapped).to(*target))


def set_deferred(
    usual: Function, model: Any, name: str, value: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(value, Unread):
        path, _, last = name.rpartition(".")
        is_parameter = last in model.get_submodule(path)._parameters
        value = Deferred.of(value.source) if is_parameter else value.fetch(False)
    return usual(model, name, value, *args, **kwargs)


def defers(quantizer: Any) -> bool:
    return _depth > 0 and (quantizer is None or type(quantizer).__name__.startswith("Bnb"))


@functools.cache
def adapt_reading(modeling: ModuleType) -> None:
    require_version("transformers", sys.modules["transformers"].__version__)
    core = sys.modules["transformers.core_model_loading"]

    @around(modeling, "convert_and_load_state_dict_in_model")
    def load(
        original: Function, model: Any, state_dict: Any, load_config: Any, **kwargs: Any
    ) -> Any:
        devices = set(map(str, (load_config.device_map or {}).values()))
        is_mapped = load_config.pretrained_model_name_or_path is not None
        is_local = len(devices) < 2 and not devices & {"disk", "meta"}
        with contextlib.ExitStack() as patches:
            if is_mapped and is_local and defers(load_config.hf_quantizer):
                setter = functools.partial(set_deferred, core.set_param_for_module)
                patches.enter_context(replaced(core, "_materialize_copy", unread))
                patches.enter_context(replaced(core, "set_param_for_module", setter))
                if load_config.hf_quantizer:
                    _quantised.follow(patches)
            elif _depth and is_mapped:
                say(
                    f"every rank loads {type(model).__name__} whole, for how it is placed or packed"
                )
            return original(model, state_dict, load_config, **kwargs)

    @around(modeling, "caching_allocator_warmup")
    def reserve(original: Function, model: Any, devices: Any, quantizer: Any) -> None:
        """That takes as much of a GPU as the whole model needs."""
        if not defers(quantizer):
            original(model, devices, quantizer)


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    global _depth
    from transformers import modeling_utils

    adapt_reading(modeling_utils)
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1


def take_splitting(kwargs: dict[str, Any]) -> None:
    """transformers would split the model by itself. The engine does that once it is prepared."""
    source = "the script's from_pretrained"
    plan, size = kwargs.pop("tp_plan", None), kwargs.pop("tp_size", None)
    mesh, config = kwargs.pop("device_mesh", None), kwargs.pop("distributed_config", None)
    sizes = dict(config) if isinstance(config, dict) else dict(vars(config)) if config else {}
    if (sizes.get("pp_size") or 1) > 1:
        raise Refusal(f"{source} asks for a pipeline, which is not implemented; remove pp_size")
    if mesh is not None and plan is not None:
        size = mesh["tp"].size() if "tp" in (mesh.mesh_dim_names or ()) else mesh.size()
    names = {
        "tp_size": "tp_size",
        "ep_size": "ep_size",
        "fsdp_size": "dp_shard_size",
        "dp_replicate_size": "dp_replicate_size",
    }
    sizes["tp_size"] = size or sizes.get("tp_size")
    _plugins.stand(
        Choice(ours, sizes[name], source)
        for name, ours in names.items()
        if (sizes.get(name) or 1) > 1
    )
    if plan is not None and not sizes["tp_size"]:
        _plugins.stand([Choice("tp_size", int(os.environ.get("WORLD_SIZE", 1)), source, True)])


def adapt(modeling: ModuleType) -> None:
    _checkpoints.adapt_models(modeling)
    adapt_reading(modeling)

    @around(modeling.PreTrainedModel, "from_pretrained")
    def from_pretrained(original: Function, *args: Any, **kwargs: Any) -> Any:
        if "accelerate" in sys.modules:
            _plugins.take_variables()
        take_splitting(kwargs)
        with deferring():
            return original(*args, **kwargs)
