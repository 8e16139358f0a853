"""Kills a job's workers and nodes at random, and compares its end with an unbroken run's."""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from processes import descendants, variables_of
from safetensors.torch import load_file
from slots import is_sealed, memory_slots
from workload import Workload, read_metrics, read_starts, require_success, wait_for, worker_pids

MODEL = {
    "vocab_size": 4001,
    "hidden_size": 96,
    "intermediate_size": 250,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "attention_dropout": 0.1,
}
SETTINGS = {
    "strategy": "zero3",
    "global_batch_size": 7,
    "per_device_train_batch_size": 3,
    "lr_scheduler_type": "constant",
    "max_steps": 10**9,
    "save_steps": 30,
    "save_total_limit": 2,
    "save_dtype": "fp32",
    "resume_from_checkpoint": "auto",
    "max_restarts": 10**6,
}
# Dropout and rounded moments put the random state to the test too.
EXACT = {**SETTINGS, "mixed_precision": "bf16", "adam_moment_dtype": "bf16"}
# Where the world changes, rounding must stay small enough to tell from a fault.
ROUNDED = {**SETTINGS, "mixed_precision": "no", "learning_rate": 1e-5}
TOLERANCE = 1e-3
MOMENTS = {"recovering": 3, "training": 3, "copying a snapshot": 3, "saving": 1}
WORKER_KILLS_PER_LAUNCHER_KILL = 20

Launcher = subprocess.Popen[bytes]


