"""The launcher beside torchrun, in one run: start-up, memory, restart, and a large rendezvous.

Run it with a Python that has PyTorch. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

Command = list[str]

XLAUNCH = [str(Path(__file__).resolve().parents[2] / "build/bin/xlaunch")]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
TWO_WORKERS = ["--standalone", "--nproc-per-node=2", "--no-python"]
# Both launchers turn $$ in an argument into $.
REPORT_AND_SLEEP = ["sh", "-c", "echo $$$$; exec sleep 600"]


@contextlib.contextmanager
def running(command: Command) -> Iterator[tuple[int, Callable[[], list[int]]]]:
    """Yields the launcher's pid, and a function that waits for two new workers' pids."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as launcher:
        output = launcher.stdout
        assert output is not None
        try:
            yield launcher.pid, lambda: [int(output.readline().split()[-1]) for _ in range(2)]
        finally:
            launcher.terminate()


def start_seconds(launcher: Command) -> float:
    start = time.perf_counter()
    subprocess.run([*launcher, *TWO_WORKERS, "true"], check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def peak_bytes(pid: int, workers: list[int]) -> int:
    """Of the process and its descendants other than the workers; shared pages count in each."""
    if pid in workers:
        return 0
    own = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    return own + sum(peak_bytes(int(child), workers) for child in " ".join(lists).split())


def memory_bytes(launcher: Command) -> float:
    with running([*launcher, *TWO_WORKERS, *REPORT_AND_SLEEP]) as (pid, next_workers):
        return peak_bytes(pid, next_workers())


def respawn_seconds(launcher: Command, delay: float) -> float:
    """From killing one worker until both successors run."""
    command = [*launcher, "--max-restarts=1", *TWO_WORKERS, *REPORT_AND_SLEEP]
    with running(command) as (_, next_workers):
        victim = next_workers()[0]
        time.sleep(delay)
        start = time.perf_counter()
        os.kill(victim, signal.SIGKILL)
        next_workers()
        return time.perf_counter() - start


def rendezvous_seconds(nodes: int) -> float:
    """From starting the first launcher until every node's worker has printed its rank."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
    command = [*XLAUNCH, *flags, "--rdzv-conf=join_timeout=60", "--quiet", "printenv", "RANK"]
    reading, writing = os.pipe()
    start = time.perf_counter()
    launchers = [
        subprocess.Popen(command, stdout=writing, stderr=subprocess.DEVNULL) for _ in range(nodes)
    ]
    os.close(writing)
    with open(reading) as output:
        ranks = {int(output.readline().split()[-1]) for _ in range(nodes)}
        seconds = time.perf_counter() - start
    if ranks != set(range(nodes)) or any(launcher.wait() for launcher in launchers):
        raise RuntimeError("the launchers did not agree on their ranks")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="runs of torchrun for each figure")
    parser.add_argument("--nodes", type=int, default=200, help="launchers in the rendezvous")
    options, _ = parser.parse_known_args()
    rounds: int = options.rounds

    def median(measure: Callable[[int], float], count: int) -> float:
        return statistics.median(measure(index) for index in range(count))

    # On a machine with as many CPUs as workers, only this flag makes xlaunch load hwloc.
    with_hwloc = [*XLAUNCH, "--numa-binding=exclusive"]
    for launcher in (with_hwloc, TORCHRUN):
        start_seconds(launcher)  # Fills the page cache.
    starts = [
        1000 * median(lambda _: start_seconds(XLAUNCH), 10 * rounds),
        1000 * median(lambda _: start_seconds(with_hwloc), 10 * rounds),
        1000 * median(lambda _: start_seconds(TORCHRUN), rounds),
    ]
    memories = [memory_bytes(launcher) / 2**20 for launcher in (XLAUNCH, with_hwloc, TORCHRUN)]
    # torchrun looks at its workers every 0.1 s, so the deaths are spread over that period.
    respawns = [
        1000 * median(lambda index: respawn_seconds(XLAUNCH, 0.1 + 0.1 * index / rounds), rounds),
        1000 * median(lambda index: respawn_seconds(TORCHRUN, 0.1 + 0.1 * index / rounds), rounds),
    ]
    rows = [
        ("start and reap two workers, ms", starts[0], starts[2], 100),
        ("  the same, loading hwloc", starts[1], starts[2], 100),
        ("peak resident memory, MiB", memories[0], memories[2], 15),
        ("  the same, loading hwloc", memories[1], memories[2], 15),
        ("death to respawn, ms", respawns[0], respawns[1], 10),
    ]
    print(f"Launcher, on {len(os.sched_getaffinity(0))} {platform.machine()} CPUs")
    print(f"{'':<34}{'xlaunch':>9}{'torchrun':>10}{'ratio':>8}{'target':>8}")
    for label, ours, theirs, target in rows:
        print(f"{label:<34}{ours:>9.1f}{theirs:>10.1f}{theirs / ours:>7.0f}x{target:>7}x")
    seconds = median(lambda _: rendezvous_seconds(options.nodes), rounds)
    print(f"rendezvous of {options.nodes} launchers: {seconds:.2f} s (target: 3 s for 200)")

    is_met = all(theirs / ours >= target for _, ours, theirs, target in rows)
    return 0 if is_met and (seconds < 3 or options.nodes > 200) else 1


if __name__ == "__main__":
    sys.exit(main())
