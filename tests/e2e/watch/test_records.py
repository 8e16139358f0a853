"""What real runs record of their ranks, their time and their restarts."""

import json
import os
import signal
import time

import pytest
from support.launching import free_port, wait_until
from support.training import Job, make_model, make_rows, worker_pids
from support.watching import call, history, rank_rows, top

ENDLESS = {"max_steps": 1_000_000, "lr_scheduler_type": "constant", "learning_rate": 1e-4}


def test_each_rank_accounts_for_its_tokens_time_and_memory(tmp_path):
    job = Job(tmp_path, max_steps=12, strategy="zero3", save_steps=4, offload_optimizer="cpu")
    run = job.run(3, eval_data_path=job.settings["data_path"], eval_steps=5)
    summary, samples = run.summary, history(run.folder, "sample")
    assert sum(sample["updates"] for sample in samples) == 12
    assert sum(sum(sample["ranks"]["tokens"]) for sample in samples) == summary["tokens"]
    seconds = sum(sample["seconds"] for sample in samples)
    for rank, peak in zip(summary["ranks"], summary["peak_memory_bytes_by_rank"]):
        assert 0 < rank["utilization"] <= 1
        assert 0.5 * peak < rank["peak_host_bytes"] <= 1.01 * peak
        assert all(value > 0 for value in rank["seconds"].values()), rank
    assert sum(summary["ranks"][0]["seconds"].values()) == pytest.approx(seconds, abs=0.1)
    losses = run.column("loss")
    for sample in samples:
        own = losses[sample["step"] - sample["updates"] : sample["step"]]
        assert sample["loss"] == pytest.approx(sum(own) / len(own))
    for phase in "forward", "backward", "optimizer", "communication", "waiting for data":
        assert phase in next(line for line in run.stdout.splitlines() if "  time " in line)
    assert top(run.folder).startswith("finished  step 12/12")


def test_one_rank_neither_communicates_nor_waits(tmp_path):
    seconds = Job(tmp_path).run(1).summary["seconds"]
    assert [name for name, value in seconds.items() if value > 0 and name != "saving"] == [
        "forward",
        "backward",
        "optimizer",
        "data",
        "other",
    ]


def test_a_slowed_rank_on_another_node_is_named(tmp_path):
    model = make_model(tmp_path / "model", hidden_size=144, intermediate_size=512)
    job = Job(tmp_path, make_rows(256), model, global_batch_size=128, **ENDLESS)
    job.environment["OMP_NUM_THREADS"] = "1"
    meeting = ["--num_machines", "2", "--main_process_ip", "127.0.0.1"]
    meeting += ["--main_process_port", str(free_port()), "--machine_rank"]
    node = {"ranks": 2, "output_dir": tmp_path / "run"}
    with job.start(launch=[*meeting, "0"], **node) as (first, run):  # noqa: SIM117
        with job.start(launch=[*meeting, "1"], **node) as (second, _):
            wait_until(lambda: history(run.folder, "sample"))
            slowed = worker_pids(second)[1]

            def is_named():
                os.kill(slowed, signal.SIGSTOP)
                time.sleep(0.06)
                os.kill(slowed, signal.SIGCONT)
                return history(run.folder, "slow_rank")

            wait_until(is_named, interval=0.01)
            wait_until(lambda: "slow" in rank_rows(top(run.folder))[1])
            assert top(run.folder).startswith("running")
            first.terminate()
    (line,) = (line for line in run.stderr.splitlines() if "steadily slower" in line)
    assert line.startswith("xlaunch: rank 1 on ")
    fast, slow = (rank["seconds"] for rank in run.summary["ranks"])
    assert fast["waiting"] > slow["waiting"]
    assert fast["communication"] == pytest.approx(slow["communication"])
    assert "2 ranks on 2 nodes" in top(run.folder)


