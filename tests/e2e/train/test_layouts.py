"""The layout changes speed and memory, never the result."""

import pytest
import torch
from safetensors.torch import load_file
from support.training import Job, assert_same_change, assert_same_curve, make_model, make_rows

STRATEGIES = ["ddp", "zero1", "zero2", "zero3"]
GLOO = {"environment": {"XLAUNCH_SHARED_MEMORY": "0"}}
OFFLOAD = {"offload_optimizer": "cpu", "offload_param": "cpu"}


def mesh(replicate, shard, tensor, strategy, **settings):
    sizes = {"dp_replicate_size": replicate, "dp_shard_size": shard, "tp_size": tensor}
    return {"ranks": replicate * shard * tensor, "strategy": strategy} | sizes | settings


LAYOUTS = [
    *({"ranks": ranks, "strategy": strategy} for ranks in (1, 2, 3) for strategy in STRATEGIES),
    mesh(1, 1, 2, "ddp"),
    mesh(1, 1, 3, "ddp", gradient_checkpointing=True),
    mesh(2, 1, 2, "ddp"),
    mesh(2, 2, 1, "zero1"),
    mesh(2, 2, 1, "zero2", offload_optimizer="cpu"),
    mesh(2, 2, 2, "zero3"),
    mesh(2, 2, 2, "zero2", **GLOO),
    mesh(1, 3, 1, "zero3", gradient_checkpointing=True, **GLOO),
    mesh(1, 1, 1, "zero3", **OFFLOAD),
    mesh(1, 2, 1, "zero3", offload_param="cpu"),
    mesh(2, 1, 1, "ddp", offload_optimizer="cpu", **GLOO),
]


def name_of(layout):
    return "-".join(
        "gloo" if key == "environment" else f"{key}={value}" for key, value in layout.items()
    )


@pytest.fixture(scope="module")
def sgd(tmp_path_factory):
    """Unclipped SGD moves each weight by its gradient, whose scale Adam would hide.

    21 rows in batches of 5 end an epoch with one row, which leaves most ranks empty.
    """
    folder = tmp_path_factory.mktemp("sgd")
    model = make_model(folder / "model", attention_dropout=0.2, attention_bias=True, mlp_bias=True)
    job = Job(folder, make_rows(21), model, optim="sgd", learning_rate=0.1, max_grad_norm=0)
    return job, job.run(1)


@pytest.mark.parametrize("layout", LAYOUTS, ids=name_of)
def test_every_layout_matches_one_process_with_dropout_on(sgd, layout):
    job, reference = sgd
    run = job.run(**layout, micro_batch_tokens=40)
    assert_same_curve(run, reference)
    assert_same_change(run.weights, reference.weights, load_file(job.model / "model.safetensors"))
    asked = {key: value for key, value in layout.items() if key.endswith(("_size", "strategy"))}
    assert {key: run.summary[key] for key in asked} == asked


def test_dropout_follows_the_seed(sgd):
    job, _ = sgd
    first, second = (
        job.run(shuffle=False, seed=seed, max_steps=1).column("loss") for seed in (1, 2)
    )
    assert first != pytest.approx(second, rel=1e-4)


@pytest.mark.parametrize(
    "layout", [mesh(1, 3, 1, "zero2"), mesh(1, 2, 2, "zero3", **OFFLOAD)], ids=name_of
)
def test_clipped_adamw_with_rounded_moments_matches_one_process(tmp_path, layout):
    model = make_model(tmp_path / "model", tie_word_embeddings=False)
    job = Job(tmp_path, model=model, adam_moment_dtype="bf16", weight_decay=0.3, max_grad_norm=0.1)
    run, reference = job.run(**layout), job.run(1)
    assert_same_curve(run, reference)
    initial = load_file(model / "model.safetensors")
    assert_same_change(run.weights, reference.weights, initial, 5e-4)
    # Rounding by other random numbers would be about this far off.
    with pytest.raises(AssertionError):
        assert_same_change(
            job.run(1, seed=1, data_seed=42).weights, reference.weights, initial, 5e-4
        )