class Soak:
    """One job, whose launchers are started again whenever they are gone, as a scheduler would."""

    def __init__(
        self, workload: Workload, name: str, settings: dict[str, Any], ranks: int, seed: int
    ) -> None:
        self.workload, self.settings, self.ranks = workload, settings, ranks
        self.output = workload.folder / name
        self.generator = random.Random(seed)
        self.launchers = contextlib.ExitStack()
        self.blows: Counter[tuple[str, str]] = Counter()
        self.starts_before_blow = 0
        self.seen_history = 0.0
        # The workers of attempts that have been struck, and all processes that were seen.
        self.struck: set[int] = set()
        self.processes: set[int] = set()
        self.folders: set[Path] = set()

    def start(
        self,
        node: Sequence[str] = (),
        output: Path | None = None,
        settings: dict[str, Any] | None = None,
    ) -> Launcher:
        ranks = 1 if node else self.ranks
        return self.launchers.enter_context(
            self.workload.start(output or self.output, settings or self.settings, ranks, node)
        )

    def wait(
        self, launcher: Launcher, condition: Callable[[], object], every: float = 0.002
    ) -> None:
        wait_for(lambda: launcher.poll() is not None or condition(), seconds=120, every=every)
        if launcher.poll() is not None:
            raise SystemExit(
                f"the job ended:\n{self.output.with_suffix('.log').read_text()[-4000:]}"
            )

    def await_training(self, launcher: Launcher, world_size: int) -> None:
        history = self.output / "history/latest.json"

        def is_training() -> bool:
            changed = history.stat().st_mtime if history.exists() else 0
            if changed == self.seen_history:
                return False
            self.seen_history = changed
            starts = read_starts(self.output)[self.starts_before_blow :]
            return bool(starts) and len(starts[-1]["hosts"]) == world_size

        self.seen_history = -1.0
        self.wait(launcher, is_training, every=0.01)

    def is_saving(self) -> bool:
        return any(self.output.glob(".checkpoint-[0-9]*.partial"))

    def strike(self, launcher: Launcher, victim: str) -> None:
        """Kills the launcher or one of its workers, at a moment of a random kind."""
        (moment,) = self.generator.choices(list(MOMENTS), list(MOMENTS.values()))

        def find_workers() -> list[int]:
            return [pid for pid in worker_pids(launcher) if pid not in self.struck]

        self.wait(launcher, find_workers)
        if moment == "recovering":
            time.sleep(self.generator.uniform(0, 0.4))
        else:
            self.await_training(launcher, self.ranks)
        self.wait(launcher, find_workers)
        workers = find_workers()
        target = self.generator.choice(workers) if victim == "worker" else launcher.pid
        copying = self.await_moment(
            launcher, moment, workers.index(target) if victim == "worker" else 0
        )
        was_saving = self.is_saving() if moment != "copying a snapshot" else False
        try:
            os.kill(target, signal.SIGKILL)
        except ProcessLookupError:
            return
        starts = len(read_starts(self.output))
        # What counts is the state in which the blow has really found the job.
        found = "recovering" if starts == self.starts_before_blow else "training"
        if copying is not None and not is_sealed(copying):
            found = "copying a snapshot"
        self.blows[victim, "saving" if was_saving and found == "training" else found] += 1
        self.starts_before_blow = starts
        self.struck.update(workers)
        if victim != "worker":
            launcher.wait()

    def await_moment(self, launcher: Launcher, moment: str, local_rank: int) -> Path | None:
        """Returns the slot that is being written, if that is the moment."""
        self.note_traces(launcher)
        slots = memory_slots(descendants(launcher.pid)[0])[2 * local_rank :][:2]
        if moment == "training":
            self.wait(launcher, lambda: any(map(is_sealed, slots)))
            time.sleep(self.generator.uniform(0, 0.4))
        if moment == "saving":
            self.wait(launcher, self.is_saving, every=0.001)
        if moment != "copying a snapshot":
            return None
        self.wait(launcher, lambda: all(map(is_sealed, slots)))
        self.wait(launcher, lambda: not all(map(is_sealed, slots)), every=0.0002)
        return slots[is_sealed(slots[0])]

    def note_traces(self, launcher: Launcher) -> None:
        for pid in descendants(launcher.pid):
            self.processes.add(pid)
            if heartbeat := variables_of(pid).get("XLAUNCH_HEARTBEAT_FILE"):
                self.folders.add(Path(heartbeat).parent)

    def is_ours(self, pid: int) -> bool:
        """Snapshots last only as long as a process of the job does."""
        return variables_of(pid).get("XLAUNCH_CACHE_DIR") == str(self.workload.folder / "cache")

    def count(self, victim: str) -> int:
        return sum(count for (who, _), count in self.blows.items() if who == victim)

    def finish(self, launchers: list[Launcher], node: Sequence[str] = ()) -> None:
        """Stops the job, and lets it and an unbroken one make the same number of updates."""
        self.await_training(launchers[0], self.ranks)
        lines = len(read_metrics(self.output))
        self.wait(launchers[0], lambda: len(read_metrics(self.output)) > lines + 2, every=0.05)
        for launcher in launchers:
            self.note_traces(launcher)
            launcher.terminate()
        for launcher in launchers:
            launcher.wait()
        self.launchers.close()
        settings = {**self.settings, "max_steps": len(read_metrics(self.output)) + 2}
        unbroken = {**settings, "save_steps": 10**9, "snapshots": "no"}
        for output, each in (self.output, settings), (self.unbroken(), unbroken):
            # On the same nodes, since ranks of one node add their gradients in another order.
            flags = [*node, f"--rdzv_id={output.name}-to-the-end"] if node else []
            for launcher in [self.start(flags, output, each) for _ in launchers]:
                require_success(launcher, output)

    def unbroken(self) -> Path:
        return self.output.with_name(self.output.name + "-unbroken")

    def report(self, is_exact: bool) -> bool:
        for (victim, moment), count in sorted(self.blows.items()):
            print(f"  {count:4} x {victim} killed while {moment}")
        sources = Counter(start["source"] or "beginning" for start in read_starts(self.output))
        print(
            "  starts by source:", ", ".join(f"{count} {name}" for name, count in sources.items())
        )
        runs = self.output, self.unbroken()
        if is_exact:
            is_right = result_of(runs[0]) == result_of(runs[1])
            outcome = "are bit-identical to" if is_right else "DIFFER from"
        else:
            error = largest_error(*runs, self.workload.model)
            is_right = error < TOLERANCE
            outcome = f"{'are within' if is_right else 'DIFFER by'} {error:.1e} of"
        steps = len(read_metrics(self.output))
        print(f"  after {steps} updates, the weights and metrics {outcome} an unbroken run's")
        left = [
            *(f"process {pid}" for pid in self.processes if self.is_ours(pid)),
            *(str(folder) for folder in self.folders if folder.exists()),
            *(str(path) for path in self.output.glob(".*") if path.name != ".lock"),
        ]
        print(f"  left behind: {', '.join(left) or 'nothing'}")
        return is_right and not left


