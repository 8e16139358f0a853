"""Finds out whether an optimizer gives the same result on pieces as on whole parameters."""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

import torch
from torch.optim import Optimizer

from xlaunch._refusal import Refusal, say

KNOWN = """
    ASGD Adadelta Adagrad Adam AdamW Adamax NAdam RAdam RMSprop Rprop SGD
""".split()
# Large enough for what optimizers do to matrices alone, such as factoring their moments.
SHAPE = (160, 128)
CUT = 7001
STEPS = 6


def trial_copy(optimizer: Optimizer, group: dict[str, Any], parameter: torch.Tensor) -> Optimizer:
    """An optimizer with the same settings, for one parameter."""
    trial = object.__new__(type(optimizer))
    groups = [{**group, "params": [parameter]}]
    # A schedule's first rate may be 0.
    groups[0]["lr"] = 1e-2 if group.get("lr") == 0 else group.get("lr")
    swapped = {id(optimizer): trial, id(optimizer.param_groups): groups}
    swapped[id(optimizer.state)] = defaultdict(dict)
    swapped |= {id(one): parameter for some in optimizer.param_groups for one in some["params"]}
    for name, member in vars(optimizer).items():
        if name.startswith("_optimizer_"):
            vars(trial)[name] = type(member)()
        elif name != "step":
            vars(trial)[name] = copy.deepcopy(member, swapped)
    if hasattr(trial, "train"):
        trial.train()
    return trial


def try_steps(
    optimizer: Optimizer, group: dict[str, Any], start: torch.Tensor, gradients: torch.Tensor
) -> tuple[torch.Tensor, list[float]]:
    """How far the parameter has moved, and the numbers that the optimizer keeps for its group."""
    parameter = torch.nn.Parameter(start.clone())
    trial = trial_copy(optimizer, group, parameter)
    for gradient in gradients:
        parameter.grad = gradient.clone()
        trial.step()
    numbers = [value for value in trial.param_groups[0].values() if isinstance(value, float)]
    return (parameter.detach() - start).flatten(), numbers


def is_elementwise(optimizer: Optimizer, group: dict[str, Any]) -> bool:
    device = group["params"][0].device
    noise = torch.randn(STEPS + 2, *SHAPE, generator=torch.Generator().manual_seed(0)).to(device)
    start = noise[0] * 1e-2
    gradients = (noise[1] + noise[2:]) * torch.linspace(0.1, 3, SHAPE[0], device=device).unsqueeze(
        1
    )
    moved, numbers = try_steps(optimizer, group, start, gradients)
    for part in (slice(CUT), slice(CUT, None)):
        piece, own = try_steps(
            optimizer, group, start.flatten()[part], gradients.flatten(1)[:, part]
        )
        if own != numbers or not (piece - moved[part]).norm() <= 1e-3 * moved[part].norm():
            return False
    return True


def require_elementwise(optimizer: Optimizer) -> None:
    kind = type(optimizer)
    if any(kind is getattr(torch.optim, name) for name in KNOWN):
        return
    if kind.__module__.startswith("bitsandbytes.") and optimizer.args.optim_bits == 8:
        say(f"{kind.__name__} keeps 32-bit moments, since 8-bit blocks cannot be cut among ranks")
        optimizer.args.optim_bits = 32
    reason = "needs whole parameters"
    try:
        with torch.random.fork_rng(devices=[]):
            if all(
                is_elementwise(optimizer, group)
                for group in optimizer.param_groups
                if group["params"]
            ):
                return
    except Exception as error:
        reason = f"fails on a part of a parameter ({type(error).__name__}: {error})"
    raise Refusal(
        f"the optimizer {kind.__name__} {reason}, and each rank updates only a part; use one that "
        "treats each element alone, such as AdamW, or torch.optim.Muon"
    )
