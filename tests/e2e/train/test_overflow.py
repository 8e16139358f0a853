"""Values that are not finite: passing overflow, and lasting ruin."""

import math

from safetensors.torch import load_file, save_file
from support.training import Job, assert_identical


def test_all_ranks_skip_overflowing_steps_and_lower_the_scale_together(tmp_path):
    job = Job(tmp_path, mixed_precision="fp16", initial_scale_power=32, max_steps=30, save_steps=5)
    run = job.run(2)
    skipped = run.summary["skipped_updates"]
    assert 10 < skipped < 20
    assert [line.get("skipped", False) for line in run.metrics][:10] == [True] * 10
    assert run.column("loss_scale")[:10] == [2.0**power for power in range(32, 22, -1)]
    # The schedule waits for the first real update, and a skipped one still has its true loss.
    assert set(run.column("learning_rate")[:11]) == {1e-2}
    assert all(loss > 1 for loss in run.column("loss"))

    expected = job.run(2)
    job.run(2, output_dir=run.folder, resume_from_checkpoint=run.folder / "checkpoint-5")
    assert_identical(run, expected)


def test_an_infinite_weight_ends_the_run_with_its_name_and_saves_nothing(tmp_path):
    job = Job(tmp_path, mixed_precision="fp16", max_steps=20, save_steps=1)
    weights = load_file(job.model / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][-1, -1] = math.inf
    save_file(weights, job.model / "model.safetensors")

    run = job.run(2, status=1)
    assert "model.layers.1.mlp.up_proj.weight is not finite" in run.stderr
    assert "use --mixed_precision bf16" in run.stderr
    assert set(run.column("loss")) == {None}
    assert run.checkpoints == []
    assert not (run.folder / "model.safetensors").exists()


def test_a_ruinous_update_never_costs_the_last_good_checkpoint(tmp_path):
    job = Job(tmp_path, save_steps=1, save_total_limit=1, max_steps=3, optim="sgd")
    run = job.run(2)
    good = (run.folder / "model.safetensors").read_bytes()

    ruin = {"learning_rate": 1e38, "max_grad_norm": 0, "weight_decay": 1e3, "max_steps": 20}
    ruined = job.run(2, status=1, output_dir=run.folder, resume_from_checkpoint="auto", **ruin)
    assert "has not been finite since step 5" in ruined.stderr
    assert 3 in run.checkpoints
    assert (run.folder / "model.safetensors").read_bytes() == good
