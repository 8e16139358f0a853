"""The actor that holds one node's launcher."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import socket
import subprocess
from dataclasses import dataclass

import ray

from . import package

PR_SET_PDEATHSIG = 1
POLL_SECONDS = 0.25
BLOCK_BYTES = 1 << 20


@dataclass
class News:
    # Whole lines of standard output and of standard error.
    output: bytes
    errors: bytes
    # Once the launcher has ended and all that it wrote has been told.
    status: int | None


class Node:
    """Its output goes through `poll`, because Ray's own relay folds lines and drops the last."""

    def __init__(self) -> None:
        self.launcher: subprocess.Popen[bytes] | None = None
        self.unfinished: dict[int, bytes] = {}
        self.streams: list[int] = []

    def prepare(self, folder: str) -> tuple[str, int, str | None]:
        """Returns this node's address, a free port, and what is wrong here if anything is."""
        with socket.socket() as probe:
            probe.bind(("", 0))
            port = probe.getsockname()[1]
        self.program, self.variables = package.locate(folder)
        problem = None if os.access(self.program, os.X_OK) else f"has no {self.program}"
        return ray.util.get_node_ip_address(), port, problem

    def start(self, arguments: list[str], variables: dict[str, str], folder: str | None) -> None:
        environment = dict(os.environ) | variables | self.variables
        # Ray sets it to all of the actor's CPUs, which the launcher divides among its workers.
        if environment.get("OMP_NUM_THREADS") == variables["XLAUNCH_CPUS"]:
            del environment["OMP_NUM_THREADS"]
        if not ray.get_gpu_ids():
            environment["CUDA_VISIBLE_DEVICES"] = ""
        if folder is not None and not os.path.isdir(folder):
            environment["XLAUNCH_MISSING_FOLDER"], folder = folder, None
        libc = ctypes.CDLL(None)
        pipes = [os.pipe(), os.pipe()]
        self.launcher = subprocess.Popen(
            [self.program, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=pipes[0][1],
            stderr=pipes[1][1],
            # Once the actor has gone, Ray gives its GPUs to others.
            preexec_fn=lambda: libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        for read, write in pipes:
            os.close(write)
            self.streams.append(read)
            self.unfinished[read] = b""

    def poll(self) -> News:
        assert self.launcher is not None
        ready = select.select(list(self.unfinished), [], [], POLL_SECONDS)[0]
        output, errors = (self.read(stream) if stream in ready else b"" for stream in self.streams)
        if self.unfinished:
            return News(output, errors, None)
        code = self.launcher.wait()
        return News(output, errors, code if code >= 0 else 128 - code)

    def read(self, stream: int) -> bytes:
        block = os.read(stream, BLOCK_BYTES)
        text = self.unfinished.pop(stream) + block
        if not block:
            return text
        end = len(text) if len(text) > BLOCK_BYTES else text.rfind(b"\n") + 1
        self.unfinished[stream] = text[end:]
        return text[:end]

    def send(self, number: int) -> None:
        if self.launcher is not None:
            self.launcher.send_signal(number)
