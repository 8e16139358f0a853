"""Reruns, restarts and resumes destroy nothing before its replacement is whole."""

import json
import os
import shutil
import subprocess

import pytest
from support.launching import wait_until
from support.product import ROOT, XLAUNCH
from support.training import Job, Run, assert_identical, export, make_rows, write_rows

ENDLESS = {"max_steps": 1_000_000, "lr_scheduler_type": "constant", "learning_rate": 1e-4}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("finished"), save_steps=2)
    return job, job.run()


@pytest.fixture
def job(finished):
    return finished[0]


@pytest.fixture
def old(finished, tmp_path):
    """A copy of a run that finished at step 6."""
    return Run(shutil.copytree(finished[1].folder, tmp_path / "run"))


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def hidden(folder):
    return sorted(path.name for path in folder.glob(".*"))


def train(job, *arguments, status=0, cwd=None, **variables):
    result = subprocess.run(
        [XLAUNCH, "--cpu", "--num_processes", "1", "train", *map(str, arguments)],
        env=job.environment | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stderr
    return result.stderr


def test_an_old_run_stays_until_the_new_one_has_saved(job, old, tmp_path):
    before = files(old.folder)
    replace = {"output_dir": old.folder, "overwrite_output_dir": True, "seed": 1}
    with job.start(save_steps=10**6, **replace, **ENDLESS) as (launcher, run):
        wait_until(lambda: not (old.folder / "summary.json").exists() and len(run.metrics) > 6)
        launcher.kill()
    assert "holds an earlier run, which stays until this one has saved" in run.stderr
    assert old.checkpoints == [2, 4, 6]
    assert "exported step 6" in export(old.folder, tmp_path / "out")

    # Whoever resumes the folder gets all of the old run back.
    train(job, "--output_dir", old.folder, "--resume_from_checkpoint", "auto")
    assert files(old.folder) == before

    new = job.run(max_steps=3, **replace)
    assert "the earlier run's logs and its checkpoints up to step 6 are removed" in new.stderr
    assert (new.checkpoints, new.column("step"), hidden(new.folder)) == (
        [2, 3],
        [1, 2, 3],
        [".lock"],
    )


def test_a_restart_before_the_first_save_does_not_adopt_the_old_checkpoints(job, old):
    replace = {"output_dir": old.folder, "overwrite_output_dir": True, "max_steps": 9}
    slurm = {"SLURM_JOB_ID": "7", "XDG_STATE_HOME": str(old.folder.parent / "state")}
    # No checkpoint fits, so the first start ends without one.
    small_files = ["prlimit", f"--fsize={100 << 10}"]
    job.run(status=2, prefix=small_files, environment=slurm, **replace)
    assert old.checkpoints == [2, 4, 6]
    again = job.run(environment=slurm | {"SLURM_RESTART_COUNT": "1"}, **replace)
    assert (again.summary["resumed_from_step"], again.checkpoints) == (0, [2, 4, 6, 8, 9])


@pytest.mark.parametrize("edit", ["logging_steps", "output_dir", "removed"])
def test_a_requeued_job_runs_as_first_given(job, finished, tmp_path, edit):
    recipe, run = tmp_path / "job.yaml", Run(tmp_path / "run")
    settings = job.settings | {"output_dir": run.folder, "overwrite_output_dir": True}
    recipe.write_text(json.dumps(settings, default=str))
    slurm = {"SLURM_JOB_ID": "7", "XDG_STATE_HOME": str(tmp_path / "state")}
    train(job, recipe, **slurm)
    # As if it had been killed after step 4.
    shutil.rmtree(run.folder / "checkpoint-6")
    for name in "summary.json", "model.safetensors":
        (run.folder / name).unlink()

    changes = {"logging_steps": 5, "output_dir": tmp_path / "other"}
    recipe.write_text(json.dumps(settings | {edit: changes.get(edit)}, default=str))
    if edit == "removed":
        recipe.unlink()
    assert "runs as first given" in train(job, recipe, SLURM_RESTART_COUNT="1", **slurm)
    assert (run.summary["resumed_from_step"], run.checkpoints) == (4, [2, 4, 6])
    assert_identical(run, finished[1])
    assert not changes["output_dir"].exists()


def test_a_requeued_job_takes_no_other_jobs_settings(job, old):
    (old.folder / "summary.json").unlink()
    slurm = {"SLURM_JOB_ID": "8", "SLURM_RESTART_COUNT": "1"}
    slurm["XDG_STATE_HOME"] = str(old.folder.parent / "state")
    job.run(output_dir=old.folder, overwrite_output_dir=True, max_steps=2, environment=slurm)
    assert old.column("step") == [1, 2]
    # The batch script's next command is not a restart of this one either.
    job.run(output_dir=old.folder, resume_from_checkpoint="auto", max_steps=3, environment=slurm)
    assert old.column("step") == [1, 2, 3]


def test_a_requeued_job_does_not_replace_a_run_that_came_after_it(job, old):
    replace = {"output_dir": old.folder, "overwrite_output_dir": True, "max_steps": 1}
    slurm = {"SLURM_JOB_ID": "7", "XDG_STATE_HOME": str(old.folder.parent / "state")}
    job.run(environment=slurm, **replace)
    job.run(environment=slurm | {"SLURM_JOB_ID": "8"}, seed=1, **replace)
    again = job.run(status=2, environment=slurm | {"SLURM_RESTART_COUNT": "1"}, **replace)
    assert "has been taken by another job" in again.stderr
    assert old.summary["settings"]["seed"] == 1


@pytest.mark.parametrize("checkpoints", [[2, 4, 6], [2], []], ids=str)
def test_auto_leaves_a_finished_run_as_it_is(job, old, checkpoints):
    for step in set(old.checkpoints) - set(checkpoints):
        shutil.rmtree(old.folder / f"checkpoint-{step}")
    before = files(old.folder)
    again = job.run(output_dir=old.folder, resume_from_checkpoint="auto", learning_rate=0.5)
    assert "nothing is left to train" in again.stderr
    assert files(old.folder) == before


def test_auto_refuses_a_run_whose_checkpoints_are_all_damaged(job, old):
    for path in old.folder / "model.safetensors", old.folder / "config.json":
        path.unlink()
    for shard in old.folder.glob("checkpoint-*/shard*"):
        os.truncate(shard, 100)
    before = files(old.folder)
    again = {"output_dir": old.folder, "resume_from_checkpoint": "auto"}
    refusal = job.refusal(1, overwrite_output_dir=True, **again)
    assert "no whole checkpoint to resume (checkpoint-6: shard" in refusal
    assert files(old.folder) == before


def test_a_damaged_checkpoint_is_kept_and_not_counted_against_the_limit(job, old):
    (old.folder / "summary.json").unlink()
    (old.folder / "checkpoint-6/manifest.xxh3").unlink()
    job.run(
        output_dir=old.folder,
        resume_from_checkpoint="auto",
        max_steps=7,
        save_steps=7,
        save_total_limit=2,
    )
    assert old.checkpoints == [4, 7]
    assert (old.folder / "superseded-1/checkpoint-6/manifest.json").exists()


def test_going_back_keeps_the_model_that_came_later(job, old):
    before = files(old.folder)
    job.run(output_dir=old.folder, resume_from_checkpoint=old.folder / "checkpoint-2", max_steps=3)
    kept = files(old.folder / "superseded-1")
    for name in "model.safetensors", "metrics.jsonl", "summary.json":
        assert kept[name] == before[name] != (old.folder / name).read_bytes()


def test_a_job_whose_folder_was_taken_saves_nothing_there(job, tmp_path):
    folder = tmp_path / "run"
    with job.start(output_dir=folder, save_steps=10**6, **ENDLESS) as (launcher, first):
        wait_until(lambda: first.metrics)
        folder.rename(tmp_path / "removed")
        job.run(output_dir=folder)
        before = files(folder)
        launcher.terminate()
    assert "now belongs to another job" in first.stderr
    assert files(folder) == before


def test_a_job_whose_folder_was_only_removed_saves_there(job, tmp_path):
    with job.start(output_dir=tmp_path / "run", save_steps=10**6, **ENDLESS) as (launcher, run):
        wait_until(lambda: run.metrics)
        run.folder.rename(tmp_path / "removed")
        launcher.terminate()
    (step,) = run.checkpoints
    assert run.column("step") == list(range(1, step + 1))
    assert (run.folder / "run.json").exists()


def test_auto_alone_takes_the_settings_from_the_folder(job, finished, tmp_path):
    alone = ["--output_dir", tmp_path / "run", "--resume_from_checkpoint", "auto"]
    assert "holds no run to take the settings from" in train(job, *alone, status=2)

    relative = job.settings | {"model_name_or_path": "model", "data_path": "rows.jsonl"}
    (tmp_path / "job.yaml").write_text(json.dumps(relative | {"max_steps": 4}, default=str))
    train(job, tmp_path / "job.yaml", *alone, cwd=job.folder)
    assert "quick start" not in train(job, *alone, "--max_steps", 5, cwd=tmp_path)
    summary = Run(tmp_path / "run").summary
    assert (summary["resumed_from_step"], summary["step"]) == (4, 5)
    assert summary["settings"]["learning_rate"] == 1e-2


def test_a_released_run_goes_on_with_other_examples_only_when_asked(tmp_path):
    stored = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored")
    job, run = Job(tmp_path), Run(stored / "run")
    write_rows(stored / "rows.jsonl", make_rows(9, seed=3))
    alone = ["--output_dir", "run", "--resume_from_checkpoint", "auto", "--tp_size", 1]
    refusal = train(job, *alone, status=2, cwd=stored)
    assert "add --ignore_data_skip to go on from its weights and optimizer state" in refusal

    train(job, *alone, "--ignore_data_skip", cwd=stored)
    assert (run.summary["resumed_from_step"], run.summary["step"]) == (2, 6)
    manifest = json.loads((run.folder / "checkpoint-6/manifest.json").read_text())
    assert manifest["learner"]["applied_updates"] == 6


def test_what_a_kill_left_is_removed_and_the_users_files_are_not(job, old, tmp_path):
    out = tmp_path / "out"
    for folder in old.folder, out:
        (folder / ".model-0badf00d.partial").mkdir(parents=True)
        for name in ".summary.json.0badf00d.tmp", ".adapter_model.safetensors.partial", ".my.tmp":
            (folder / name).write_text("half")
    job.run(output_dir=old.folder, resume_from_checkpoint="auto")
    export(old.folder, out)
    assert (hidden(old.folder), hidden(out)) == ([".lock", ".my.tmp"], [".my.tmp"])
