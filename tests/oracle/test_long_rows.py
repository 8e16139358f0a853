"""Split rows, tiles and offloaded activations, against transformers and the plain computation."""

import random

import pytest
import torch
from support.every_family import NEWER, WITH_EXPERTS, make_any
from support.families import NO_DROPOUT
from support.gemma import SGD, load, train_plainly
from support.grpo import GrpoJob
from support.judged import make_pairs, make_reader
from support.plain_loop import assert_follows, mean_loss
from support.training import Job, assert_same_change, make_forest, make_rows

OLDER = ["llama", "mistral", "bloom", "falcon-7b", "falcon-40b", "falcon-rw", "gpt2"]
PLAIN = dict.fromkeys(["cp_size", "tp_size", "tile_tokens"]) | {"share_prefixes": False}


def draw_layout(generator, kind):
    """The ranks and settings of a job whose rows are split."""
    ranks, team = generator.choice([(2, 2), (2, 2), (3, 3), (4, 2)])
    settings = {
        "cp_size": team,
        "strategy": generator.choice(["ddp", "zero1", "zero2", "zero3"]),
        "micro_batch_tokens": generator.choice([44, 70, None]),
        "remake_activations": generator.random() < 0.5,
    }
    if kind in WITH_EXPERTS and generator.random() < 0.4:
        settings["ep_size"] = ranks
    else:
        settings["tile_tokens"] = generator.randint(3, 12)
    if generator.random() < 0.6:
        settings |= {
            "gradient_checkpointing": True,
            "recomputed_layers": generator.choice([1, "all", "all"]),
            "offload_activations": generator.random() < 0.6,
        }
    return ranks, settings


def assert_as_plain(job, ranks, figures=(), **settings):
    split, plain = job.run(ranks, **settings), job.run(**settings | PLAIN)
    assert split.summary["cp_size"] == settings["cp_size"]
    assert split.summary["tokens"] == plain.summary["tokens"]
    for name in "loss", "grad_norm", *figures:
        assert split.column(name) == pytest.approx(plain.column(name), rel=5e-4, abs=2e-5), name


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(OLDER + NEWER)))
def test_random_trees_on_random_layouts_learn_what_transformers_does(tmp_path, seed, kind):
    # At the usual rate each update of Gemma 4 magnifies fp32's rounding thirty times.
    rate = SGD["learning_rate"] / (4 if kind.startswith("gemma4") else 1)
    folder = make_any(tmp_path / "model", kind)
    job = Job(tmp_path, make_forest(seed=seed), folder, **SGD | {"learning_rate": rate})
    model, initial = load(job.model, torch.float64).train(), load(job.model).state_dict()
    before = mean_loss(model, job.rows).item()
    curve = train_plainly(model, job.rows, rate)
    generator = random.Random(seed)
    for shares in True, False:
        ranks, layout = draw_layout(generator, kind)
        print(ranks, layout)
        run = job.run(
            ranks, share_prefixes=shares, eval_data_path=job.settings["data_path"], **layout
        )
        assert run.summary["eval_loss_before"] == pytest.approx(before, rel=1e-5)
        assert_follows(run, curve)
        assert_same_change(load(run.folder).state_dict(), model.state_dict(), initial)
        assert run.summary["tokens"] == sum(len(row["input_ids"]) for row in job.rows)


RECOMPUTED = {"gradient_checkpointing": True, "offload_activations": True}
LORA = {"use_peft": True, "lora_target_modules": "all-linear"}


@pytest.mark.parametrize(
    ("kind", "changes", "ranks", "settings"),
    [
        ("llama", {}, 4, {"tp_size": 2, "packing": True, "max_length": 64, **RECOMPUTED}),
        ("qwen3_5_moe", {}, 6, {"tp_size": 3}),
        ("gpt2", dict.fromkeys(NO_DROPOUT, 0.1), 2, RECOMPUTED),
        ("falcon-7b", {"hidden_dropout": 0.1, "attention_dropout": 0.1}, 2, {}),
        ("mixtral", {"router_jitter_noise": 0.1}, 2, RECOMPUTED),
        ("mistral", {}, 2, LORA | {"lora_dropout": 0.1, "load_in_4bit": True} | RECOMPUTED),
        ("qwen3_5", {}, 2, LORA),
        ("gpt_oss", {}, 2, LORA),
    ],
)
def test_split_rows_meet_other_features(tmp_path, kind, changes, ranks, settings):
    job = Job(tmp_path, make_rows(15), make_any(tmp_path / "model", kind, **changes), **SGD)
    assert_as_plain(job, ranks, cp_size=2, tile_tokens=7, **settings)


def test_experts_count_each_token_of_a_team_once(tmp_path):
    job = Job(tmp_path, make_forest(), make_any(tmp_path / "model", "mixtral"), **SGD)
    figures = ["aux_loss", "busiest_expert", "idle_experts"]
    assert_as_plain(job, 2, figures, cp_size=2, tile_tokens=5, micro_batch_tokens=50, **RECOMPUTED)


def test_a_team_may_outnumber_the_heads_the_targets_and_the_tokens(tmp_path):
    rows = [{"input_ids": [5, 6]}, {"input_ids": [*range(9)], "labels": [-100] * 8 + [8]}] * 2
    model = make_any(tmp_path / "model", "llama", num_attention_heads=2, num_key_value_heads=1)
    job = Job(tmp_path, rows, model, **SGD | {"global_batch_size": 1})
    assert_as_plain(job, 3, cp_size=3, strategy="zero3")


@pytest.mark.parametrize("objective", ["dpo", "kto"])
def test_pairs_are_compared_across_a_team(tmp_path, objective):
    job = Job(tmp_path, make_pairs(12), make_reader(tmp_path / "model"), objective=objective, **SGD)
    figures = ["entropy", "logps/chosen", "logits/rejected", "rewards/margins"]
    assert_as_plain(job, 4, figures, cp_size=2, tile_tokens=9, global_batch_size=8)


def test_a_reward_model_scores_tokens_on_any_rank_of_a_team(tmp_path):
    forest = [row["input_ids"] for row in make_forest(10)]
    rows = [{"chosen_ids": [*ids, 5, 6], "rejected_ids": [*ids[:-1], 3, 3]} for ids in forest]
    job = Job(tmp_path, rows, make_any(tmp_path / "model", "phi3"), objective="reward", **SGD)
    assert_as_plain(job, 2, ["margin", "min_reward"], cp_size=2, micro_batch_tokens=80)


def test_a_team_learns_from_its_ranks_samples(tmp_path):
    job = GrpoJob(tmp_path, beta=0.1, num_iterations=2, optim="sgd", learning_rate=0.02)
    assert_as_plain(job, 2, ["reward", "kl", "entropy"], cp_size=2, tile_tokens=6)


def test_a_teacher_is_split_with_its_student(tmp_path):
    teacher = make_any(tmp_path / "teacher", "phi4-mini")
    job = Job(
        tmp_path, make_forest(), objective="distill", teacher_model_name_or_path=teacher, **SGD
    )
    assert_as_plain(job, 2, ["entropy"], cp_size=2, tile_tokens=6, **RECOMPUTED)


def test_split_rows_train_in_bf16(tmp_path):
    job = Job(tmp_path, make_forest(), mixed_precision="bf16", **SGD)
    split, plain = job.run(4, cp_size=4, tile_tokens=5), job.run()
    for name, tolerance in ("loss", 2e-3), ("grad_norm", 1e-2):
        assert split.column(name) == pytest.approx(plain.column(name), rel=tolerance)
