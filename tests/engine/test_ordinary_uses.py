"""Accelerator, the Trainer and TRL as people use them, against one plain process."""

import re

import pytest
from support.engine import Workshop, assert_same_training, figures

NATIVE = "runs on native blocks"
OWN = "runs its own Python forward, because "
PATHS = {
    "best_of_evaluations": NATIVE,
    "smoothed_labels": OWN + "the script gives no labels",
    "lora": OWN + "it has PEFT adapters",
    "classifier": OWN + "it is not a causal language model",
    "encoder_and_decoder": OWN + "it is not a causal language model",
    "accumulating_loop": NATIVE,
    "sft": NATIVE,
    "sft_in_bf16": NATIVE,
    "sft_without_padding": NATIVE,
    "sft_with_lora": OWN + "it has PEFT adapters",
    "loader_workers_and_compile": NATIVE,
    "dpo": NATIVE,
    "dpo_with_a_moving_reference": NATIVE,
}
LAYOUTS = {2: (), 3: ("--strategy", "zero3")}


def launch(shop, ranks, *more):
    """Each use that reaches its fourth step loses a worker there."""
    uses = (*PATHS, *more)
    flags = ("--max_restarts", len(uses), *LAYOUTS[ranks])
    return shop.engine(ranks, "ordinary.py", f"on-{ranks}", *uses, flags=flags, env={"DIE_AT": "3"})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("ordinary"), ["chat"])
    shop.plain("ordinary.py", "plain", *PATHS, "resumed")
    # The first leaves a checkpoint, and one that a killed writer had begun.
    shop.jobs = {2: launch(shop, 2, "resumed")}
    (shop.folder / "on-3").mkdir()
    (shop.folder / "on-2/resumed").rename(shop.folder / "on-3/resumed")
    shop.write("on-3/resumed/checkpoint-3/trainer_state.json", '{"global_st')
    shop.jobs[3] = launch(shop, 3, "resumed", "grpo")
    yield shop
    shop.close()


@pytest.mark.parametrize("ranks", LAYOUTS)
@pytest.mark.parametrize("name", PATHS)
def test_it_survives_a_killed_worker_and_equals_one_plain_process(shop, name, ranks):
    job = shop.jobs[ranks]
    assert f"finished {name}." in job.err, job.describe()
    said = re.split(r"finished \w+\.", job.err)[list(PATHS).index(name)]
    assert PATHS[name] in said
    assert said.index("plan for ") < said.index(PATHS[name])
    folder, plain = shop.folder / f"on-{ranks}" / name, shop.folder / "plain" / name
    assert (folder / "died").exists()
    if name == "sft_in_bf16":
        # Rounding decides which of two nearly equal tokens is the likeliest.
        assert_same_training(folder, plain, 1e-2, apart_from=["mean_token_accuracy"])
    else:
        assert_same_training(folder, plain)


def test_a_checkpoint_resumes_on_another_number_of_ranks(shop):
    assert "plan for LlamaForCausalLM: zero2" in shop.jobs[2].err
    assert "plan for LlamaForCausalLM: zero3" in shop.jobs[3].finish().err
    folder = shop.folder / "on-3/resumed"
    assert list(figures(folder)["loss"]) == [1, 2, 3, 4]
    assert_same_training(folder, shop.folder / "plain/resumed")


def test_grpo_samples_from_sharded_weights_and_learns(shop):
    assert "finished grpo." in shop.jobs[3].err
    norms = figures(shop.folder / "on-3/grpo")["grad_norm"]
    assert len(norms) == 2
    assert all(0 < norm < 100 for norm in norms.values())
