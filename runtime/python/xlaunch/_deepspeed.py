"""The optimizer and the schedule that a DeepSpeed file describes."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from xlaunch._job import Job
from xlaunch._refusal import Refusal

OPTIMIZER_SETTINGS = """
    optim learning_rate weight_decay weight_decay_all adam_beta1 adam_beta2 adam_epsilon
    adam_bias_correction sgd_momentum
""".split()
SCHEDULE_SETTINGS = ["lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "learning_rate"]


def make_optimizer(job: Job, parameters: Any) -> Optimizer:
    common = {"lr": job.get("learning_rate"), "weight_decay": job.get("weight_decay", 0.0)}
    if job.get("optim") == "sgd":
        return torch.optim.SGD(parameters, momentum=job.get("sgd_momentum", 0.0), **common)
    for name, usual in (("optim", "adamw_torch"), ("adam_bias_correction", True)):
        if job.get(name, usual) != usual:
            raise Refusal(
                f"{job.source(name)} is implemented only in `xlaunch train`; for a script, use "
                "AdamW or SGD, or remove the file's optimizer and let the script make one"
            )
    betas = (job.get("adam_beta1", 0.9), job.get("adam_beta2", 0.999))
    epsilon = job.get("adam_epsilon", 1e-8)
    return torch.optim.AdamW(parameters, betas=betas, eps=epsilon, fused=True, **common)


def make_schedule(job: Job, optimizer: Optimizer, steps: int) -> LambdaLR:
    """`steps` stands where the file's total is "auto", and is 0 if the script has given none."""
    total = job.get("lr_scheduler_kwargs", {}).get("total_num_steps", steps)
    if not total and job.get("lr_scheduler_type") != "WarmupLR":
        raise Refusal("the schedule has no length; give DummyScheduler its total_num_steps")
    # The rate stays what it is after these.
    steps = int(max(total, job.get("warmup_steps", 0), 2))
    rates = job.handle.learning_rates(steps)
    peak = job.get("learning_rate") or 1.0
    for group in optimizer.param_groups:
        group["initial_lr"] = job.get("learning_rate")
    return LambdaLR(optimizer, lambda step: rates[min(step, steps)] / peak)
