"""Faults on one node, with no checkpoint on disk to go back to."""

import ctypes
import fcntl
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from benchmarks.processes import descendants
from benchmarks.slots import step_in
from safetensors.torch import save_file
from support.launching import is_alive, wait_until
from support.product import ROOT, require
from support.snapshots import (
    ENDLESS,
    await_snapshot,
    await_start,
    finish_beside_unbroken,
    kill_worker,
    slots_of,
    starts,
)
from support.training import (
    Job,
    Run,
    assert_identical,
    export,
    make_model,
    worker_pids,
    write_rows,
)

NO_RESTARTS = ["--max_restarts", "0"]


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "ddp", "mixed_precision": "fp16"},
        {"strategy": "zero3", "optim": "adamw_8bit"},
        {"tp_size": 2, "adam_moment_dtype": "bf16"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_killed_worker_costs_only_the_updates_since_the_last_snapshot(tmp_path, settings):
    job = Job(tmp_path, **ENDLESS, **settings)
    with job.start(2) as (launcher, run):
        kept = await_snapshot(launcher, after=5)
        kill_worker(launcher, 1)
        restart = await_start(run, 1)
        assert run.checkpoints == []
        launcher.terminate()
    summary = run.summary
    assert summary["resumed_from_step"] == restart["step"] >= kept
    assert f"after step {restart['step']} from a snapshot" in run.stderr

    (fault,) = summary["faults"]
    assert fault["cause"].startswith("rank 1 on ") and "died of SIGKILL" in fault["cause"]
    assert (fault["resumed_from_step"], fault["source"]) == (restart["step"], "snapshot")
    assert fault["time"] - fault["lost_seconds"] == pytest.approx(restart["state_time"], abs=0.01)
    assert fault["time"] + fault["idle_seconds"] == pytest.approx(restart["time"], abs=0.01)
    cost = fault["lost_seconds"] + fault["idle_seconds"]
    assert summary["useful_share"] == pytest.approx(1 - cost / summary["wall_seconds"])
    assert_identical(run, finish_beside_unbroken(job, run, 2))


def test_an_adapter_s_snapshots_hold_nothing_frozen_and_export_once_saved(tmp_path):
    model = make_model(tmp_path / "model", vocab_size=20_000)
    job = Job(tmp_path, model=model, use_peft=True, lora_r=2, **ENDLESS)
    with job.start(2, launch=["--max_restarts", "1"]) as (launcher, run):
        await_snapshot(launcher)
        held = sum(slot.stat().st_size for slot in slots_of(launcher))
        kill_worker(launcher, 0)
        await_snapshot(launcher, after=await_start(run, 1)["step"])
        kill_worker(launcher, 1)
    assert held < (model / "model.safetensors").stat().st_size / 10
    assert run.status == 137

    export(run.folder, tmp_path / "exported")
    unbroken = job.run(2, max_steps=run.checkpoints[0])
    torch.testing.assert_close(Run(tmp_path / "exported").adapter, unbroken.adapter, rtol=0, atol=0)


def use_up_restarts(launcher):
    kill_worker(launcher, 0)


def freeze_a_rank(launcher):
    kill_worker(launcher, 1, signal.SIGSTOP)


def stop_while_a_rank_cannot_act(launcher):
    # A tracer's stop outlasts the SIGCONT that the launcher sends with its signals.
    seize, interrupt, pid = 0x4206, 0x4207, worker_pids(launcher)[1]
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, pid, 0, 0) != 0 or ptrace(interrupt, pid, 0, 0) != 0:
        launcher.kill()
        pytest.skip("needs the right to trace a descendant")
    launcher.terminate()
    while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
        pass


@pytest.mark.parametrize(
    ("fault", "flags", "status"),
    [
        (use_up_restarts, [], 137),
        (freeze_a_rank, ["--hang_timeout", "3"], 137),
        (stop_while_a_rank_cannot_act, ["--shutdown_timeout", "300"], 143),
    ],
)
def test_a_job_that_ends_badly_leaves_its_snapshot_as_a_checkpoint(tmp_path, fault, flags, status):
    job = Job(tmp_path, **ENDLESS)
    with job.start(2, launch=[*NO_RESTARTS, *flags]) as (launcher, run):
        kept = await_snapshot(launcher, after=3)
        fault(launcher)
    (step,) = run.checkpoints
    assert run.status == status and step >= kept
    assert run.stderr.splitlines()[-1].startswith(f"xlaunch: saved {run.folder}/checkpoint-{step};")
    assert [path.name for path in run.folder.glob(".*")] == [".lock"]
    assert_identical(run, finish_beside_unbroken(job, run, 2))


