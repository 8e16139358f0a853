"""Snapshots within a control group's limit."""

import subprocess
import sys

import pytest
from support.snapshots import ENDLESS, await_snapshot, await_start, slots_of
from support.training import Job, make_model, worker_pids

MEBIBYTE = 1 << 20


def make_job(folder):
    """Its state takes 124 MiB."""
    return Job(folder, model=make_model(folder / "model", vocab_size=300_000), **ENDLESS)


def test_a_limit_that_holds_only_the_training_moves_snapshots_out_of_memory(group, tmp_path):
    job = make_job(tmp_path)
    lean = {"max_steps": 8, "micro_batch_tokens": 40, "remake_activations": True}
    free = job.run(1, **lean)
    assert free.summary["snapshots"]["place"] == "memory"
    group.limit(free.summary["planned_memory_bytes"] // MEBIBYTE + 200)
    held = job.run(1, prefix=[group.enter], **lean)
    assert "snapshots need 2" in held.stderr and "the host's memory has" in held.stderr
    assert held.summary["snapshots"]["place"] != "memory"
    assert held.column("loss") == free.column("loss")


def test_a_job_too_short_to_make_up_for_their_room_takes_no_snapshots(tmp_path):
    job = make_job(tmp_path)
    run = job.run(1, max_steps=4)
    # 248 MiB of room need a job of ten seconds, and the first update may set the pace for all four.
    if run.summary["train_seconds"] > 2.4:
        pytest.skip("the machine is too busy for this job to be short")
    assert run.summary["snapshots"] | {"count": 0, "bytes": 0} == run.summary["snapshots"]
    with job.start(1) as (launcher, _):
        assert await_snapshot(launcher) > 0
        launcher.kill()


def test_shared_memory_counts_against_the_limit(group, tmp_path):
    job = make_job(tmp_path)
    group.limit(1500)
    hold = "import mmap; (m := mmap.mmap(-1, 800 << 20))[::4096] = b'x' * 204800; print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([group.enter, sys.executable, "-uc", hold], **pipes) as stranger:
        assert stranger.stdout.readline() == b"\n"
        run = job.run(1, prefix=[group.enter], max_steps=2, micro_batch_tokens=40)
        stranger.communicate(b"\n")
    assert run.summary["snapshots"]["place"] != "memory"


def test_after_the_kernel_has_killed_a_worker_snapshots_leave_the_memory(group, tmp_path):
    job = make_job(tmp_path)
    group.limit(3000)
    flags = ["--warm_restarts", "false"]
    with job.start(1, launch=flags, prefix=[group.enter], micro_batch_tokens=40) as (launcher, run):
        kept = await_snapshot(launcher)
        hog = "b'x' * (4000 << 20)"
        # The kernel takes the worker first.
        with open(f"/proc/{worker_pids(launcher)[0]}/oom_score_adj", "w") as score:
            score.write("1000")
        subprocess.run([group.enter, sys.executable, "-c", hog])
        assert await_start(run, 1)["step"] >= kept
        assert [slot.stat().st_size for slot in slots_of(launcher)] == [0, 0]
        launcher.terminate()
    assert "a worker has run out of the host's memory, so " in run.stderr
