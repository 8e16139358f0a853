"""Rows that begin alike, against transformers on each row alone and `--share_prefixes false`."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file
from support.every_family import NEWER, WITH_EXPERTS, make_any
from support.families import NO_DROPOUT
from support.gemma import SGD, load, train_plainly
from support.generating import Asker, greedy, random_prompts
from support.grpo import GrpoJob, make_talker
from support.judged import make_pairs, make_reader
from support.plain_loop import assert_follows, mean_loss
from support.training import (
    Job,
    assert_same_change,
    assert_same_curve,
    make_forest,
    make_model,
    make_tall_forest,
)

OLDER = ["llama", "mistral", "bloom", "falcon-40b", "falcon-rw", "gpt2"]


def assert_as_unshared(job, ranks=1, figures=(), least_saving=0.1, **settings):
    shared = job.run(ranks, **settings)
    plain = job.run(**settings | {"share_prefixes": False, "tp_size": None, "ep_size": None})
    assert shared.summary["prefix_saving"] > least_saving
    assert plain.summary["prefix_saving"] == 0
    assert shared.summary["tokens"] == plain.summary["tokens"]
    for name in "loss", "grad_norm", *figures:
        assert shared.column(name) == pytest.approx(plain.column(name), rel=5e-4, abs=2e-5), name
    return shared, plain


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(OLDER + NEWER)))
def test_every_family_learns_from_a_tree_what_transformers_does_from_its_rows(tmp_path, seed, kind):
    # At the usual rate each update of Gemma 4 magnifies fp32's rounding thirty times, in
    # transformers too. The weights show a wrong gradient at any rate.
    rate = SGD["learning_rate"] / (4 if kind == "gemma4" else 1)
    folder = make_any(tmp_path / "model", kind)
    job = Job(tmp_path, make_forest(seed=seed), folder, **SGD | {"learning_rate": rate})
    model, initial = load(job.model, torch.float64).train(), load(job.model).state_dict()
    before = mean_loss(model, job.rows).item()
    curve = train_plainly(model, job.rows, rate)
    # So few tokens that a micro-batch has several bundles.
    lean = {"strategy": "zero3", "gradient_checkpointing": True, "micro_batch_tokens": 44}
    lean |= {"ep_size": 2} if kind in WITH_EXPERTS else {}
    alone = job.run(eval_data_path=job.settings["data_path"])
    assert alone.summary["eval_loss_before"] == pytest.approx(before, rel=1e-5)
    for run in alone, job.run(2, **lean):
        assert_follows(run, curve)
        assert_same_change(load(run.folder).state_dict(), model.state_dict(), initial)
        assert run.summary["prefix_saving"] > 0.1
        assert run.summary["tokens"] == sum(len(row["input_ids"]) for row in job.rows)


@pytest.mark.parametrize("kind", ["llama", "bloom", "falcon-40b", *NEWER])
def test_tokens_that_predict_nothing_change_nothing_by_being_skipped(tmp_path, kind):
    rows = make_forest(seed=3)
    for number, row in enumerate(rows):
        # One or two targets, with a tail after most.
        end = max(len(row["input_ids"]) - number % 4 * 5, 2)
        learnt = range(max(end - 2, 1), end)
        row["labels"] = [each if i in learnt else -100 for i, each in enumerate(row["input_ids"])]
    rate = SGD["learning_rate"] / 20
    job = Job(tmp_path, rows, make_any(tmp_path / "model", kind), **SGD | {"learning_rate": rate})
    model, initial = load(job.model, torch.float64).train(), load(job.model).state_dict()
    curve = train_plainly(model, rows, rate)
    run = job.run(2, strategy="zero3", gradient_checkpointing=len(kind) % 2 == 0)
    assert_follows(run, curve)
    assert_same_change(load(run.folder).state_dict(), model.state_dict(), initial)
    assert run.summary["tokens"] == sum(len(row["input_ids"]) for row in rows)


@pytest.mark.parametrize(
    ("seed", "kind", "ranks", "settings"),
    [
        (0, "qwen3_5", 1, {}),
        (1, "qwen3_5", 2, {"micro_batch_tokens": 700, "gradient_checkpointing": True}),
        (2, "qwen3_5", 2, {"cp_size": 2}),
        (3, "qwen3_5_moe", 3, {"tp_size": 3}),
    ],
)
def test_a_recurrence_forks_its_state_after_a_long_prefix(tmp_path, seed, kind, ranks, settings):
    model = make_any(tmp_path / "model", kind)
    sizes = {"global_batch_size": 40, "max_steps": 2, "max_length": 1024}
    job = Job(tmp_path, make_tall_forest(40, seed), model, **SGD | sizes)
    job.settings["eval_data_path"] = job.settings["data_path"]
    shared = job.run(ranks, **settings)
    plain = job.run(share_prefixes=False)
    assert shared.summary["prefix_saving"] > 0.3
    assert_same_curve(shared, plain)
    assert shared.summary["eval_loss"] == pytest.approx(plain.summary["eval_loss"], rel=1e-5)
    assert_same_change(shared.weights, plain.weights, load_file(model / "model.safetensors"))


def test_the_saving_is_reported(tmp_path):
    rows = [{"input_ids": [*range(30), *[40 + i] * 10]} for i in range(8)]
    run = Job(tmp_path, rows, global_batch_size=8, max_steps=2).run(2)
    assert run.summary["prefix_saving"] == 1 - (30 + 4 * 10) / 160
    assert "56% of the tokens were saved" in run.stdout


@pytest.mark.parametrize(
    ("kind", "ranks", "settings"),
    [
        ("llama", 3, {"tp_size": 3, "remake_activations": True}),
        ("qwen3_5_moe", 3, {"tp_size": 3, "micro_batch_tokens": 40}),
        ("llama", 2, {"packing": True, "max_length": 80}),
        ("mistral", 1, {"use_peft": True, "lora_target_modules": "q_proj,v_proj,lm_head"}),
        ("gemma4", 2, {"use_peft": True, "load_in_4bit": True}),
    ],
)
def test_trees_meet_other_features(tmp_path, kind, ranks, settings):
    job = Job(tmp_path, make_forest(30), make_any(tmp_path / "model", kind), **SGD)
    assert_as_unshared(job, ranks, **settings)


def test_experts_count_a_shared_token_for_each_of_its_rows(tmp_path):
    job = Job(tmp_path, make_forest(), make_any(tmp_path / "model", "mixtral"), **SGD)
    figures = ["aux_loss", "busiest_expert", "idle_experts"]
    runs = assert_as_unshared(job, figures=figures, micro_batch_tokens=50)
    assert_same_change(*(run.weights for run in runs), load_file(job.model / "model.safetensors"))


def test_in_bf16_forks_are_as_near_to_fp32_as_whole_rows(tmp_path):
    model = make_any(tmp_path / "model", "qwen3_5")
    job = Job(
        tmp_path, make_tall_forest(15, 0), model, **SGD | {"global_batch_size": 15, "max_steps": 1}
    )
    exact = job.run(share_prefixes=False).weights

    def error(shares):
        weights = job.run(mixed_precision="bf16", share_prefixes=shares).weights
        return sum((weights[name] - exact[name]).square().sum() for name in exact).sqrt()

    assert error(shares=True) < 1.25 * error(shares=False)


def test_a_tree_trains_in_bf16(tmp_path):
    job = Job(tmp_path, make_forest(), mixed_precision="bf16", **SGD)
    shared, plain = job.run(), job.run(share_prefixes=False)
    assert shared.summary["prefix_saving"] > 0.1
    assert shared.column("loss") == pytest.approx(plain.column("loss"), rel=2e-3)
    assert shared.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=1e-2)


@pytest.mark.parametrize(
    ("kind", "changes", "settings"),
    [
        *[("gpt2", {name: 0.1}, {}) for name in NO_DROPOUT],
        ("falcon-7b", {"hidden_dropout": 0.1}, {}),
        ("gemma4-sharing", {"attention_dropout": 0.1}, {}),
        ("mixtral", {"router_jitter_noise": 0.1}, {}),
        ("llama", {}, {"use_peft": True, "lora_dropout": 0.1}),
    ],
)
def test_nothing_is_shared_under_dropout(tmp_path, kind, changes, settings):
    model = make_any(tmp_path / "model", kind, **changes)
    job = Job(tmp_path, make_forest(), model, max_steps=1, **settings)
    assert job.run().summary["prefix_saving"] == 0
    assert job.run(disable_dropout=True).summary["prefix_saving"] > 0.1


def test_a_run_with_trees_resumes_bit_for_bit(tmp_path):
    job = Job(tmp_path, make_forest(30), micro_batch_tokens=50, shuffle=False, save_steps=3)
    whole = job.run(2)
    assert whole.summary["prefix_saving"] > 0.1
    resumed = job.run(2, resume_from_checkpoint=whole.folder / "checkpoint-3")
    assert resumed.column("loss")[-3:] == whole.column("loss")[3:]
    assert all(tensor.equal(whole.weights[name]) for name, tensor in resumed.weights.items())


@pytest.mark.parametrize("objective", ["dpo", "kto"])
def test_the_answers_of_a_pair_share_their_prompt(tmp_path, objective):
    rows = [pair | {"prompt": pair["prompt"] * 3} for pair in make_pairs(12)]
    job = Job(tmp_path, rows, make_reader(tmp_path / "model"), objective=objective, **SGD)
    figures = ["entropy", "logps/chosen", "logits/rejected", "rewards/margins"]
    assert_as_unshared(job, 2, figures, global_batch_size=8)


def test_a_reward_model_reads_a_shared_token_where_only_padding_follows(tmp_path):
    forest = [row["input_ids"] for row in make_forest(10)]
    rows = [{"chosen_ids": [*ids, 5, 6], "rejected_ids": [*ids[:-1], 3, 3]} for ids in forest]
    model = make_any(tmp_path / "model", "phi3")
    job = Job(tmp_path, rows, model, objective="reward", **SGD)
    assert_as_unshared(job, figures=["margin", "min_reward"], micro_batch_tokens=80)


def test_a_group_shares_its_prompt(tmp_path):
    job = GrpoJob(tmp_path, beta=0.1, num_iterations=2, optim="sgd", learning_rate=0.02)
    assert_as_unshared(job, 2, ["reward", "kl", "entropy"])


@pytest.mark.parametrize("kind", ["mistral", "falcon-rw", "qwen3_5", "gemma4-sharing", "gpt_oss"])
def test_prompts_that_open_alike_get_transformers_answers(tmp_path, kind):
    folder = make_any(tmp_path / "model", kind)
    opening, *rests = random_prompts(70, 0, 1, 2, 9, 20)
    prompts = [opening + rest for rest in rests]
    model = load(folder)
    answers = Asker(tmp_path).ids(folder, prompts, temperature=0, max_new_tokens=6)
    assert answers == [greedy(model, prompt, 6) for prompt in prompts]


DEEP = {"hidden_size": 192, "intermediate_size": 1024, "num_hidden_layers": 8, "head_dim": 16}


def assert_as_planned(job, tokens):
    summary = job.run(2).summary
    assert summary["micro_batch_tokens"] == tokens
    assert summary["peak_memory_bytes"] == pytest.approx(summary["planned_memory_bytes"], rel=0.1)


def test_the_plan_counts_a_pairs_prompt_once(tmp_path):
    answers = {"chosen_ids": [5] * 20, "rejected_ids": [6] * 20}
    rows = [{"prompt_ids": [10 + i] * 300} | answers for i in range(8)]
    model = make_model(tmp_path / "model", **DEEP)
    job = Job(tmp_path, rows, model, objective="dpo", global_batch_size=8, max_steps=2)
    assert_as_planned(job, 4 * 340)
    assert job.run(2, share_prefixes=False, max_steps=1).summary["micro_batch_tokens"] == 4 * 640


def test_the_plan_counts_a_groups_prompt_once(tmp_path):
    model = make_talker(tmp_path / "model", **DEEP)
    (model / "generation_config.json").unlink()
    rows = [{"prompt": str(n) + " on" * 100, "number": n} for n in range(8)]
    job = GrpoJob(tmp_path, rows, model, max_completion_length=30, max_steps=2)
    prompt = len(transformers.AutoTokenizer.from_pretrained(model)(rows[0]["prompt"]).input_ids)
    assert_as_planned(job, 2 * (prompt + 3 * 30))


def test_a_teacher_with_long_rope_keeps_its_long_and_short_rows_apart(tmp_path):
    teacher = make_any(tmp_path / "teacher", "phi4-mini")
    limit = json.loads((teacher / "config.json").read_text())["original_max_position_embeddings"]
    rows = [{"input_ids": [*range(4, 18), *[40 + i] * (limit - 16 + i)]} for i in range(5)]
    job = Job(tmp_path, rows, objective="distill", teacher_model_name_or_path=teacher, **SGD)
    assert_same_curve(*assert_as_unshared(job, figures=["entropy"], max_steps=1))
