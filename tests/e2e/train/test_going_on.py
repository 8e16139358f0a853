"""A run goes on as the user means it: in a requeued script, elsewhere, or with other settings."""

import json
import os
import shutil
import subprocess

import pytest
from support.launching import wait_until
from support.product import XLAUNCH
from support.training import Job, Run, flags, make_rows, write_rows

AUTO = ["--resume_from_checkpoint", "auto"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"), save_steps=2, max_steps=4)


@pytest.fixture
def xlaunch(job, tmp_path):
    def run(*arguments, status=0, cwd=tmp_path, **variables):
        launch = ["--cpu", "--num_processes", "1"] if arguments[0] == "train" else []
        result = subprocess.run(
            [XLAUNCH, *launch, *map(str, arguments)],
            env=job.environment | {"XDG_STATE_HOME": str(tmp_path / "state")} | variables,
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stderr
        return result.stderr + result.stdout

    return run


def train(job, folder, **settings):
    return ["train", *flags(job.settings | {"output_dir": folder} | settings)]


def resume(folder, **settings):
    return ["train", "--output_dir", folder, *AUTO, *flags(settings)]


def model_bytes(folder):
    return (folder / "model.safetensors").read_bytes()


def unfinish(folder, step):
    """As if the run had been killed before it saved its last step."""
    shutil.rmtree(folder / f"checkpoint-{step}")
    (folder / "summary.json").unlink()


FIRST = {"SLURM_JOB_ID": "11"}
AGAIN = FIRST | {"SLURM_RESTART_COUNT": "1"}


def test_a_requeued_script_keeps_what_each_of_its_commands_made(job, xlaunch, tmp_path):
    other = write_rows(tmp_path / "other.jsonl", make_rows(9, seed=5))
    script = [
        train(job, "w", overwrite_output_dir=True),
        ["export", "w", "wa", "--overwrite_output_dir"],
        train(job, "v", overwrite_output_dir=True, model_name_or_path="w", save_steps=None),
        train(job, "w", overwrite_output_dir=True, data_path=other, max_steps=6),
    ]
    for command in script:
        xlaunch(*command, **FIRST)
    made = {name: model_bytes(tmp_path / name) for name in ("wa", "v", "w")}
    assert made["wa"] != made["w"]
    unfinish(tmp_path / "w", 6)

    for command in script[:3]:
        assert "before" in xlaunch(*command, **AGAIN).split("nothing is ")[1]
    assert "are gone" in xlaunch("export", "w", "lost", status=2, **AGAIN)
    assert Run(tmp_path / "w").checkpoints == [2, 4]
    xlaunch(*script[3], **AGAIN)
    assert Run(tmp_path / "w").summary["resumed_from_step"] == 4
    assert {name: model_bytes(tmp_path / name) for name in made} == made
    assert "exported step 6" in xlaunch("export", "w", "wb", **AGAIN)


def test_a_requeued_script_runs_no_stage_as_another(job, xlaunch, tmp_path):
    run, stages = Run(tmp_path / "z"), [train(job, "z"), resume("z", max_steps=8)]
    for stage in stages:
        xlaunch(*stage, **FIRST)
    expected = model_bytes(run.folder)
    unfinish(run.folder, 8)
    assert "this command finished before" in xlaunch(*stages[0], **AGAIN)
    assert run.checkpoints == [2, 4, 6]
    xlaunch(*stages[1], **AGAIN)
    assert (run.summary["resumed_from_step"], model_bytes(run.folder)) == (6, expected)


def test_a_requeued_command_that_was_overtaken_unfinished_is_refused(job, xlaunch, tmp_path):
    xlaunch(*train(job, "z"), **FIRST)
    unfinish(tmp_path / "z", 4)
    xlaunch(*resume("z", max_steps=6), **FIRST)
    assert "had not finished when a later one" in xlaunch(*train(job, "z"), status=2, **AGAIN)


def test_other_held_out_data_keeps_the_former_best(job, xlaunch, tmp_path):
    run = Run(tmp_path / "o")
    first = write_rows(tmp_path / "first.jsonl", [{"input_ids": [9, 9, 9, 9]}])
    best = {"eval_steps": 2, "load_best_model_at_end": True, "save_total_limit": 2}
    xlaunch(*train(job, "o", eval_data_path=first, max_steps=30, **best))
    step, model = run.summary["best_step"], model_bytes(run.folder)
    assert step < 30
    xlaunch(*resume("o", max_steps=36, eval_data_path=job.settings["data_path"]))
    kept = Run(run.folder / "superseded-1")
    assert step not in run.checkpoints
    assert (kept.checkpoints, kept.summary["best_step"]) == ([step], step)
    assert model_bytes(kept.folder) == model != model_bytes(run.folder)


def test_stored_globs_and_copied_projects_find_their_own_data(job, xlaunch, tmp_path):
    project, copy, elsewhere = tmp_path / "p[3]", tmp_path / "p4", tmp_path / "elsewhere"
    for folder, seed in (project, 0), (elsewhere, 1):
        (folder / "g").mkdir(parents=True)
        write_rows(folder / "g/a.jsonl", make_rows(9, seed))
    write_rows(project / "e.jsonl", make_rows(3, 2))
    xlaunch(*train(job, "o", data_path="g/*.jsonl", eval_data_path="e.jsonl"), cwd=project)
    shutil.copytree(project, copy)

    xlaunch(*resume(project / "o", max_steps=5), cwd=elsewhere)
    assert Run(project / "o").summary["step"] == 5

    shutil.rmtree(project / "o")
    shutil.copytree(copy / "o", project / "o")
    write_rows(project / "g/a.jsonl", make_rows(9, 7))
    xlaunch(*resume("o", max_steps=5), cwd=copy)
    settings = Run(copy / "o").summary["settings"]
    assert (settings["data_path"], settings["eval_data_path"]) == ("g/*.jsonl", "e.jsonl")


@pytest.mark.parametrize("ending", ["interrupted", "diverged", "diverged unsaved"])
def test_a_doubtful_first_save_destroys_no_earlier_run(job, xlaunch, ending):
    old = job.run()
    model = model_bytes(old.folder)
    replace = {"output_dir": old.folder, "overwrite_output_dir": True}
    if ending == "interrupted":
        with job.start(max_steps=10**6, save_steps=10**6, **replace) as (launcher, new):
            wait_until(lambda: len(new.metrics) > 4)
            launcher.terminate()
        xlaunch(*resume(old.folder, max_steps=new.checkpoints[-1] + 3, save_steps=1))
    else:
        save_steps = 1 if ending == "diverged" else 100
        new = job.run(learning_rate=1e30, max_steps=5, save_steps=save_steps, **replace)
    kept = Run(old.folder / "superseded-1")
    assert f"the earlier run is moved to {kept.folder}" in new.stderr
    assert (kept.checkpoints, kept.summary["step"], model_bytes(kept.folder)) == ([2, 4], 4, model)


def test_a_sound_run_removes_the_one_that_it_replaces(job):
    replace = {"output_dir": job.run().folder, "overwrite_output_dir": True}
    with job.start(max_steps=10**6, save_steps=5, **replace) as (launcher, new):
        wait_until(lambda: 15 in new.checkpoints)
        launcher.terminate()
    assert not list(new.folder.glob("superseded-*"))
    assert 2 not in new.checkpoints


def test_given_settings_displace_their_stored_rivals(job, xlaunch, tmp_path):
    stored = {"mixed_precision": None, "dtype": "bfloat16", "warmup_steps": 2}
    xlaunch(*train(job, "o", save_total_limit=1, eval_fraction=0.2, **stored))
    (tmp_path / "job.yaml").write_text("save_total_limit: null\n")
    held_out = write_rows(tmp_path / "e.jsonl", make_rows(3, 2))
    given = {"dtype": "float32", "num_train_epochs": 2, "warmup_ratio": 0.5}
    xlaunch(*resume("o", eval_data_path=held_out, ignore_data_skip=True, **given), "job.yaml")
    run = Run(tmp_path / "o")
    summary = run.summary
    assert (summary["precision"], summary["held_out_examples"]) == ("fp32", 3)
    assert {str(tensor.dtype) for tensor in run.weights.values()} == {"torch.float32"}
    assert (summary["settings"]["max_steps"], summary["settings"]["warmup_steps"]) == (-1, 0)
    assert summary["step"] > 6
    assert run.checkpoints[:2] == [4, 6]

    (tmp_path / "job.yaml").write_text("bf16: true\n")
    xlaunch(*resume("o", max_steps=summary["step"] + 1), "job.yaml")
    assert run.summary["precision"] == "bf16"


@pytest.mark.parametrize("kind", ["model", "adapter_model"])
def test_auto_writes_a_lost_final_model_again(job, xlaunch, kind):
    folder = job.run(use_peft=kind != "model").folder
    weights = folder / f"{kind}.safetensors"
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    for damage in os.unlink, lambda path: os.truncate(path, len(before[path]) - 9):
        damage(weights)
        assert "is written again" in xlaunch(*resume(folder, learning_rate=0.5))
        assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


def test_a_stored_run_goes_on_with_a_target_that_matched_nothing(job, xlaunch, tmp_path):
    command = train(job, "o", lora_target_modules="q_proj")
    xlaunch(*command, **FIRST)
    run = Run(tmp_path / "o")
    record = json.loads((run.folder / "run.json").read_text())
    record["settings"]["lora_target_modules"] = "q_proj v_prj"
    (run.folder / "run.json").write_text(json.dumps(record))
    unfinish(run.folder, 4)
    xlaunch(*command, **AGAIN)
    assert run.summary["resumed_from_step"] == 2
    xlaunch(*resume("o", max_steps=5))
    assert (run.summary["step"], run.summary["resumed_from_step"]) == (5, 4)


def test_the_stored_job_is_previewed_and_takes_moved_data(job, xlaunch, tmp_path):
    run = job.run()
    shown = xlaunch("preview", "--json", "--output_dir", run.folder, *AUTO)
    rows = [json.loads(line) for line in shown.splitlines() if line.startswith("{")]
    assert [row["input_ids"] for row in rows] == [row["input_ids"] for row in job.rows]
    moved = shutil.copy(job.settings["data_path"], tmp_path / "moved.jsonl")
    xlaunch(*resume(run.folder, data_path=moved, max_steps=5))
    assert (run.summary["resumed_from_step"], run.summary["data"]) == (4, str(moved))


def test_metrics_that_are_linked_to_a_device_are_replaced(job, tmp_path):
    (tmp_path / "metrics.jsonl").symlink_to("/dev/full")
    assert job.run(output_dir=tmp_path, overwrite_output_dir=True).column("step") == [1, 2, 3, 4]
