"""Which weights are a run's result, and that `export` ships those."""

import shutil

import pytest
import torch
from support.launching import wait_until
from support.training import Job, Run, export, write_rows


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def stop_later(job, run, step, **settings):
    """Resumes `run`, and interrupts it after `step`."""
    again = {"output_dir": run.folder, "resume_from_checkpoint": "auto", "max_steps": 10**6}
    with job.start(**again, **settings) as (launcher, resumed):
        wait_until(lambda: len(run.metrics) > step)
        launcher.terminate()
    return resumed


@pytest.fixture(scope="module")
def overfitted(tmp_path_factory):
    """A run whose held-out loss is lowest well before its end."""
    folder = tmp_path_factory.mktemp("overfitted")
    held_out = write_rows(folder / "held_out.jsonl", [{"input_ids": [9, 9, 9, 9]}])
    best = {"eval_data_path": held_out, "eval_steps": 2, "load_best_model_at_end": True}
    job = Job(folder, max_steps=30, save_steps=30, lr_scheduler_type="constant", **best)
    run = job.run()
    assert run.summary["best_step"] < 30
    return job, run


def test_a_resumed_adapter_is_merged_at_its_newest_step(tmp_path):
    job = Job(tmp_path, use_peft=True, save_steps=1000, max_steps=2)
    run = job.run()
    assert "is step 2, its final model" in export("--merge", run.folder, tmp_path / "early")
    assert "is still the earlier one" in stop_later(job, run, 4).stderr
    newest = run.checkpoints[-1]

    assert f"is step {newest}, its newest" in export("--merge", run.folder, tmp_path / "out")
    export("--merge", run.folder / f"checkpoint-{newest}", tmp_path / "expected")
    merged = Run(tmp_path / "out").weights
    assert same_weights(merged, Run(tmp_path / "expected").weights)
    assert not same_weights(merged, Run(tmp_path / "early").weights)

    refusal = job.refusal(1, adapter_name_or_path=run.folder)
    assert f"its model is older than its run's result, step {newest}" in refusal


def test_export_gives_the_best_step_of_a_run_that_is_to_end_with_it(overfitted, tmp_path):
    _, run = overfitted
    best = run.summary["best_step"]
    assert f"exported step {best} " in export(run.folder, tmp_path / "finished")
    assert same_weights(Run(tmp_path / "finished").weights, run.weights)

    unfinished = shutil.ignore_patterns("model.safetensors", "summary.json")
    shutil.copytree(run.folder, tmp_path / "run", ignore=unfinished)
    export(tmp_path / "run", tmp_path / "unfinished")
    assert same_weights(Run(tmp_path / "unfinished").weights, run.weights)

    shutil.rmtree(tmp_path / f"run/checkpoint-{best}")
    refusal = export(tmp_path / "run", tmp_path / "none", status=2)
    assert f"its best step, {best}, has no whole checkpoint" in refusal


def test_the_best_checkpoint_is_carried_into_another_folder(overfitted, tmp_path):
    job, first = overfitted
    best = first.summary["best_step"]
    source = shutil.copytree(first.folder, tmp_path / "first")
    moved = {"output_dir": tmp_path / "second", "save_total_limit": 1}
    second = job.run(resume_from_checkpoint=source / "checkpoint-30", max_steps=32, **moved)
    assert second.checkpoints == [best, 32]

    shutil.rmtree(source)
    job.run(resume_from_checkpoint="auto", max_steps=34, **moved)
    assert second.summary["eval_loss"] == first.summary["eval_loss"]
    assert same_weights(second.weights, first.weights)


def test_a_best_model_without_its_checkpoint_is_not_replaced_by_a_worse(overfitted, tmp_path):
    job, first = overfitted
    best = first.summary["best_step"]
    folder = shutil.copytree(first.folder, tmp_path / "run")
    shutil.rmtree(folder / f"checkpoint-{best}")
    run = job.run(output_dir=folder, resume_from_checkpoint="auto", max_steps=32)
    assert (run.summary["step"], run.summary["eval_loss"]) == (32, first.summary["eval_loss"])
    assert same_weights(run.weights, first.weights)
    assert f"exported step {best} " in export(folder, tmp_path / "out")


def test_a_damaged_best_checkpoint_is_refused_before_training(overfitted, tmp_path):
    job, run = overfitted
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / f"checkpoint-{run.summary['best_step']}/manifest.json").unlink()
    refused = job.run(status=2, output_dir=folder, resume_from_checkpoint="auto", max_steps=40)
    assert "holds the best step so far and is damaged" in refused.stderr
    assert Run(folder).summary == run.summary


def test_a_final_model_that_is_newer_than_every_checkpoint_is_the_result(tmp_path):
    run = Job(tmp_path, save_steps=2).run()
    shutil.rmtree(run.folder / "checkpoint-6")
    # The record alone must know, as after a kill just before the summary.
    (run.folder / "summary.json").unlink()
    assert "exported step 6 " in export(run.folder, tmp_path / "out", "--save_dtype", "bf16")
    expected = {name: tensor.bfloat16() for name, tensor in run.weights.items()}
    assert same_weights(Run(tmp_path / "out").weights, expected)


@pytest.mark.parametrize(
    ("inside", "cause"),
    [
        (".", "is a run's folder"),
        ("checkpoint-30", "is a checkpoint"),
        ("checkpoint-30/model", "which its run could remove"),
        ("checkpoint-99", "which its run could remove"),
    ],
)
def test_export_replaces_nothing_of_a_run(overfitted, inside, cause):
    _, run = overfitted
    arguments = run.folder / "checkpoint-30", run.folder / inside, "--overwrite_output_dir"
    assert cause in export(*arguments, status=2)


def test_a_run_that_applied_no_update_gives_no_model(tmp_path):
    run = Job(tmp_path, mixed_precision="fp16", initial_scale_power=32, max_steps=2).run(status=2)
    assert "every update was skipped" in run.stderr
    assert not (run.folder / "model.safetensors").exists()
