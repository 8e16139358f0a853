"""Starts the Python stack's trainers on a workload."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from workload import RANKS, Run, Workload, read_metrics, require_success

# PyTorch's CPU tensors come from malloc, which hands large blocks back to the kernel so that every
# step faults them in again. These keep them, on huge pages, at some cost in memory.
KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.hugetlb=1:"
    f"glibc.malloc.trim_threshold={1 << 40}"
}
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")


@contextlib.contextmanager
def start_peer(
    peer: str,
    workload: Workload,
    output: Path,
    settings: dict[str, Any],
    tuned: bool = False,
    launcher: Sequence[str] = TORCHRUN,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs peer_PEER.py, for as long as the block lasts."""
    script = Path(__file__).with_name(f"peer_{peer}.py")
    arguments = [script, workload.model, workload.data, output, json.dumps(settings)]
    environment = {
        **os.environ,
        **(KEEP_MEMORY if tuned else {}),
        "OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // RANKS, 1)),
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [*launcher, f"--nproc-per-node={RANKS}", *map(str, arguments)]
    with output.with_suffix(".log").open("ab") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        # Killed outright, torchrun would leave its workers running.
        process.terminate()
        process.wait()


def run_peer(
    peer: str,
    workload: Workload,
    settings: dict[str, Any],
    tuned: bool = False,
    launcher: Sequence[str] = TORCHRUN,
) -> Run:
    output = Path(tempfile.mkdtemp(dir=workload.folder))
    with start_peer(peer, workload, output, settings, tuned, launcher) as process:
        require_success(process, output)
    metrics = read_metrics(output)
    return Run(metrics, metrics[-1]["peak_memory_bytes"])
