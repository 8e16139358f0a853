"""Nothing in an output folder is lost unasked, and runs never get mixed."""

import shutil

import pytest
from support.launching import wait_until
from support.training import Job, assert_identical, make_rows, write_rows


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, save_steps=2)


def test_a_result_is_replaced_only_when_asked(job):
    run = job.run()
    before = (run.folder / "model.safetensors").read_bytes()
    assert "exists from an earlier run" in job.refusal(output_dir=run.folder)
    assert "is a run's folder" in job.refusal(resume_from_checkpoint=run.folder)
    assert (run.folder / "model.safetensors").read_bytes() == before

    (run.folder / "notes.txt").write_text("mine")
    other = job.run(seed=1)
    start = other.folder / "checkpoint-4"
    job.run(output_dir=run.folder, overwrite_output_dir=True, seed=1, resume_from_checkpoint=start)
    assert (run.checkpoints, run.column("step")) == ([6], [5, 6])
    assert (run.folder / "notes.txt").read_text() == "mine"


def test_auto_does_not_start_afresh_over_a_model(job):
    run = job.run(max_steps=2)
    again = {"output_dir": run.folder, "resume_from_checkpoint": "auto"}
    (run.folder / "checkpoint-2/manifest.json").unlink()
    assert "no whole checkpoint to resume" in job.run(status=2, **again).stderr
    shutil.rmtree(run.folder / "checkpoint-2")
    assert "no whole checkpoint to resume" in job.refusal(**again)


def test_the_trainers_checkpoints_and_the_jobs_inputs_are_safe(job, tmp_path):
    theirs = shutil.copytree(job.model, tmp_path / "theirs/checkpoint-2")
    output = {"output_dir": theirs.parent}
    assert "not a checkpoint of xlaunch" in job.refusal(resume_from_checkpoint="auto", **output)
    assert "which the job could remove" in job.refusal(
        model_name_or_path=theirs, overwrite_output_dir=True, **output
    )
    assert "the model's own folder" in job.refusal(output_dir=job.model, overwrite_output_dir=True)
    assert (theirs / "model.safetensors").exists()


def test_going_back_to_an_earlier_checkpoint_sets_the_later_ones_aside(job):
    run = job.run()
    back = job.run(
        output_dir=run.folder, resume_from_checkpoint=run.folder / "checkpoint-2", max_steps=3
    )
    assert f"moved to {run.folder}/superseded-1" in back.stderr
    assert (run.checkpoints, run.column("step")) == ([2, 3], [1, 2, 3])
    assert (run.folder / "superseded-1/checkpoint-6/manifest.json").exists()


def test_losses_on_other_held_out_data_do_not_choose_the_best_model(job, tmp_path):
    best = {"eval_steps": 2, "load_best_model_at_end": True}
    run = job.run(eval_data_path=job.settings["data_path"], **best)
    harder = write_rows(tmp_path / "harder.jsonl", [{"input_ids": [9, 9, 9, 9]}])
    later = job.run(
        output_dir=run.folder,
        resume_from_checkpoint="auto",
        max_steps=10,
        eval_data_path=harder,
        **best,
    )
    assert "the held-out examples have changed" in later.stderr
    assert run.summary["best_step"] > 6


def test_repeating_a_command_that_allows_other_data_adds_no_updates(tmp_path):
    job = Job(tmp_path, make_rows(10), save_steps=2, max_steps=None, num_train_epochs=1)
    again = {
        "output_dir": tmp_path / "run",
        "resume_from_checkpoint": "auto",
        "ignore_data_skip": True,
    }
    job.run(**again)
    assert_identical(job.run(**again), job.run())


def test_the_models_folder_may_vanish_during_the_run(job):
    with job.start(save_steps=1000, max_steps=200) as (_, run):
        wait_until(lambda: run.metrics)
        shutil.rmtree(job.model)
    assert (run.folder / "config.json").exists()
    assert (run.folder / "checkpoint-200/config.json").exists()


def test_a_model_that_cannot_be_written_leaves_a_checkpoint(tmp_path):
    job = Job(tmp_path, optim="sgd", learning_rate=1e9, max_steps=1, save_dtype="fp16")
    run = job.run(2, status=2)
    assert run.stderr.count("try --save_dtype bf16") == 1
    assert sorted(path.name for path in run.folder.iterdir()) == [
        ".lock",
        "checkpoint-1",
        "history",
        "metrics.jsonl",
        "run.json",
    ]
