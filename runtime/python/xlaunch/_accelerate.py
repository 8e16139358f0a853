"""Puts the engine where accelerate would use DDP, FSDP or DeepSpeed."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

from xlaunch import _checkpoints, _deepspeed, _optimizer, _plugins
from xlaunch._api import shard_with
from xlaunch._job import Choice, Job
from xlaunch._outline import Usage
from xlaunch._parallel import ShardedDataParallel
from xlaunch._patch import Function, around, replaced
from xlaunch._refusal import Refusal, say
from xlaunch._versions import require_version

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
NOT_COMPILED = "torch.compile has no effect: the engine runs a model's blocks one at a time"


@dataclass
class Script:
    """What is known of the script that has made an Accelerator."""

    choices: list[Choice] = field(default_factory=list)
    # The Trainer's adapter applies a file's other settings, and knows the batches.
    is_trainer: bool = False
    tokens: int = 0
    accumulates: bool = False
    # The file's settings that have been applied, beside the layout.
    applied: set[str] = field(default_factory=set)
    # The limit and the present norm, where the file has the gradients clipped.
    max_norm: float | None = None
    norm: torch.Tensor | None = None

    def job(self) -> Job:
        return _plugins.job_with(self.choices)


def script_of(accelerator: Any) -> Script:
    script: Script = vars(accelerator).setdefault("_xlaunch_script", Script())
    return script


def take_plugins(given: dict[str, Any], script: Script) -> Any:
    """Turns the Accelerator's plugins into choices. Returns the one for DeepSpeed."""
    _plugins.take_variables()
    deepspeed = given.pop("deepspeed_plugin", None) or given.pop("deepspeed_plugins", None)
    if deepspeed:
        script.choices += _plugins.from_deepspeed(deepspeed, "the script's deepspeed_plugin")
    if fsdp := given.pop("fsdp_plugin", None):
        script.choices += _plugins.from_fsdp(fsdp, "the script's fsdp_plugin")
    if mesh := given.pop("parallelism_config", None):
        script.choices += _plugins.from_parallelism(mesh, "the script's parallelism_config")
    if split := given.pop("torch_tp_plugin", None):
        script.choices.append(Choice("tp_size", split.tp_size, "the script's torch_tp_plugin"))
    if given.get("megatron_lm_plugin") or str(given.get("mixed_precision")) == "fp8":
        raise Refusal("the native engine has neither Megatron-LM nor fp8; use bf16 and --tp_size")
    backend = getattr(
        given.pop("dynamo_plugin", None), "backend", given.pop("dynamo_backend", None)
    )
    if str(getattr(backend, "value", backend)).upper() not in ("NO", "NONE"):
        say(NOT_COMPILED)
    return deepspeed


def plugin_for_launch(accelerate: ModuleType, job: Job) -> Any:
    """Scripts ask the plugin whether the file has an optimizer and a schedule."""
    strategy = job.get("strategy", "zero2")
    plugin = accelerate.DeepSpeedPlugin(zero_stage=int(strategy[-1]) if "zero" in strategy else 0)
    for section, name in (("optimizer", "optim"), ("scheduler", "lr_scheduler_type")):
        if job.get(name):
            plugin.deepspeed_config[section] = {"type": job.get(name)}
    return plugin