def result_of(output: Path) -> tuple[bytes, list[dict[str, Any]]]:
    metrics = [{**line, "tokens_per_second": None} for line in read_metrics(output)]
    return (output / "model.safetensors").read_bytes(), metrics


def largest_error(output: Path, reference: Path, model: Path) -> float:
    """Relative: of any loss or gradient norm, and of how far any tensor has moved."""
    errors = [
        abs(line[name] / expected[name] - 1)
        for line, expected in zip(read_metrics(output), read_metrics(reference), strict=True)
        for name in ("step", "loss", "grad_norm")
    ]
    weights, right, first = (
        load_file(each / "model.safetensors") for each in (output, reference, model)
    )
    errors += [
        float((weights[name] - tensor).norm() / (tensor - first[name]).norm())
        for name, tensor in right.items()
    ]
    return float(max(errors))


def kill_workers(workload: Workload, kills: int, seed: int) -> bool:
    print(f"{kills} kills of a worker, and some of the launcher:", flush=True)
    soak = Soak(workload, "workers", EXACT, 2, seed)
    with soak.launchers:
        launcher = soak.start()
        while soak.count("worker") < kills:
            if soak.count("launcher") * WORKER_KILLS_PER_LAUNCHER_KILL + 3 <= soak.count("worker"):
                soak.strike(launcher, "launcher")
                launcher = soak.start()
            soak.strike(launcher, "worker")
        soak.finish([launcher])
    return soak.report(is_exact=True)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def etcd(folder: Path) -> Iterator[str]:
    """With it, a job outlives any of its nodes."""
    client, peer = (f"http://127.0.0.1:{port}" for port in free_ports(2))
    command = ["etcd", f"--data-dir={folder}", f"--initial-cluster=default={peer}"]
    command += [f"--{name}-client-urls={client}" for name in ("listen", "advertise")]
    command += [f"--{name}-peer-urls={peer}" for name in ("listen", "initial-advertise")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            yield client.removeprefix("http://")
        finally:
            server.kill()


def lose_nodes(workload: Workload, losses: int, seed: int, shrinks: bool) -> bool:
    how = "after which the other two go on for a while" if shrinks else "which is replaced"
    print(f"{losses} losses of one node among three, {how}:", flush=True)
    soak = Soak(
        workload, "shrinking" if shrinks else "replaced", ROUNDED if shrinks else EXACT, 3, seed
    )
    with etcd(soak.output.with_suffix(".etcd")) as endpoint, soak.launchers:
        node = [f"--nnodes={'2:3' if shrinks else 3}", "--rdzv_backend=etcd"]
        node += [f"--rdzv_endpoint={endpoint}", "--rdzv_conf=last_call_timeout=600"]
        launchers = [soak.start(node) for _ in range(3)]
        while soak.count("node") < losses:
            lost = launchers.pop(soak.generator.randrange(3))
            soak.strike(lost, "node")
            if shrinks:
                soak.await_training(launchers[0], 2)
                time.sleep(soak.generator.uniform(0, 0.3))
                soak.starts_before_blow = len(read_starts(soak.output))
            launchers.append(soak.start(node))
        soak.finish(launchers, node)
    return soak.report(is_exact=not shrinks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--node-losses", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    shrinking = arguments.node_losses // 2
    replaced = arguments.node_losses - shrinking

    with tempfile.TemporaryDirectory() as name:
        workload = Workload(Path(name), MODEL, [5 + row * 37 % 30 for row in range(100)])
        results = [
            arguments.kills == 0 or kill_workers(workload, arguments.kills, arguments.seed),
            replaced == 0 or lose_nodes(workload, replaced, arguments.seed, shrinks=False),
            shrinking == 0 or lose_nodes(workload, shrinking, arguments.seed + 1, shrinks=True),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
