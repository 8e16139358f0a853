"""Runs a program's checks on every rank, and prints a line for each that has passed on all."""

import sys

import torch
import torch.distributed as dist

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def close(ours, theirs, tolerance=2e-5, what=""):
    """By the difference's norm, since Adam magnifies the rounding of a few tiny gradients."""
    ours, theirs = (torch.as_tensor(one).detach().double() for one in (ours, theirs))
    assert ours.shape == theirs.shape, what
    error = (ours - theirs).norm() / theirs.norm().clamp(min=1e-3)
    assert error <= tolerance, f"{what} differs by {error:.2e}"


def same_weights(model, plain, tolerance=2e-5):
    ours, theirs = model.state_dict(), plain.state_dict()
    assert list(ours) == list(theirs)
    for name in theirs:
        close(ours[name], theirs[name], tolerance, name)


def own(rows):
    return rows.chunk(dist.get_world_size())[dist.get_rank()]


def mean(value):
    value = value.detach().clone()
    dist.all_reduce(value)
    return value / dist.get_world_size()


def main():
    """Each argument is a check's name, and then its own arguments after colons."""
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    for argument in sys.argv[1:]:
        name, *arguments = argument.split(":")
        torch.manual_seed(0)
        CHECKS[name](*arguments)
        dist.barrier()
        if dist.get_rank() == 0:
            print(f"passed {argument}.", flush=True)
