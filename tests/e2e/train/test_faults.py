"""Signals, killed workers, and jobs that lose or gain a node."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from support.product import ROOT, require
from support.training import (
    Job,
    Run,
    assert_identical,
    assert_same_curve,
    descendants,
    make_rows,
    wait_for,
    worker_pids,
)

# More than any test lets a job make: it runs until it is stopped.
ENDLESS = {"max_steps": 1_000_000, "lr_scheduler_type": "constant", "learning_rate": 1e-4}


def reach(run, step):
    wait_for(lambda: len(run.metrics) >= step)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_saves_the_last_finished_update(tmp_path, stop):
    job = Job(tmp_path, per_device_train_batch_size=1, **ENDLESS)
    with job.start(2) as (launcher, run):
        reach(run, 3)
        launcher.send_signal(stop)
    step = run.metrics[-1]["step"]
    assert (run.status, run.checkpoints) == (128 + stop, [step])
    assert run.summary["status"] == "interrupted"

    job.run(2, output_dir=run.folder, resume_from_checkpoint="auto", max_steps=step + 3)
    assert_identical(run, job.run(2, max_steps=step + 3))


def test_a_stop_signal_does_not_wait_for_a_long_update(tmp_path):
    # The first update is two short rows; the second would take thousands of micro-batches.
    job = Job(tmp_path, make_rows(20000), per_device_train_batch_size=1, save_steps=1, **ENDLESS)
    first = job.run(2, global_batch_size=2, max_steps=1)
    again = {"output_dir": first.folder, "resume_from_checkpoint": "auto"}
    with job.start(2, global_batch_size=20000, **again) as (launcher, run):
        wait_for(lambda: not (run.folder / "summary.json").exists())
        # One rank alone is told; the others must agree to stop.
        rank_1 = worker_pids(launcher)[1]
        wait_for(lambda: catches(rank_1, signal.SIGTERM))
        os.kill(rank_1, signal.SIGTERM)
    assert (run.status, run.checkpoints, run.column("step")) == (143, [1], [1])


def catches(pid, number):
    with open(f"/proc/{pid}/status") as status:
        mask = next(line.split()[1] for line in status if line.startswith("SigCgt"))
    return int(mask, 16) >> (number - 1) & 1


def test_sigusr1_saves_and_goes_on(tmp_path):
    with Job(tmp_path, **ENDLESS).start(2) as (launcher, run):
        reach(run, 2)
        launcher.send_signal(signal.SIGUSR1)
        saved = wait_for(lambda: run.checkpoints)[0]
        reach(run, saved + 20)
        launcher.kill()
    assert f"checkpoint-{saved} on request" in run.stderr


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_restart_resumes_by_itself(tmp_path, fault):
    job = Job(tmp_path, save_steps=10, save_total_limit=2, max_steps=300)
    with job.start(2) as (launcher, run):
        wait_for(lambda: run.checkpoints)
        os.kill(worker_pids(launcher)[1], fault)
    assert run.status == 0
    assert "rank 1" in run.stderr
    assert run.summary["resumed_from_step"] >= 10
    assert_identical(run, job.run(2))


def test_a_restart_does_not_jump_to_an_earlier_runs_later_checkpoint(tmp_path):
    job = Job(tmp_path, save_steps=200, max_steps=400)
    old = job.run(1)
    changed = {"learning_rate": 1e-3, "resume_from_checkpoint": old.folder / "checkpoint-200"}
    expected = job.run(1, **changed)
    with job.start(1, output_dir=old.folder, **changed) as (launcher, run):
        wait_for(lambda: 200 < len(run.metrics) < 400)
        os.kill(worker_pids(launcher)[0], signal.SIGKILL)
    assert run.summary["resumed_from_step"] == 200
    assert run.column("loss")[200:] == expected.column("loss")


def test_two_jobs_cannot_share_a_folder(tmp_path):
    job = Job(tmp_path, **ENDLESS)
    with job.start(1) as (launcher, run):
        reach(run, 1)
        assert "is in use by another job" in job.refusal(
            output_dir=run.folder, overwrite_output_dir=True
        )
        reach(run, len(run.metrics) + 2)
        launcher.kill()
    assert run.column("step") == list(range(1, len(run.metrics) + 1))


def test_an_elastic_job_keeps_its_global_batch_as_nodes_come_and_go(tmp_path):
    job = Job(
        tmp_path,
        global_batch_size=None,
        per_device_train_batch_size=3,
        save_steps=25,
        save_total_limit=2,
        **ENDLESS,
    )
    meeting = [
        "--nnodes",
        "1:2",
        "--nproc_per_node",
        "1",
        "--rdzv_backend",
        "c10d",
        "--rdzv_id",
        "elastic",
        "--rdzv_endpoint",
        f"127.0.0.1:{free_port()}",
        "--rdzv_conf",
        "last_call_timeout=0.1",
    ]
    node = {"ranks": None, "launch": meeting, "output_dir": tmp_path / "run"}

    def train_on(world_size):
        wait_for(lambda: f'"world_size": {world_size}' in (run.folder / "run.json").read_text())
        reach(run, len(run.metrics) + 60)

    with job.start(**node) as (first, run):
        reach(run, 30)
        with job.start(**node) as (second, _):
            train_on(2)
            second.kill()
        train_on(1)
        first.terminate()
    assert run.summary["global_batch_size"] == 3
    assert_same_curve(run, job.run(1, max_steps=len(run.metrics), save_strategy="no"))


def test_a_node_without_the_shared_folder_is_told_at_the_start(tmp_path):
    require(os.geteuid() == 0, "needs root to give one node a disk of its own")
    job = Job(tmp_path, output_dir=tmp_path / "disk/run")
    (tmp_path / "disk").mkdir()
    meeting = [
        "--num_machines",
        "2",
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        str(free_port()),
    ]
    own_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs tmpfs "$0" && exec "$@"',
        tmp_path / "disk",
    ]
    node = {"ranks": 2, "output_dir": tmp_path / "disk/run"}
    with job.start(launch=[*meeting, "--machine_rank", "0"], **node) as (_, run):
        job.run(launch=[*meeting, "--machine_rank", "1"], prefix=own_disk, status=2, **node)
    assert run.status == 2
    assert "choose an --output_dir on storage that all nodes share" in run.stderr
    assert Run(tmp_path / "disk/run").metrics == []


def test_a_one_node_job_listens_on_loopback_only(tmp_path):
    with Job(tmp_path, **ENDLESS).start(2) as (launcher, run):
        reach(run, 1)
        sockets = set()
        for pid in launcher.pid, *descendants(launcher.pid):
            sockets |= {
                os.readlink(entry)
                for entry in os.scandir(f"/proc/{pid}/fd")
                if os.path.exists(entry)
            }
        listening = []
        for table in "/proc/net/tcp", "/proc/net/tcp6":
            with open(table) as lines:
                rows = [line.split() for line in lines]
            listening += [
                row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets
            ]
        launcher.kill()
    assert {address.split(":")[0] for address in listening} == {"0100007F"}


def test_a_short_soak_ends_bit_identical():
    command = [sys.executable, ROOT / "scripts/benchmarks/soak.py", "--kills", "8", "--seed", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "8 kills" in result.stdout
