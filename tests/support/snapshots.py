"""Jobs that run until they are stopped, and their launchers' snapshots."""

import json
import os
import signal

from benchmarks.processes import descendants
from benchmarks.slots import memory_slots, step_in
from support.launching import wait_until
from support.training import worker_pids

# More than any test lets a job make.
ENDLESS = {"max_steps": 1_000_000, "lr_scheduler_type": "constant", "learning_rate": 1e-4}


def starts(run):
    path = run.folder / "history/samples.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if line["kind"] == "start"]


def slots_of(launcher):
    return wait_until(
        lambda: [s for pid in descendants(launcher.pid)[:1] for s in memory_slots(pid)]
    )


def await_snapshot(*launchers, after=0):
    """Returns a step that every rank has a snapshot of, or one of a later step."""
    slots = [slot for launcher in launchers for slot in slots_of(launcher)]

    def find_step():
        steps = list(map(step_in, slots))
        step = min(map(max, steps[::2], steps[1::2]))
        return step if step > after else 0

    return wait_until(find_step)


def await_start(run, number):
    """Returns the history's line for that start of training, once it has made two updates."""
    start = wait_until(lambda: starts(run)[number:])[0]
    lines = len(run.metrics)
    wait_until(lambda: len(run.metrics) >= lines + 2)
    return start


def kill_worker(launcher, rank, number=signal.SIGKILL):
    os.kill(worker_pids(launcher)[rank], number)


def finish_beside_unbroken(job, run, ranks, **settings):
    """Resumes a stopped run for a few updates, and returns a run that made them all at once."""
    settings["max_steps"] = len(run.metrics) + 2
    job.run(ranks, output_dir=run.folder, resume_from_checkpoint="auto", **settings)
    return job.run(ranks, snapshots="no", **settings)
