"""A corpus that is read while training, kept nowhere, and resumed on any number of ranks."""

import json
import os
import signal
import threading
import time

import pytest
from support.mock_hub import REPO, MockHub
from support.training import (
    Job,
    assert_identical,
    assert_same_curve,
    make_rows,
    worker_pids,
    write_rows,
)

STREAM = {"streaming": True, "buffer_size": 7, "max_length": 40, "max_steps": 12}


def shards(count, rows_each):
    rows = make_rows(count * rows_each)
    return {f"train-{i}.jsonl": rows[i * rows_each :][:rows_each] for i in range(count)}


@pytest.fixture
def job(tmp_path):
    (tmp_path / "corpus").mkdir()
    for name, rows in shards(4, 9).items():
        write_rows(tmp_path / "corpus" / name, rows)
    return Job(tmp_path, data_path=tmp_path / "corpus", **STREAM)


def test_an_unshuffled_stream_is_the_files_in_their_order(job):
    settings = {"shuffle": False, "global_batch_size": 4}
    streamed = job.run(2, **settings)
    assert_same_curve(streamed, job.run(streaming=False, buffer_size=None, **settings))
    assert "(streamed)" in streamed.stderr and streamed.metrics[-1]["epoch"] == 1
    assert job.run(global_batch_size=4).column("loss") != pytest.approx(streamed.column("loss"))


@pytest.mark.parametrize("packing", [False, True])
def test_it_resumes_exactly_on_another_number_of_ranks(job, packing):
    second = write_rows(job.folder / "second.jsonl", make_rows(5, seed=1))
    sources = [{"path": str(job.folder / "corpus")}, {"path": str(second), "weight": 0.1}]
    assert (
        "corpus: has no weight"
        in job.run(data_path=None, datasets=json.dumps(sources), status=2).stderr
    )
    sources = json.dumps([sources[0] | {"weight": 1}, sources[1]])
    job.settings |= {"data_path": None, "datasets": sources, "packing": packing}
    job.settings |= {"save_strategy": "steps", "save_steps": 5}
    whole = job.run(2)
    resumed = job.run(3, resume_from_checkpoint=whole.folder / "checkpoint-5")
    assert resumed.column("step")[-7:] == list(range(6, 13))
    assert resumed.column("loss")[-7:] == pytest.approx(whole.column("loss")[5:], rel=1e-4)
    assert resumed.summary["tokens"] == whole.summary["tokens"]


def test_a_killed_reader_goes_on_where_it_was(job):
    job.settings |= {"max_steps": 400}
    with job.start(2, launch=["--max_restarts", "1"]) as (launcher, run):
        while len(run.metrics) < 20:
            time.sleep(0.005)
        os.kill(worker_pids(launcher)[0], signal.SIGKILL)
    assert run.status == 0 and len(run.summary["faults"]) == 1
    assert_identical(run, job.run(2))
    assert not list((job.folder / "cache").rglob("*.draft"))


def test_a_hub_corpus_is_on_the_disk_one_file_at_a_time(tmp_path, job):
    files = shards(8, 9)
    hub = MockHub({name: json.dumps(rows).encode() for name, rows in files.items()}, "dataset")
    job.environment |= {"HF_ENDPOINT": hub.endpoint, "HF_HOME": str(tmp_path / "hf")}
    job.environment |= {"HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
    hub.faults["GET", "train-6.jsonl"] = [gate := threading.Event()]
    settings = {"data_path": None, "dataset_name": REPO, "shuffle": False, "max_steps": 14}
    try:
        with job.start(2, **settings) as (_, run):
            while hub.faults["GET", "train-6.jsonl"]:
                time.sleep(0.01)
            kept = {path.name for path in tmp_path.glob("*/**/snapshots/*/train-*")}
            gate.set()
    finally:
        gate.set()
        hub.stop()
    assert run.status == 0 and kept == {"train-0.jsonl"}
    rows = write_rows(tmp_path / "all.jsonl", [row for part in files.values() for row in part])
    assert_same_curve(run, job.run(data_path=rows, shuffle=False, max_steps=14))


def test_a_bad_row_far_into_the_stream_is_named(job):
    (job.folder / "corpus/train-3.jsonl").write_text('{"input_ids": [1, 999]}\n')
    assert "train-3.jsonl:1: input_ids[1]" in job.run(2, status=2, shuffle=False).stderr
    assert job.run(2, shuffle=False, skip_bad_rows=True).summary["step"] == 12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_steps": None}, "--max_steps"),
        ({"save_strategy": "epoch"}, "no epochs"),
        ({"eval_fraction": 0.1}, "--eval_data_path"),
        ({"max_train_samples": 3}, "no slice or number of rows"),
    ],
)
def test_what_a_stream_cannot_do_is_refused(job, settings, message):
    assert message in job.run(status=2, **settings).stderr.splitlines()[-1]