def adapt_creation(accelerate: ModuleType) -> None:
    @around(accelerate.Accelerator, "__init__")
    def create(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        script = vars(self)["_xlaunch_script"] = kwargs.pop("xlaunch_script", None) or Script()
        given = dict(zip(list(inspect.signature(original).parameters)[1:], args)) | kwargs
        plugin = take_plugins(given, script)
        job = script.job()
        if not script.is_trainer:
            precision = given["mixed_precision"] = given.get("mixed_precision") or job.precision
            if job.precision not in (None, precision):
                say(f"the script's mixed_precision={precision} overrides {job.precision}")
            steps = job.get("gradient_accumulation_steps")
            if steps and not given.get("gradient_accumulation_plugin"):
                if given.get("gradient_accumulation_steps", 1) not in (1, steps):
                    say(f"{job.source('gradient_accumulation_steps')} overrides the script's value")
                given["gradient_accumulation_steps"] = steps
                script.applied.add("gradient_accumulation_steps")
            script.max_norm = job.get("max_grad_norm") or None
            script.applied.add("max_grad_norm")
            if plugin is None and _plugins.launch_uses_deepspeed():
                plugin = plugin_for_launch(accelerate, job)
        original(self, **given)
        self.state.xlaunch_plugin = (
            next(iter(plugin.values())) if isinstance(plugin, dict) else plugin
        )

    accelerate.state.AcceleratorState.deepspeed_plugin = property(
        lambda state: vars(state).get("xlaunch_plugin")
    )


def replace_dummies(accelerate: ModuleType, accelerator: Any, objects: list[Any]) -> list[Any]:
    """DummyOptim and DummyScheduler stand for a DeepSpeed file's, and fill in its "auto"."""
    script = script_of(accelerator)
    made: dict[int, Any] = {}
    for dummy in objects:
        if isinstance(dummy, accelerate.utils.DummyOptim):
            given = {"learning_rate": dummy.lr, "weight_decay": dummy.weight_decay}
            script.choices += [Choice(*item, "DummyOptim", True) for item in given.items()]
            script.applied.update(_deepspeed.OPTIMIZER_SETTINGS)
            made[id(dummy)] = _deepspeed.make_optimizer(script.job(), dummy.params)
    for dummy in objects:
        if not isinstance(dummy, accelerate.utils.DummyScheduler):
            continue
        optimizer = made.get(id(dummy.optimizer), dummy.optimizer)
        if dummy.lr_scheduler_callable is not None:
            schedule = dummy.lr_scheduler_callable(optimizer)
        else:
            rate = optimizer.param_groups[0]["lr"]
            given = {"learning_rate": rate, "warmup_steps": dummy.warmup_num_steps}
            script.choices += [Choice(*item, "DummyScheduler", True) for item in given.items()]
            script.applied.update(_deepspeed.SCHEDULE_SETTINGS)
            # accelerate takes the script's total for that of all ranks together.
            ranks = 1 if accelerator.split_batches else accelerator.num_processes
            steps = -(-(dummy.total_num_steps or 0) // ranks)
            schedule = _deepspeed.make_schedule(script.job(), optimizer, int(steps))
        schedule.xlaunch_steps_once = True
        made[id(dummy)] = schedule
    return [made.get(id(one), one) for one in objects]


def adapt_preparing(accelerate: ModuleType) -> None:
    accelerator_class = accelerate.Accelerator

    @around(accelerator_class, "prepare")
    def prepare(original: Function, self: Any, *objects: Any, **kwargs: Any) -> Any:
        result = original(self, *replace_dummies(accelerate, self, list(objects)), **kwargs)
        for optimizer in self._optimizers:
            _optimizer.adopt(optimizer.optimizer)
        for schedule in self._schedulers:
            schedule.split_batches |= getattr(schedule.scheduler, "xlaunch_steps_once", False)
        if any(
            isinstance(one, accelerate.optimizer.AcceleratedOptimizer)
            for one in (result if len(objects) > 1 else [result])
        ):
            script_of(self).job().announce_unused(script_of(self).applied)
        return result

    @around(accelerator_class, "prepare_model")
    def prepare_model(
        original: Function,
        self: Any,
        model: torch.nn.Module,
        device_placement: bool | None = None,
        evaluation_mode: bool = False,
    ) -> Any:
        if accelerate.utils.is_compiled_module(model):
            say(NOT_COMPILED)
            model = model._orig_mod
        wrapper = model if isinstance(model, ShardedDataParallel) else None
        module = wrapper.module if wrapper is not None else model
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            raise Refusal("the script has wrapped its model in DDP; prepare the model itself")
        if not any(one.numel() for one in module.parameters()):
            return original(self, module, device_placement, True)
        script = script_of(self)
        usage = Usage(
            trains=not evaluation_mode and any(one.requires_grad for one in module.parameters()),
            autocast=AUTOCAST.get(self.mixed_precision) if self.native_amp else None,
            tokens=script.tokens,
            shares_buffers=getattr(self.ddp_handler, "broadcast_buffers", True) is not False,
            accumulates=script.accumulates or self.gradient_accumulation_steps > 1,
        )
        shard_with(module, script.job(), usage, self.device)
        original(self, module, device_placement=False, evaluation_mode=True)
        module._is_accelerate_prepared = True
        if wrapper is None and usage.trains and self.num_processes > 1:
            return ShardedDataParallel(module, self.device)
        return model

    @around(accelerator_class, "prepare_data_loader")
    def prepare_data_loader(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        split = script_of(self).job().get("tp_size", 1)
        if split == 1:
            return original(self, *args, **kwargs)
        usual = accelerate.accelerator.prepare_data_loader

        def for_groups(*args: Any, **kwargs: Any) -> Any:
            """The ranks that split a layer are neighbours, and get the same batches."""
            kwargs["num_processes"] //= split
            kwargs["process_index"] //= split
            return usual(*args, **kwargs | {"dispatch_batches": False})

        with replaced(accelerate.accelerator, "prepare_data_loader", for_groups):
            return original(self, *args, **kwargs)


def adapt_clipping(accelerate: ModuleType) -> None:
    """DeepSpeed clips by its file, whether or not the script asks."""
    clip = accelerate.Accelerator.clip_grad_norm_

    def clip_once(accelerator: Any) -> torch.Tensor:
        script = script_of(accelerator)
        if script.norm is None:
            parameters = [one for model in accelerator._models for one in model.parameters()]
            script.norm = clip(accelerator, parameters, script.max_norm)
        return script.norm

    @around(accelerate.Accelerator, "backward")
    def backward(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        script_of(self).norm = None
        original(self, *args, **kwargs)

    @around(accelerate.Accelerator, "clip_grad_norm_")
    def clip_norm(
        original: Function, self: Any, parameters: Any, max_norm: float, *args: Any, **kwargs: Any
    ) -> Any:
        script = script_of(self)
        if not script.max_norm:
            return original(self, parameters, max_norm, *args, **kwargs)
        if max_norm != script.max_norm:
            say(f"{script.job().source('max_grad_norm')} overrides the script's clip_grad_norm_")
        return clip_once(self)

    @around(accelerate.Accelerator, "prepare_optimizer")
    def prepare_optimizer(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        optimizer = original(self, *args, **kwargs)
        if script_of(self).max_norm:
            optimizer.xlaunch_clip = functools.partial(clip_once, self)
        return optimizer

    @around(accelerate.optimizer.AcceleratedOptimizer, "step")
    def step(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        if "xlaunch_clip" in vars(self) and self.gradient_state.sync_gradients:
            self.xlaunch_clip()
        return original(self, *args, **kwargs)


def adapt(accelerate: ModuleType) -> None:
    require_version("accelerate", accelerate.__version__)
    # accelerate offers these only where DeepSpeed is installed.
    for name in ("DummyOptim", "DummyScheduler", "HfDeepSpeedConfig"):
        setattr(accelerate.utils, name, getattr(import_module("accelerate.utils.deepspeed"), name))
    adapt_creation(accelerate)
    adapt_preparing(accelerate)
    adapt_clipping(accelerate)
    _checkpoints.adapt_accelerate(accelerate)
