"""Signals, killed workers, and jobs that lose or gain a node."""

import json
import os
import signal
import time

import pytest
from benchmarks.processes import descendants
from support.launching import free_port, wait_until
from support.product import require
from support.snapshots import ENDLESS
from support.training import (
    Job,
    Run,
    assert_identical,
    assert_same_curve,
    make_model,
    make_rows,
    worker_pids,
    write_rows,
)


def reach(run, step):
    wait_until(lambda: len(run.metrics) >= step)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_saves_the_last_finished_update(tmp_path, stop):
    job = Job(tmp_path, micro_batch_tokens=40, **ENDLESS)
    with job.start(2) as (launcher, run):
        reach(run, 3)
        launcher.send_signal(stop)
    step = run.metrics[-1]["step"]
    assert (run.status, run.checkpoints) == (128 + stop, [step])
    assert run.summary["status"] == "interrupted"

    job.run(2, output_dir=run.folder, resume_from_checkpoint="auto", max_steps=step + 3)
    assert_identical(run, job.run(2, max_steps=step + 3))


def test_a_stop_signal_drops_an_update_of_one_long_micro_batch(tmp_path):
    model = make_model(tmp_path / "model", num_hidden_layers=40)
    job = Job(tmp_path, make_rows(2000), model, save_steps=1, **ENDLESS)
    first = job.run(2, global_batch_size=2, max_steps=1)
    again = {"output_dir": first.folder, "resume_from_checkpoint": "auto", "strategy": "zero3"}
    with job.start(2, global_batch_size=2000, per_device_train_batch_size=1000, **again) as (
        launcher,
        run,
    ):
        wait_until(lambda: not (run.folder / "summary.json").exists())
        rank_1 = worker_pids(launcher)[1]
        wait_until(lambda: catches(rank_1, signal.SIGTERM))
        # Growing activations show that the update is under way.
        before = status_of(rank_1, "VmRSS")
        wait_until(lambda: int(status_of(rank_1, "VmRSS")) > int(before) + 100_000)
        # One rank alone is told; the other must agree to stop.
        os.kill(rank_1, signal.SIGTERM)
    assert (run.status, run.checkpoints, run.column("step")) == (143, [1], [1])


def test_a_stop_during_an_evaluation_loses_nothing(tmp_path):
    held_out = write_rows(tmp_path / "held_out.jsonl", make_rows(8000, seed=1))
    job = Job(
        tmp_path, eval_data_path=held_out, eval_steps=2, max_steps=4, load_best_model_at_end=True
    )
    # These rows begin alike, so their evaluation would be over too soon to be interrupted.
    job.settings["share_prefixes"] = False
    with job.start(2) as (launcher, run):
        reach(run, 1)
        # Step 2 takes a thousandth of its evaluation's time.
        rank_0 = worker_pids(launcher)[0]
        before = cpu_ticks(rank_0)
        wait_until(lambda: cpu_ticks(rank_0) > before + 3)
        launcher.terminate()
    assert (run.checkpoints, run.column("step")) == ([2], [1])
    job.run(2, output_dir=run.folder, resume_from_checkpoint="auto")
    assert_identical(run, job.run(2))


def status_of(pid, name):
    with open(f"/proc/{pid}/status") as status:
        return next(line.split()[1] for line in status if line.startswith(name))


def cpu_ticks(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[11])


def catches(pid, number):
    return int(status_of(pid, "SigCgt"), 16) >> (number - 1) & 1


def test_sigusr1_before_training_has_begun_harms_nothing(tmp_path):
    job = Job(tmp_path)
    with job.start(2) as (launcher, run):
        # The first child is the step that prepares the data.
        wait_until(lambda: descendants(launcher.pid))
        while not run.metrics and launcher.poll() is None:
            launcher.send_signal(signal.SIGUSR1)
            time.sleep(0.005)
    assert run.status == 0
    assert "restart" not in run.stderr


def test_a_stop_keeps_the_best_checkpoint(tmp_path):
    held_out = write_rows(tmp_path / "held_out.jsonl", [{"input_ids": [9, 9, 9, 9]}])
    best = {
        "eval_data_path": held_out,
        "eval_steps": 5,
        "save_strategy": "best",
        "save_total_limit": 1,
    }
    with Job(tmp_path, **best, **ENDLESS | {"learning_rate": 1e-2}).start(1) as (launcher, run):
        reach(run, 60)
        launcher.terminate()
    assert run.checkpoints == [run.summary["best_step"], run.summary["step"]]


def test_sigusr1_saves_and_goes_on(tmp_path):
    with Job(tmp_path, **ENDLESS).start(2) as (launcher, run):
        reach(run, 2)
        launcher.send_signal(signal.SIGUSR1)
        saved = wait_until(lambda: run.checkpoints)[0]
        reach(run, saved + 20)
        launcher.kill()
    assert f"checkpoint-{saved} on request" in run.stderr


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_restart_resumes_by_itself(tmp_path, fault):
    job = Job(tmp_path, save_steps=10, save_total_limit=2, max_steps=300)
    with job.start(2) as (launcher, run):
        wait_until(lambda: run.checkpoints)
        os.kill(worker_pids(launcher)[1], fault)
    assert run.status == 0
    assert "rank 1" in run.stderr
    assert run.summary["resumed_from_step"] >= 10
    assert_identical(run, job.run(2))


def test_a_restart_does_not_adopt_the_run_that_it_is_to_replace(tmp_path):
    job = Job(tmp_path, save_steps=3, overwrite_output_dir=True)
    old = job.run(1)
    with job.start(1, output_dir=old.folder) as (launcher, run):
        os.kill(wait_until(lambda: worker_pids(launcher))[0], signal.SIGKILL)
    assert "restart 1" in run.stderr
    assert (run.status, run.summary["resumed_from_step"]) == (0, 0)


def test_a_restart_keeps_the_strategy_that_auto_chose(tmp_path):
    with Job(tmp_path, **ENDLESS).start(2) as (launcher, run):
        reach(run, 1)
        # As if memory had been short at the first start.
        record = run.folder / "run.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"strategy": "zero3"}))
        before = worker_pids(launcher)
        os.kill(before[1], signal.SIGKILL)
        wait_until(lambda: len(set(worker_pids(launcher).values()) - set(before.values())) == 2)
        wait_until(
            lambda: all(catches(pid, signal.SIGTERM) for pid in worker_pids(launcher).values())
        )
        launcher.terminate()
    assert run.summary["strategy"] == "zero3"


def test_two_jobs_cannot_share_a_folder(tmp_path):
    job = Job(tmp_path, **ENDLESS)
    with job.start(1) as (launcher, run):
        reach(run, 1)
        assert "is in use by another job" in job.refusal(
            output_dir=run.folder, overwrite_output_dir=True
        )
        reach(run, len(run.metrics) + 2)
        launcher.kill()
    # Read once, since the worker outlives its launcher for a moment.
    steps = run.column("step")
    assert steps == list(range(1, len(steps) + 1))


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
        wait_until(lambda: f'"world_size": {world_size}' in (run.folder / "run.json").read_text())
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


def test_a_closed_terminal_saves_too(tmp_path):
    # The tests themselves may run under nohup.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with Job(tmp_path, **ENDLESS).start(2) as (launcher, run):
        signal.signal(signal.SIGHUP, inherited)
        reach(run, 1)
        launcher.send_signal(signal.SIGHUP)
    assert (run.status, run.checkpoints) == (129, [run.summary["step"]])
