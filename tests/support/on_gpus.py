"""`xlaunch train` on the GPUs of the check, or on the CPU that stands in for them."""

import contextlib
import re
import subprocess
import time

import pytest
from card import card_of_check
from support.launching import free_port
from support.product import XLAUNCH
from support.training import Run

CARD = card_of_check()
# Only a job that hangs meets this.
LIMIT_SECONDS = 120


def require_bf16(precision):
    if precision == "bf16" and CARD.architecture < 80:
        pytest.skip("this card has no bf16")


def nodes_for(ranks):
    """Each launcher's flags and variables. With too few GPUs, each rank is a node of its own on
    the first. NCCL shares a card only between hosts, so each gets another host id, and they talk
    over loopback sockets."""
    if ranks <= CARD.count:
        return [(["--num_processes", ranks], {})]
    meeting = ["--nnodes", ranks, "--master_addr", "127.0.0.1", "--master_port", free_port()]
    apart = {"NCCL_IB_DISABLE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return [
        (
            [*meeting, "--node_rank", rank, "--nproc_per_node", 1],
            apart | {"NCCL_HOSTID": f"node{rank}"},
        )
        for rank in range(ranks)
    ]


def run_together(commands, logs, status=0):
    """Runs each (words, environment) with its log, and returns what they all printed."""
    with contextlib.ExitStack() as stack:
        processes = []
        for (words, environment), path in zip(commands, logs):
            words = list(map(str, words))
            log = stack.enter_context(path.open("w"))
            print("$", *words, file=log, flush=True)
            process = subprocess.Popen(words, env=environment, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        deadline = time.monotonic() + LIMIT_SECONDS
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=max(deadline - time.monotonic(), 0))
        statuses = ["a hang" if each.poll() is None else each.returncode for each in processes]
    output = "".join(path.read_text(errors="replace").partition("\n")[2] for path in logs)
    if statuses != [status] * len(statuses):
        lines = output.strip().splitlines() or ["no output"]
        faults = (line for line in lines if re.search(r"Error|error:|failed|died|ran out", line))
        pytest.fail(f"ended with {statuses}: {next(faults, lines[-1])}", pytrace=False)
    return output


def launch(arguments, stem, environment, ranks=1, status=0):
    """Without restarts, which would hide a crash. Each node's log is STEM-NODE.log."""
    device = [] if CARD.is_gpu else ["--cpu"]
    nccl = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": environment.get("NCCL_DEBUG", "WARN")}
    commands = [
        ([XLAUNCH, *device, "--max_restarts=0", *flags, *arguments], environment | nccl | variables)
        for flags, variables in nodes_for(ranks)
    ]
    logs = [stem.with_name(f"{stem.name}-{node}.log") for node in range(len(commands))]
    return run_together(commands, logs, status)


def run_on_gpus(job, ranks=1, status=0, environment=None, **settings):
    command, run = job.command(0, **settings)
    arguments = command[command.index("train") :]
    output = launch(arguments, run.folder, job.environment | (environment or {}), ranks, status)
    if status == 0:
        assert run.summary["device"] == CARD.name
    return Run(run.folder, status, stderr=output)
