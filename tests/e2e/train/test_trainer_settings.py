"""Settings of the Trainer and TRL that change a run, and the banner that shows what is in force."""

import re

import pytest
import torch
from support.preparing import Workspace
from support.training import Job, make_model, make_rows, write_rows


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"eval_steps": 2, "eval_delay": 5}, [6, 8, 10]),
        # An epoch has three updates.
        ({"eval_strategy": "epoch", "eval_delay": 2}, [6, 9, 10]),
    ],
)
def test_evaluations_wait_for_eval_delay(tmp_path, settings, steps):
    held_out = write_rows(tmp_path / "held-out.jsonl", make_rows(3, seed=1))
    run = Job(tmp_path, make_rows(15)).run(eval_data_path=held_out, max_steps=10, **settings)
    assert [line["step"] for line in run.metrics if line.get("eval_loss")] == steps


def test_dtype_is_that_of_the_arithmetic_and_of_the_result(tmp_path):
    job = Job(tmp_path, model=make_model(tmp_path / "model", torch.bfloat16), mixed_precision=None)
    run = job.run(dtype="float32", max_steps=1)
    assert run.summary["precision"] == "fp32"
    assert {tensor.dtype for tensor in run.weights.values()} == {torch.float32}


def test_do_eval_needs_something_to_evaluate(tmp_path):
    assert "--do_eval True needs held-out data" in Job(tmp_path).refusal(do_eval=True)


@pytest.mark.parametrize("packing", [False, True])
def test_the_banner_shows_the_adapter_and_what_is_learnt(tmp_path, packing):
    job = Job(tmp_path, max_steps=1, packing=packing)
    banner = job.run(use_peft=True).stderr
    assert "LoRA of rank 8, alpha 8 and dropout 0 on q_proj, v_proj" in banner
    learnt = sum(label != -100 for row in job.rows for label in row["labels"][1:])
    share = 100 * learnt / sum(len(row["labels"]) for row in job.rows)
    assert re.search(rf"learns +answers only \({share:.3g}% of the tokens\)", banner)

    whole = [{"input_ids": row["input_ids"]} for row in job.rows]
    banner = job.run(data_path=write_rows(tmp_path / "whole.jsonl", whole)).stderr
    assert re.search("learns +all tokens", banner)


def test_an_adapters_setting_without_an_adapter_is_told_even_when_quiet(tmp_path):
    work = Workspace(tmp_path)
    job = [*work.job([{"text": "ab"}]), "--use_peft=false", "--lora_r=4", "--output_dir=o"]
    assert "has no effect without use_peft" in work.run("--cpu", "-q", "train", *job).stderr
