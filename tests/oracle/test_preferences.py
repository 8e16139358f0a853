"""`--objective dpo` and `kto` against TRL's trainers."""

import math
import shutil

import datasets
import peft
import pytest
import torch
from safetensors.torch import load_file
from support.judged import make_labelled, make_pairs, make_reader, make_trainer
from support.plain_loop import load
from support.training import Job, assert_same_change, assert_same_curve, make_model, write_rows

STEPS = {"max_steps": 4, "learning_rate": 2e-3}
SIDES = [
    f"{kind}/{side}" for kind in ("rewards", "logps", "logits") for side in ("chosen", "rejected")
]
FIGURES = ["loss", "grad_norm", "entropy", "num_tokens", "rewards/margins", *SIDES]
SCORING = "scoring the answers with the reference"
SHARDED = {"strategy": "zero3", "micro_batch_tokens": 120}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return make_reader(tmp_path_factory.mktemp("reader") / "model")


def assert_as_trl(run, trainer, names):
    history = trainer.state.log_history[: STEPS["max_steps"]]
    for name in names:
        # A batch of KTO may lack one of the labels, and then has no figures of it.
        assert any(name in line for line in history)
        expected = [line.get(name, math.nan) for line in history]
        ours = [line.get(name, math.nan) for line in run.metrics]
        assert ours == pytest.approx(expected, rel=5e-4, abs=2e-5, nan_ok=True), name


@pytest.mark.parametrize(
    ("losses", "settings", "layout"),
    [
        (["sigmoid"], {}, SHARDED),
        (["ipo"], {"beta": 0.5}, {"tp_size": 3}),
        (["apo_zero", "apo_down"], {"beta": 0.3}, {"strategy": "ddp"}),
        (["hinge"], {"beta": 0.3, "max_length": 12}, {"strategy": "ddp"}),
        (["robust", "sigmoid"], {"label_smoothing": 0.2, "loss_weights": [1, 0.5]}, SHARDED),
    ],
)
def test_dpo_is_trls_on_any_layout(tmp_path, reader, losses, settings, layout):
    rows = make_pairs(7)
    batch = {"per_device_train_batch_size": 7}
    trainer = make_trainer("dpo", reader, rows, loss_type=losses, **batch, **STEPS, **settings)
    trainer.train()
    job = Job(tmp_path, rows, reader, objective="dpo", loss_type=",".join(losses), **STEPS)
    job.settings |= settings | {"global_batch_size": 7}
    if "loss_weights" in settings:
        job.settings["loss_weights"] = "1,0.5"
    for run in job.run(), job.run(3, **layout):
        assert_as_trl(run, trainer, [*FIGURES, "mean_token_accuracy"])
        # At the first update all rewards are 0 but for rounding.
        expected = [line["rewards/accuracies"] for line in trainer.state.log_history[1:4]]
        assert run.column("rewards/accuracies")[1:] == pytest.approx(expected)
        trained = {name: trainer.model.state_dict()[name] for name in run.weights}
        assert_same_change(run.weights, trained, load_file(reader / "model.safetensors"), 2e-2)


def test_label_smoothing_makes_the_sigmoid_loss_conservative(tmp_path, reader):
    job = Job(tmp_path, make_pairs(1), reader, objective="dpo", label_smoothing=0.2, **STEPS)
    for line in job.run().metrics:
        margin = line["rewards/margins"]
        expected = 0.8 * math.log1p(math.exp(-margin)) + 0.2 * math.log1p(math.exp(margin))
        assert line["loss"] == pytest.approx(expected)
    assert margin > 0.1
    assert "needs --loss_type sigmoid or robust" in job.refusal(loss_type="ipo")


@pytest.mark.parametrize(
    ("settings", "layout"),
    [
        ({"desirable_weight": 1.5, "undesirable_weight": 0.7, "beta": 0.2}, SHARDED),
        ({"max_length": 12}, {"tp_size": 3}),
        ({"loss_type": "apo_zero_unpaired"}, {"strategy": "zero1"}),
    ],
)
def test_kto_is_trls_on_any_layout(tmp_path, reader, settings, layout):
    rows = make_labelled(11)
    batch = {"per_device_train_batch_size": 6}
    trainer = make_trainer("kto", reader, rows, seed=5, **batch, **STEPS, **settings)
    trainer.train()
    in_trls_order = datasets.Dataset.from_list(rows).shuffle(seed=5).to_list()
    job = Job(tmp_path, in_trls_order, reader, objective="kto", shuffle=False, **STEPS)
    job.settings |= settings | {"global_batch_size": 6}
    for run in job.run(), job.run(3, **layout):
        assert_as_trl(run, trainer, [*FIGURES, "kl"])
        assert (max(run.column("kl")) > 0.01) == ("loss_type" not in settings)


