"""Values that are not finite: passing overflow, and lasting ruin."""

import math

from safetensors.torch import load_file, save_file
from support.training import Job, assert_identical, make_model, make_rows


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

    run = job.run(2, status=2)
    assert "model.layers.1.mlp.up_proj.weight is not finite" in run.stderr
    assert run.stderr.count("use --mixed_precision bf16") == 1
    assert set(run.column("loss")) == {None}
    assert run.checkpoints == []
    assert not (run.folder / "model.safetensors").exists()


def test_a_ruinous_update_never_costs_the_last_good_checkpoint(tmp_path):
    job = Job(tmp_path, save_steps=1, save_total_limit=1, max_steps=3, optim="sgd")
    run = job.run(2)
    good = (run.folder / "model.safetensors").read_bytes()

    ruin = {"learning_rate": 1e38, "max_grad_norm": 0, "weight_decay": 1e3, "max_steps": 20}
    ruined = job.run(2, status=2, output_dir=run.folder, resume_from_checkpoint="auto", **ruin)
    assert "has not been finite since step 5" in ruined.stderr
    assert 3 in run.checkpoints
    assert (run.folder / "model.safetensors").read_bytes() == good


def test_one_bad_batch_costs_neither_a_checkpoint_nor_the_model(tmp_path):
    # Only token 130 is poisoned, and only rows 3 and 6 hold it.
    model = make_model(tmp_path / "model", tie_word_embeddings=False)
    weights = load_file(model / "model.safetensors")
    weights["model.embed_tokens.weight"][130] = 1e5
    save_file(weights, model / "model.safetensors")
    rows = [{"input_ids": [130 if row in (3, 6) else row, 7, 8]} for row in range(1, 7)]
    job = Job(tmp_path, rows, model, global_batch_size=1, shuffle=False, save_steps=3)

    run = job.run(2, mixed_precision="fp16", loss_scale=8)
    assert [line["step"] for line in run.metrics if line["loss"] is None] == [3, 6]
    assert run.checkpoints == [4, 6]
    assert run.summary["status"] == "finished"


def test_a_ruinous_update_near_the_end_gives_no_model(tmp_path):
    job = Job(
        tmp_path, make_rows(5), optim="sgd", max_grad_norm=0, mixed_precision="fp16", loss_scale=8
    )
    run = job.run(2, status=2, learning_rate=1e9, max_steps=3)
    assert "has not been finite since step 2" in run.stderr
    assert not (run.folder / "model.safetensors").exists()