def test_restarts_are_recorded_with_their_causes(tmp_path):
    job = Job(tmp_path, save_steps=5, save_total_limit=1, **ENDLESS)
    with job.start(2, launch=["--max_restarts", "1"]) as (launcher, run):
        wait_until(lambda: run.checkpoints)
        os.kill(worker_pids(launcher)[1], signal.SIGKILL)
        wait_until(lambda: len(history(run.folder, "start")) == 2)
        os.kill(worker_pids(launcher)[0], signal.SIGSEGV)
    notes = list(map(json.loads, (run.folder / "history/launcher.jsonl").read_text().splitlines()))
    assert [(note["attempt"], note["stage"]) for note in notes] == [(0, "restarting"), (1, "ended")]
    view = top(run.folder)
    assert view.startswith("failed")
    assert "rank 0 on" in view.splitlines()[1]
    assert "SIGSEGV" in view.splitlines()[1]
    page = call("report", run.folder, "--output", "-").stdout
    places = [page.rindex(text) for text in ("Started", "SIGKILL", "Restarted after", "SIGSEGV")]
    assert places == sorted(places)


def test_a_killed_job_is_dead_and_only_a_new_run_clears_its_history(tmp_path):
    job = Job(tmp_path, save_steps=5, save_total_limit=1, **ENDLESS)
    with job.start(1) as (launcher, run):
        wait_until(lambda: run.checkpoints)
        launcher.kill()
    wait_until(lambda: top(run.folder).startswith("dead"))

    def files():
        return {path.name: path.read_bytes() for path in (run.folder / "history").iterdir()}

    before = files()
    job.refusal(output_dir=run.folder, launch=["--nnodes", "1:2", *alone()], ranks=None)
    assert files() == before

    with (run.folder / "history/samples.jsonl").open("a") as file:
        file.write('{"kind":"sample","ti')
    steps = run.checkpoints[-1] + 1
    job.run(1, output_dir=run.folder, resume_from_checkpoint="auto", max_steps=steps)
    assert [start["step"] for start in history(run.folder, "start")] == [0, steps - 1]
    assert "No cause was recorded" in call("report", run.folder, "--output", "-").stdout

    (run.folder / "history/notes.txt").write_text("the user's own")
    job.run(1, output_dir=run.folder, overwrite_output_dir=True, max_steps=2)
    assert len(history(run.folder, "start")) == 1
    assert files()["notes.txt"] == b"the user's own"


def alone():
    """An elastic job of one node, whose folder only its workers can judge."""
    meeting = ["--rdzv_backend", "c10d", "--rdzv_endpoint", f"127.0.0.1:{free_port()}"]
    return [*meeting, "--rdzv_conf", "last_call_timeout=0.1", "--nproc_per_node", "1", "--quiet"]


def test_training_outlasts_a_history_that_cannot_be_written(tmp_path):
    job = Job(tmp_path, **ENDLESS)
    with job.start(1) as (launcher, run):
        wait_until(lambda: history(run.folder, "sample"))
        (run.folder / "history").rename(run.folder / "moved")
        wait_until(lambda: "with gaps" in (tmp_path / "stderr1").read_text())
        step = len(run.metrics)
        wait_until(lambda: len(run.metrics) > step + 5)
        launcher.terminate()
    assert run.stderr.count("training goes on with gaps in the run's history") == 1
    assert run.summary["status"] == "interrupted"


def test_a_new_run_removes_only_its_own_trace_and_report(tmp_path):
    job = Job(tmp_path, max_steps=2)
    run = job.run(1, profile=True)
    call("report", run.folder)
    paths = [run.folder / "trace.json", run.folder / "report.html"]
    assert all(path.exists() for path in paths)
    job.run(1, output_dir=run.folder, overwrite_output_dir=True)
    assert not any(path.exists() for path in paths)

    for path in paths:
        path.write_text("the user's own")
    job.run(1, output_dir=run.folder, overwrite_output_dir=True)
    assert [path.read_text() for path in paths] == ["the user's own"] * 2


def test_watching_a_run_does_not_make_it_another_job(tmp_path):
    job = Job(tmp_path, max_steps=4, save_steps=2)
    run = job.run(1)
    watched = {"report_to": "tensorboard", "profile": True, "max_steps": 5}
    resumed = job.run(1, output_dir=run.folder, resume_from_checkpoint="auto", **watched)
    assert "settings changed since the checkpoint: max_steps 4 -> 5\n" in resumed.stderr