def test_the_reference_of_a_continued_adapter_is_that_adapter(tmp_path, reader):
    rows = make_pairs(5)
    job = Job(tmp_path, rows, reader, objective="dpo", lora_dropout=0, **STEPS)
    adapter = job.run(use_peft=True).folder
    model = peft.PeftModel.from_pretrained(load(reader), adapter, is_trainable=True)
    trainer = make_trainer("dpo", reader, rows, model=model, per_device_train_batch_size=5, **STEPS)
    trainer.train()
    run = job.run(2, model_name_or_path=adapter)
    assert run.column("loss")[0] == pytest.approx(math.log(2), abs=1e-5)
    assert_as_trl(run, trainer, FIGURES)


@pytest.mark.parametrize(
    ("objective", "make", "more"),
    [("dpo", make_pairs, {}), ("kto", make_labelled, {"use_peft": True})],
)
def test_a_run_resumes_exactly_with_or_without_the_cache(tmp_path, reader, objective, make, more):
    held_out = write_rows(tmp_path / "held.jsonl", make(4, seed=1))
    job = Job(tmp_path, make(13), reader, objective=objective, eval_data_path=held_out, **STEPS)
    job.settings |= more | {"eval_steps": 2}

    def weights(run):
        return run.adapter if more else run.weights

    whole = job.run(3, strategy="zero3", save_steps=2, save_strategy="steps")
    assert SCORING in whole.stdout + whole.stderr
    start = {"resume_from_checkpoint": whole.folder / "checkpoint-2"}
    alone = job.run(**start)
    assert SCORING not in alone.stdout + alone.stderr
    assert alone.column("loss") == pytest.approx(whole.column("loss")[2:], rel=1e-4)

    (entry,) = [path for path in (tmp_path / "cache/scores").iterdir() if path.suffix != ".lock"]
    entry.write_bytes(b"\1" + entry.read_bytes()[1:-1] + b"x")
    for is_scored in True, False:
        resumed = job.run(3, strategy="zero3", **start)
        assert (SCORING in resumed.stdout + resumed.stderr) == is_scored
        torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
        assert resumed.column("rewards/chosen") == whole.column("rewards/chosen")[2:]
        assert resumed.summary["eval_loss"] == whole.summary["eval_loss"]
    assert_same_curve(job.run(), whole)
    other = {"dpo": "kto", "kto": "dpo"}[objective]
    pairs = {"data_path": write_rows(tmp_path / "pairs.jsonl", make_pairs(13)), "eval_steps": None}
    line = job.refusal(objective=other, eval_data_path=None, **pairs, **start)
    assert f"was trained with --objective {objective}" in line


def test_a_model_that_was_changed_in_place_is_scored_again(tmp_path, reader):
    model = shutil.copytree(reader, tmp_path / "model")
    job = Job(tmp_path, make_pairs(5), model, objective="dpo", max_steps=1)
    before = job.run()
    changed = load(model)
    changed.model.layers[0].mlp.up_proj.weight.data[20:30] *= 3
    changed.save_pretrained(model)
    after = job.run()
    assert after.column("logps/chosen") != before.column("logps/chosen")
    assert after.column("rewards/chosen") == pytest.approx([0], abs=1e-5)


def test_the_plan_holds_no_second_model(tmp_path):
    sizes = {"vocab_size": 60_000, "hidden_size": 144, "intermediate_size": 1024}
    answers = {"chosen_ids": [5] * 180, "rejected_ids": [6] * 180}
    rows = [{"prompt_ids": [7 + i] * 20} | answers for i in range(5)]
    job = Job(tmp_path, rows, make_model(tmp_path / "model", **sizes), objective="dpo", max_steps=2)
    summary = job.run().summary
    assert summary["peak_memory_bytes"] == pytest.approx(summary["planned_memory_bytes"], rel=0.1)
