"""A config that ties a head which is stored with other values, as PEFT's merge can leave one."""

import json

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.plain_loop import assert_follows, load, mean_loss, plain_loop
from support.preparing import Workspace, chat
from support.training import Job, export

NOTICE = "the two are not tied"


def store_head(model, change=0.05):
    weights = load_file(model / "model.safetensors")
    embedding = weights["model.embed_tokens.weight"]
    weights["lm_head.weight"] = embedding + change * embedding.flip(0)
    save_file(weights, model / "model.safetensors")


def is_tied(folder):
    return json.loads((folder / "config.json").read_text())["tie_word_embeddings"]


@pytest.mark.parametrize("change", [0, 0.05])
def test_it_is_tied_only_if_transformers_ties_it(tmp_path, change):
    job = Job(tmp_path, max_steps=None, num_train_epochs=1, shuffle=False)
    store_head(job.model, change)
    run = job.run(2, strategy="zero3")
    assert (NOTICE in run.stderr) == (change != 0)
    assert is_tied(run.folder) == (change == 0)
    assert is_tied(job.model)

    def adamw(groups):
        return torch.optim.AdamW(groups, 1e-2, weight_decay=0)

    model = load(job.model)
    assert_follows(run, plain_loop(model, job.rows, 5, 1, adamw, "linear", 0, 1))
    expected = mean_loss(model, job.rows).item()
    assert mean_loss(load(run.folder), job.rows).item() == pytest.approx(expected, rel=1e-4)


def test_a_merge_keeps_the_head_and_spares_the_base(tmp_path):
    job = Job(tmp_path, use_peft=True)
    store_head(job.model)
    adapter = job.run().folder
    export("--merge", adapter, tmp_path / "merged")
    expected = mean_loss(peft.PeftModel.from_pretrained(load(job.model), adapter), job.rows)
    torch.testing.assert_close(mean_loss(load(tmp_path / "merged"), job.rows), expected)

    over_the_base = export("--merge", adapter, job.model, "--overwrite_output_dir", status=2)
    assert "is what the model is merged from" in over_the_base


def test_new_tokens_grow_both_tables(tmp_path):
    work = Workspace(tmp_path)
    store_head(work.built_in_model())
    before = load(work.built_in_model())
    job = work.job([{"messages": chat("a", "b")}])
    work.run("train", *job, "--add_special_tokens", "<new>", "--learning_rate", 0)
    after = load(tmp_path / "trainer_output")
    assert after.config.vocab_size == before.config.vocab_size + 1
    for table in "get_input_embeddings", "get_output_embeddings":
        assert getattr(after, table)().weight[:-1].equal(getattr(before, table)().weight)


def test_a_run_that_began_tied_is_of_another_model(tmp_path):
    job = Job(tmp_path, save_steps=3)
    tied = job.run()
    store_head(job.model)
    resumed = job.run(status=2, resume_from_checkpoint=tied.folder / "checkpoint-3")
    assert "was trained from another model" in resumed.stderr