def test_a_snapshot_is_saved_aside_if_the_folder_stays_locked(tmp_path):
    job = Job(tmp_path, **ENDLESS)
    with job.start(2, launch=NO_RESTARTS) as (launcher, run):
        await_snapshot(launcher, after=3)
        (run.folder / ".lock").unlink()
        with (run.folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            kill_worker(launcher, 1)
            launcher.wait()
    (aside,) = run.folder.glob("*checkpoint*")
    assert aside.name.endswith("-rescued") and f"--resume_from_checkpoint {aside} " in run.stderr
    steps = len(run.metrics) + 2
    job.run(2, output_dir=run.folder, resume_from_checkpoint=aside, max_steps=steps)
    assert_identical(run, job.run(2, max_steps=steps))


def test_a_state_that_is_not_finite_is_never_kept(tmp_path):
    # No row has this token, so the loss stays finite.
    model = make_model(tmp_path / "model", vocab_size=132, tie_word_embeddings=False)
    weights = Run(model).weights
    weights["model.embed_tokens.weight"][131, 7] = torch.inf
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    job = Job(tmp_path, model=model, **ENDLESS)
    with job.start(2, launch=["--max_restarts", "1"]) as (launcher, run):
        log = tmp_path / "stderr1"
        wait_until(lambda: "gets no snapshot" in log.read_text())
        kill_worker(launcher, 0)
        wait_until(lambda: "gets no snapshot" in log.read_text().partition("restart 1")[2])
        kill_worker(launcher, 0)
    assert [start["step"] for start in starts(run)] == [0, 0]
    assert (run.status, run.checkpoints) == (137, [])


def test_a_restart_skips_no_checkpoint_and_keeps_the_best(tmp_path):
    held_out = write_rows(tmp_path / "held_out.jsonl", [{"input_ids": [9, 9, 9, 9]}])
    best = {"eval_data_path": held_out, "eval_steps": 25, "load_best_model_at_end": True}
    job = Job(tmp_path, save_steps=25, **best, **ENDLESS | {"learning_rate": 1e-2})
    with job.start(2) as (launcher, run):
        await_snapshot(launcher, after=30)
        wait_until(lambda: any(run.folder.glob(".checkpoint-[0-9]*.partial")), interval=0.0005)
        kill_worker(launcher, 0)
        await_snapshot(launcher, after=await_start(run, 1)["step"] + 25)
        launcher.terminate()
    assert set(range(25, run.summary["step"], 25)) <= set(run.checkpoints)
    assert_identical(run, finish_beside_unbroken(job, run, 2))


def test_a_restart_does_not_take_its_best_step_from_the_run_that_it_replaces(tmp_path):
    held_out = write_rows(tmp_path / "held_out.jsonl", [{"input_ids": [9, 9, 9, 9]}])
    best = {"eval_data_path": held_out, "eval_steps": 2, "load_best_model_at_end": True}
    job = Job(tmp_path, save_steps=2, **best, **ENDLESS)
    source, replaced = job.run(2, max_steps=2), job.run(2, max_steps=2, learning_rate=0.1)
    rarely = {"eval_steps": 10**6, "save_steps": 10**6, "overwrite_output_dir": True}
    begun = source.folder / "checkpoint-2"
    with job.start(
        2, output_dir=replaced.folder, resume_from_checkpoint=begun, **rarely
    ) as started:
        launcher, run = started
        await_snapshot(launcher, after=3)
        kill_worker(launcher, 0)
        assert await_start(run, 1)["source"] == "snapshot"
        launcher.terminate()
    manifest = (run.folder / "checkpoint-2/manifest.json").read_bytes()
    assert manifest == (begun / "manifest.json").read_bytes()


def test_snapshots_can_lie_on_the_local_disk(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    job = Job(tmp_path, snapshots="disk", **ENDLESS)
    job.environment["TMPDIR"] = str(scratch)

    def find_files():
        links = [
            link
            for pid in descendants(launcher.pid)[:1]
            for link in Path(f"/proc/{pid}/fd").iterdir()
        ]
        return [link for link in links if link.exists() and link.readlink().parent == scratch]

    with job.start(2) as (launcher, run):
        wait_until(lambda: starts(run))
        if "no local disk" in (tmp_path / "stderr1").read_text():
            launcher.kill()
            pytest.skip("needs the tests' temporary folder to be on a local disk")
        files = find_files()
        wait_until(lambda: all(map(step_in, files)))
        assert [slot.stat().st_size for slot in slots_of(launcher)] == [0] * 4
        assert not any(scratch.iterdir())
        kill_worker(launcher, 1)
        assert await_start(run, 1)["source"] == "snapshot"
        launcher.terminate()
    assert run.summary["snapshots"]["place"] == "disk"
    assert_identical(run, finish_beside_unbroken(job, run, 2))


def test_without_room_for_snapshots_interim_checkpoints_come_and_go(tmp_path):
    job = Job(tmp_path, snapshots="disk", **ENDLESS)
    job.environment["TMPDIR"] = "/dev/shm"
    with job.start(1) as (launcher, run):
        first = wait_until(lambda: run.checkpoints)[0]
        wait_until(lambda: first not in run.checkpoints)
        kill_worker(launcher, 0)
        assert await_start(run, 1)["step"] > first
        launcher.kill()
    assert "no local disk with room for snapshots, so an interim checkpoint is saved" in run.stderr
    assert_identical(run, finish_beside_unbroken(job, run, 1))
    assert run.checkpoints == []


def test_an_interim_checkpoint_that_fails_does_not_end_the_job(tmp_path):
    require(os.geteuid() == 0, "needs root to mount a small file system")
    disk = tmp_path / "disk"
    disk.mkdir()
    # As under a quota, writing fails although there is free space.
    script = """mount -t tmpfs -o nr_inodes=100 tmpfs "$0" || exit
        "$@" 2> "$0.log" &
        while kill -0 $! && [ ! -s "$0/metrics.jsonl" ]; do sleep 0.01; done
        for i in $(seq 100); do touch "$0/filler$i"; done 2> /dev/null
        while kill -0 $! && ! grep -q "from now on" "$0.log"; do sleep 0.01; done
        rm "$0"/filler*; kill $!; wait $!; status=$?
        cat "$0.log" >&2; exit $status"""
    prefix = ["unshare", "--mount", "sh", "-c", script, disk]
    job = Job(tmp_path, snapshots="checkpoints", **ENDLESS)
    output = job.run(2, status=143, output_dir=disk, prefix=prefix).stderr
    assert "an interim checkpoint was not saved: " in output
    assert "so from now on a fault costs all since the last checkpoint" in output


def test_snapshots_are_private_and_go_with_a_killed_launcher(tmp_path):
    with Job(tmp_path, **ENDLESS).start(2) as (launcher, run):
        await_snapshot(launcher)
        for slot in slots_of(launcher):
            assert (stat.S_IMODE(slot.stat().st_mode), slot.stat().st_nlink) == (0o600, 0)
        holders = descendants(launcher.pid)
        launcher.kill()
    wait_until(lambda: not any(map(is_alive, holders)))
    assert run.checkpoints == []


def test_a_spare_takes_a_worker_s_place_and_may_die_itself(tmp_path):
    def find_spares():
        pids = descendants(launcher.pid)
        return {pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == "xl-spare\n"}

    with Job(tmp_path, **ENDLESS).start(2) as (launcher, run):
        wait_until(lambda: starts(run) and len(find_spares()) == 2)
        doomed, spare = find_spares()
        os.kill(doomed, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{doomed}").exists())
        kill_worker(launcher, 0)
        await_start(run, 1)
        assert spare in worker_pids(launcher).values()
        launcher.terminate()
    assert len(run.summary["faults"]) == 1


def test_the_plan_counts_snapshots_and_agrees_with_the_run(tmp_path):
    job = Job(tmp_path, model=make_model(tmp_path / "model", vocab_size=30_000), **ENDLESS)
    command, _ = job.command(2)
    command[command.index("train")] = "plan"
    plan = subprocess.run(
        [*command, "--json"], env=job.environment, capture_output=True, check=True
    )
    planned = json.loads(plan.stdout)["snapshots"]
    with job.start(2) as (launcher, run):
        await_snapshot(launcher)
        held = sum(slot.stat().st_blocks * 512 for slot in slots_of(launcher))
        await_start(run, 0)
        launcher.terminate()
    assert planned == {"place": "memory", "node_bytes": pytest.approx(held, rel=0.02)}
    assert run.summary["snapshots"]["bytes"] == pytest.approx(held / 2, rel=0.02)


def test_a_short_soak_ends_bit_identical():
    require(shutil.which("etcd"), "needs etcd")
    command = [sys.executable, ROOT / "scripts/benchmarks/soak.py", "--kills=8", "--node-losses=4"]
    result = subprocess.run([*command, "--seed=1"], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("bit-identical") == 2
