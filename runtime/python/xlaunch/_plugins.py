"""Reads the plugins that a script gives accelerate, whose place the engine takes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any

from xlaunch._job import Choice, Job
from xlaunch._refusal import Refusal, say

# What the script has chosen for all its models, by a variable or in `from_pretrained`.
_standing: list[Choice] = []


def from_deepspeed(plugin: Any, source: str) -> list[Choice]:
    if isinstance(plugin, dict):
        plugin = next(iter(plugin.values()))
    # The plugin sets that key to infinity, which JSON lacks.
    config = {
        key: value for key, value in plugin.deepspeed_config.items() if key != "steps_per_print"
    }
    return [Choice("deepspeed", config, source)]


def from_fsdp(plugin: Any, source: str) -> list[Choice]:
    sharding = (
        plugin.fsdp_version == 1 and plugin.sharding_strategy
    ) or plugin.reshard_after_forward
    offload = plugin.cpu_offload
    config = {
        "reshard_after_forward": getattr(sharding, "name", sharding),
        "cpu_offload": getattr(
            offload, "offload_params", type(offload).__name__ == "CPUOffloadPolicy"
        ),
        "activation_checkpointing": bool(plugin.activation_checkpointing),
    }
    if plugin.ignored_modules:
        say(f"ignored_modules of {source} has no effect: the engine shards every parameter")
    dtype = getattr(plugin.mixed_precision_policy, "param_dtype", None)
    return [
        Choice("fsdp", True, source),
        Choice("fsdp_config", config, source),
        Choice(
            "mixed_precision",
            {"torch.bfloat16": "bf16", "torch.float16": "fp16"}.get(str(dtype)),
            source,
        ),
    ]


def from_parallelism(config: Any, source: str) -> list[Choice]:
    if not isinstance(config, (str, dict)):
        names = ("dp_replicate_size", "dp_shard_size", "tp_size", "cp_size", "sp_size")
        config = {name: getattr(config, name, None) or 1 for name in names}
    return [Choice("parallelism_config", config, source)]


def stand(choices: Iterable[Choice]) -> None:
    _standing.extend(choices)


def take_variables() -> None:
    """A script may switch an engine on by setting what accelerate's launcher would."""

    def is_on(name: str) -> bool:
        return os.environ.pop(name, "false").lower() == "true"

    import accelerate

    if is_on(name := "ACCELERATE_USE_DEEPSPEED"):
        stand(from_deepspeed(accelerate.DeepSpeedPlugin(), name))
    if is_on(name := "ACCELERATE_USE_FSDP"):
        stand(from_fsdp(accelerate.FullyShardedDataParallelPlugin(), name))
    if is_on(name := "ACCELERATE_USE_PARALLELISM_CONFIG"):
        stand(from_parallelism(accelerate.ParallelismConfig(), name))
    if is_on("ACCELERATE_USE_MEGATRON_LM"):
        raise Refusal("the script asks for Megatron-LM, which is not implemented; use --tp_size")


def job_with(choices: Iterable[Choice]) -> Job:
    return Job([*_standing, *choices])


def launch_uses_deepspeed() -> bool:
    launch = json.loads(os.environ.get("XLAUNCH_ENGINE") or "{}").get("launch", {})
    return bool(launch.get("use_deepspeed", [""])[0].lower() == "true")