def test_short_answers_weigh_no_more_under_accumulation(tmp_path):
    rows = [
        {"input_ids": list(range(5 + n)), "labels": [-100] * 5 + list(range(5, 5 + n))}
        for n in (1, 2, 30, 60)
    ]
    job = Job(tmp_path, rows, global_batch_size=None, max_steps=1)
    reference = job.run(1, per_device_train_batch_size=4)
    for batch, accumulation in (2, 1), (1, 2):
        sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
        assert_same_curve(job.run(2, **sizes, micro_batch_tokens=65 * batch), reference)


def test_accumulation_steps_run_together_and_give_the_same_update(sgd):
    job, _ = sgd
    sizes = {"per_device_train_batch_size": 1, "global_batch_size": 8, "strategy": "zero3"}
    merged, apart = job.run(2, **sizes), job.run(2, **sizes, micro_batch_tokens=40)
    assert merged.summary["micro_batch_tokens"] > 2 * apart.summary["micro_batch_tokens"]
    assert_same_curve(merged, apart)
    assert_same_change(merged.weights, apart.weights, load_file(job.model / "model.safetensors"))


def test_a_resumed_run_keeps_the_micro_batches_that_it_began_with(tmp_path):
    job = Job(tmp_path, per_device_train_batch_size=1, global_batch_size=8, save_steps=2)
    # As if only one row had fitted at first.
    longest = max(len(row["input_ids"]) for row in job.rows)
    whole = job.run(micro_batch_tokens=longest)
    resumed = {"resume_from_checkpoint": whole.folder / "checkpoint-2"}
    run = job.run(**resumed)
    assert run.summary["micro_batch_tokens"] == longest
    assert all(map(torch.equal, run.weights.values(), whole.weights.values()))
    assert job.run(2, **resumed).summary["micro_batch_tokens"] > longest


@pytest.mark.parametrize("adapter", [{}, {"lora_r": 4, "lora_target_modules": "all-linear"}])
def test_keeping_cheap_activations_changes_no_bit(tmp_path, adapter):
    job = Job(tmp_path, mixed_precision="bf16", **adapter)
    kept, remade = job.run(), job.run(remake_activations=True)
    assert [run.summary["remake_activations"] for run in (kept, remade)] == [False, True]
    for name in "loss", "grad_norm":
        assert kept.column(name) == remade.column(name)


@pytest.mark.parametrize(("count", "steps"), [(5, 4), (1, 2)])
def test_every_row_counts_once_an_epoch_though_a_rank_runs_dry(tmp_path, count, steps):
    job = Job(tmp_path, make_rows(count), global_batch_size=None, max_steps=None)
    run = job.run(2, per_device_train_batch_size=2, num_train_epochs=2, strategy="zero3")
    assert run.column("step") == list(range(1, steps + 1))
    assert run.summary["tokens"] == 2 * sum(len(row["input_ids"]) for row in job.rows)


def test_a_batch_with_nothing_to_learn_is_skipped_not_logged_as_zero(tmp_path):
    rows = [*make_rows(1), {"input_ids": [1, 2, 3], "labels": [-100] * 3}, *make_rows(1, seed=1)]
    run = Job(tmp_path, rows, global_batch_size=1, shuffle=False, max_steps=3).run(2)
    assert [loss is None for loss in run.column("loss")] == [False, True, False]
    assert run.summary["skipped_updates"] == 1


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("long"), make_rows(400), max_steps=200, learning_rate=2e-3)
    return job, job.run(1)


@pytest.mark.parametrize(
    ("precision", "layout", "tolerance"),
    [
        ("bf16", mesh(1, 2, 1, "zero2"), 0.02),
        ("bf16", mesh(1, 1, 2, "zero3", offload_optimizer="cpu", adam_moment_dtype="bf16"), 0.02),
        ("fp16", mesh(1, 2, 1, "zero3", initial_scale_power=10), 0.005),
        # Over Gloo, gradients travel in 16 bits.
        ("bf16", mesh(2, 2, 1, "zero2", offload_optimizer="cpu", **GLOO), 0.02),
        ("fp16", mesh(3, 1, 1, "ddp", initial_scale_power=10, **GLOO), 0.005),
    ],
)
def test_16_bits_track_fp32_over_200_steps(long_run, precision, layout, tolerance):
    job, reference = long_run
    expected = reference.column("loss")
    assert expected[-1] < expected[0] / 2
    run = job.run(**layout, mixed_precision=precision)
    assert run.column("loss") == pytest.approx(expected, rel=tolerance)
    assert run.column("loss") != pytest.approx(expected, rel=1e-6)
