"""Starts the launchers, and starts them anew when Ray loses a node."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError, RuntimeEnvSetupError
from ray.util.placement_group import remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from . import node, package
from .errors import Refusal, notice
from .reservation import Patience, Shape, reserve

FORWARDED = ("HF_", "NCCL_", "GLOO_", "XLAUNCH_")
PASSED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
LAYOUT_FLAGS = {"nnodes", "num_machines", "node_rank", "machine_rank", "hostfile", "standalone"}
# Launchers that have met end together. Only one that never joined leaves the others waiting.
VERDICT_SECONDS = 2


def connect(address: str, runtime_env: dict[str, Any] | None) -> None:
    # So that the nodes need not have this package.
    ray.cloudpickle.register_pickle_by_value(sys.modules["xlaunch_ray"])
    try:
        ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError as error:
        raise Refusal(
            f"found no Ray cluster at --address={address}; start one, or name it"
        ) from error


def launch_flags(command: list[str]) -> set[str]:
    """Of a program, only those before its name; which word that is, only xlaunch can tell."""
    end = next((at for at, word in enumerate(command) if word.endswith(".py")), len(command))
    flags = (word[2:].partition("=")[0] for word in command[:end] if word.startswith("--"))
    return {flag.replace("-", "_") for flag in flags}


@contextmanager
def catching_signals() -> Iterator[list[int]]:
    caught: list[int] = []
    before = [
        signal.signal(each, lambda number, _: caught.append(number)) for each in PASSED_SIGNALS
    ]
    try:
        yield caught
    finally:
        for number, handler in zip(PASSED_SIGNALS, before):
            signal.signal(number, handler)


class Job:
    def __init__(self, command: list[str], shape: Shape, patience: Patience) -> None:
        self.command = command[1:] if command[0] == "launch" else command
        self.shape, self.patience = shape, patience
        self.flags = launch_flags(command)
        if fixed := sorted(self.flags & LAYOUT_FLAGS):
            raise Refusal(f"--{fixed[0]} cannot be honoured: Ray places the job; use --nodes")
        self.variables = {
            "XLAUNCH_JOB_TOKEN": secrets.token_hex(16),
            "XLAUNCH_LAUNCH_ID": secrets.token_hex(4),
        } | {name: value for name, value in os.environ.items() if name.startswith(FORWARDED)}

    def run(self, max_losses: int) -> int:
        for losses in range(max_losses + 1):
            group = reserve(self.shape, self.patience)
            try:
                status = self.watch(self.start(group, losses))
            except (RayActorError, ActorUnschedulableError) as error:
                notice(f"lost a node while starting: {str(error).strip().splitlines()[-1]}")
                status = None
            except RuntimeEnvSetupError as error:
                raise Refusal(f"{error}") from error
            finally:
                remove_placement_group(group)
            if status is not None:
                return status
            if losses < max_losses:
                notice(f"reserving nodes anew after loss {losses + 1} of at most {max_losses}")
        notice(f"giving up: more nodes were lost than --max_losses={max_losses}")
        return 1

    def start(self, group: Any, losses: int) -> list[Any]:
        actor = ray.remote(num_cpus=self.shape.cpus, num_gpus=self.shape.gpus)(node.Node)
        actors = [
            actor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, index)
            ).remote()
            for index in range(group.bundle_count)
        ]
        programs = str(package.programs_folder())
        places = ray.get([each.prepare.remote(programs) for each in actors])
        for address, _, problem in places:
            if problem is not None:
                raise Refusal(f"node {address} {problem}; send it with `xlaunch ray --pack`")
        notice(f"Ray has granted {self.shape.describe(len(actors))}")

        # Ray has put each node into its own copy of a working_dir.
        has_own_folder = "working_dir" in ray.get_runtime_context().runtime_env
        folder = None if has_own_folder else os.getcwd()
        variables = self.variables | {"XLAUNCH_RESTART_COUNT": str(losses)}
        variables["XLAUNCH_CPUS"] = str(self.shape.cpus)
        ray.get(
            [
                each.start.remote(self.arguments(places, rank), variables, folder)
                for rank, each in enumerate(actors)
            ]
        )
        return actors

    def arguments(self, places: list[tuple[str, int, None]], rank: int) -> list[str]:
        words = ["--ignore_scheduler", f"--nnodes={len(places)}", f"--node_rank={rank}"]
        if len(places) > 1 and not self.flags & {"master_addr", "main_process_ip"}:
            words.append(f"--master_addr={places[0][0]}")
        if len(places) > 1 and not self.flags & {"master_port", "main_process_port"}:
            words.append(f"--master_port={places[0][1]}")
        return [*words, *self.command]

    def watch(self, actors: list[Any]) -> int | None:
        """The first failing launcher's status, or None if a lost node has ended the job."""
        polls = {each.poll.remote(): rank for rank, each in enumerate(actors)}
        status, stop_signal, is_lost = 0, 0, False
        stop_at: float | None = None

        def send(number: int) -> None:
            for rank in polls.values():
                actors[rank].send.remote(int(number))

        with catching_signals() as caught:
            while polls:
                while caught:
                    send(number := caught.pop(0))
                    if number in (signal.SIGINT, signal.SIGTERM):
                        stop_signal = stop_signal or number
                if stop_at is not None and time.monotonic() >= stop_at:
                    send(signal.SIGTERM)
                    stop_at = None
                for poll in ray.wait(list(polls), timeout=node.POLL_SECONDS)[0]:
                    rank = polls.pop(poll)
                    try:
                        news = ray.get(poll)
                    except RayActorError:
                        notice(f"Ray has lost node {rank}")
                        is_lost, stop_at = True, time.monotonic()
                        continue
                    for stream, text in ((sys.stdout, news.output), (sys.stderr, news.errors)):
                        stream.buffer.write(text)
                        stream.flush()
                    if news.status is None:
                        polls[actors[rank].poll.remote()] = rank
                    elif news.status != 0 and status == 0:
                        status, stop_at = news.status, time.monotonic() + VERDICT_SECONDS
        if stop_signal:
            return 128 + stop_signal
        return None if is_lost else status
