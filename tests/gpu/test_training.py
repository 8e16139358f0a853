"""Training on GPUs, against transformers and against the CPU."""

import math
import re

import pytest
import torch
from safetensors.torch import load_file
from support.every_family import NEWER, make_any
from support.families import KINDS, NO_DROPOUT, make_kind
from support.on_gpus import CARD, require_bf16, run_on_gpus
from support.plain_loop import assert_follows, load, plain_loop
from support.product import BUILD
from support.snapshots import ENDLESS, await_snapshot, await_start, kill_worker
from support.training import (
    Job,
    assert_same_change,
    assert_same_curve,
    make_forest,
    make_model,
    make_rows,
    make_tall_forest,
)

SGD = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "lr_scheduler_type": "constant"}
OFFLOAD = {"offload_optimizer": "cpu", "offload_param": "cpu"}
# Every row fills whole 16-byte loads, unlike those of the other small models.
ALIGNED = {"hidden_size": 192, "intermediate_size": 256, "head_dim": 32, "vocab_size": 136}
# The longest of make_rows' rows, so that an update has several micro-batches.
SMALL_BATCHES = {"micro_batch_tokens": 40}


def label(value):
    """Names a case by its settings: zero3,offload_param."""
    if not isinstance(value, dict):
        return f"{value}"
    words = (each if name == "strategy" else name for name, each in value.items())
    return ",".join(words) or "plain"


def initial_weights(job):
    return load_file(job.model / "model.safetensors")


@pytest.mark.parametrize("kind", KINDS)
def test_each_family_trains_as_in_transformers(folder, kind):
    job = Job(folder, make_rows(15), make_kind(folder / "model", kind), **SGD)
    run = run_on_gpus(job, shuffle=False, max_steps=3)
    model, initial = load(job.model), load(job.model).state_dict()

    def sgd(groups):
        return torch.optim.SGD(groups, lr=0.1)

    assert_follows(run, plain_loop(model, job.rows, 5, 1, sgd, "constant", 0, math.inf))
    assert_same_change(load(run.folder).state_dict(), model.state_dict(), initial, 5e-3)


@pytest.mark.parametrize("kind", [kind for kind in NEWER if kind not in KINDS])
def test_each_newer_family_trains_as_on_the_cpu(folder, kind):
    job = Job(folder, make_rows(15), make_any(folder / "model", kind), **SGD, max_steps=3)
    run, reference = run_on_gpus(job, learning_rate=0.02), job.run(learning_rate=0.02)
    assert_same_curve(run, reference)
    assert_same_change(run.weights, reference.weights, initial_weights(job), 5e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("no", 1e-3), ("bf16", 2e-2)])
@pytest.mark.parametrize("kind", ["mistral", "qwen3_5_moe"])
def test_shared_prefixes_change_no_result(folder, kind, precision, tolerance):
    require_bf16(precision)
    model = make_any(folder / "model", kind)
    job = Job(folder, make_forest(), model, mixed_precision=precision, shuffle=False, **SGD)
    shared, plain = (
        run_on_gpus(job, max_steps=1, share_prefixes=on, **SMALL_BATCHES) for on in (True, False)
    )
    assert shared.summary["prefix_saving"] > 0.1
    for name in "loss", "grad_norm":
        assert shared.column(name) == pytest.approx(plain.column(name), rel=tolerance)


def test_a_recurrence_forks_its_state(folder):
    model = make_any(folder / "model", "qwen3_5")
    job = Job(folder, make_tall_forest(24, seed=0), model, global_batch_size=24, **SGD)
    shared, plain = (run_on_gpus(job, max_steps=1, share_prefixes=on) for on in (True, False))
    assert shared.summary["prefix_saving"] > 0.1
    for name in "loss", "grad_norm":
        assert shared.column(name) == pytest.approx(plain.column(name), rel=1e-3)


def job_with_dropout(folder):
    model = make_model(folder / "model", attention_dropout=0.2, attention_bias=True)
    return Job(folder, make_rows(21), model, max_steps=5, **SGD)


@pytest.fixture(scope="module")
def with_dropout_on_the_cpu(tmp_path_factory):
    return job_with_dropout(tmp_path_factory.mktemp("cpu")).run(1)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (1, {"strategy": "ddp", "gradient_checkpointing": True}),
        (1, {"strategy": "zero3", **OFFLOAD}),
        (1, {"strategy": "zero3", "offload_param": "cpu"}),
        (2, {"strategy": "ddp"}),
        (2, {"strategy": "zero1", "offload_optimizer": "cpu"}),
        (2, {"strategy": "zero3", **OFFLOAD}),
        (2, {"tp_size": 2}),
        (3, {"strategy": "zero2"}),
        (4, {"strategy": "zero2", "dp_replicate_size": 2, "offload_optimizer": "cpu"}),
        (max(CARD.count, 2), {"strategy": "zero3"}),
    ],
    ids=label,
)
def test_each_layout_matches_the_cpu(folder, with_dropout_on_the_cpu, ranks, layout):
    job, reference = job_with_dropout(folder), with_dropout_on_the_cpu
    run = run_on_gpus(job, ranks, portable_dropout=True, **SMALL_BATCHES, **layout)
    assert_same_curve(run, reference)
    assert_same_change(run.weights, reference.weights, initial_weights(job))


@pytest.mark.parametrize(("precision", "tolerance"), [("no", 1e-3), ("bf16", 1e-2)])
def test_gpt2_trains_with_its_dropout_and_repeats_the_masks(folder, precision, tolerance):
    require_bf16(precision)
    model = make_kind(folder / "model", "gpt2", dict.fromkeys(NO_DROPOUT, 0.1))
    job = Job(folder, model=model, mixed_precision=precision, micro_batch_tokens=80, **SGD)
    kept, recomputed = (
        run_on_gpus(job, max_steps=1, gradient_checkpointing=on) for on in (False, True)
    )
    assert recomputed.column("grad_norm") == pytest.approx(kept.column("grad_norm"), rel=1e-3)
    # Other masks in the second pass would turn the gradient more than they change its norm.
    assert_same_change(recomputed.weights, kept.weights, initial_weights(job), tolerance)
    losses = run_on_gpus(job, max_steps=30, optim="adamw", learning_rate=3e-3).column("loss")
    assert losses[0] == pytest.approx(kept.column("loss")[0], rel=1e-6)
    assert max(losses[-5:]) < 0.8 * losses[0]


def assert_near_fp32(job, precision):
    require_bf16(precision)
    scale = {"loss_scale": 128} if precision == "fp16" else {}
    run, reference = run_on_gpus(job, mixed_precision=precision, **scale), job.run(1)
    tolerance = 2e-2 if precision == "bf16" else 4e-3
    for name in "loss", "grad_norm":
        assert run.column(name) == pytest.approx(reference.column(name), rel=tolerance)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("kind", ["llama", "qwen3", "bloom"])
def test_16_bits_stay_near_fp32(folder, kind, precision):
    sizes = {"hidden_size": 192} if kind == "bloom" else ALIGNED
    model = make_kind(folder / "model", kind, sizes)
    job = Job(folder, make_rows(20, longest=300), model, learning_rate=1e-3, max_steps=4)
    assert_near_fp32(job, precision)


def test_rows_of_one_length_stay_near_fp32(folder):
    """Only these can take cuDNN's attention."""
    model = make_model(folder / "model", **ALIGNED | {"head_dim": 64})
    rows = [{"input_ids": [(start + 3 * i) % 131 for i in range(256)]} for start in range(20)]
    assert_near_fp32(Job(folder, rows, model, learning_rate=1e-3, max_steps=4), "bf16")


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (2, {"strategy": "ddp"}),
        (2, {"strategy": "zero2"}),
        (4, {"strategy": "zero2", "dp_replicate_size": 2}),
    ],
    ids=label,
)
def test_ranks_in_bf16_match_one_rank(folder, ranks, layout):
    require_bf16("bf16")
    model = make_model(folder / "model", **ALIGNED)
    settings = SGD | SMALL_BATCHES | {"learning_rate": 0.01, "global_batch_size": 9, "max_steps": 3}
    job = Job(folder, make_rows(27), model, mixed_precision="bf16", **settings)
    run, reference = run_on_gpus(job, ranks, **layout), run_on_gpus(job)
    assert run.column("loss") == pytest.approx(reference.column("loss"), rel=2e-3)
    assert run.column("grad_norm") == pytest.approx(reference.column("grad_norm"), rel=1e-2)
    assert_same_change(run.weights, reference.weights, initial_weights(job), 4e-2)


@pytest.mark.parametrize(
    ("ranks", "base"),
    [
        (1, {}),
        (1, {"load_in_8bit": True, "strategy": "zero3", "offload_param": "cpu"}),
        (2, {"load_in_4bit": True, "bnb_4bit_use_double_quant": True, "strategy": "zero3"}),
    ],
    ids=label,
)
def test_adapters_match_the_cpu(folder, ranks, base):
    lora = {"lora_r": 8, "lora_target_modules": "all-linear", "lora_dropout": 0.1}
    job = Job(folder, model=make_model(folder / "model", **ALIGNED), **SGD, **lora, **base)
    run, reference = run_on_gpus(job, ranks), job.run(1)
    assert_same_curve(run, reference)
    torch.testing.assert_close(run.adapter, reference.adapter, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("ranks", [2])
def test_a_checkpoint_goes_from_the_cpu_to_gpus_and_back(folder, ranks):
    job = Job(folder, save_steps=2, adam_moment_dtype="bf16", weight_decay=0.3)
    whole = job.run(1)
    middle = run_on_gpus(job, ranks, resume_from_checkpoint=whole.folder / "checkpoint-2")
    last = job.run(1, resume_from_checkpoint=middle.folder / "checkpoint-4")
    for run in middle, last:
        assert run.column("loss")[-2:] == pytest.approx(whole.column("loss")[-2:], rel=1e-3)


@pytest.mark.parametrize("settings", [{"optim": "adamw_8bit"}, OFFLOAD], ids=label)
def test_a_snapshot_on_a_gpu_holds_what_a_checkpoint_would(folder, settings):
    job = Job(folder, **ENDLESS, **settings)
    job.device_flags = [] if CARD.is_gpu else ["--cpu"]
    with job.start(1) as (launcher, run):
        kept = await_snapshot(launcher, after=3)
        kill_worker(launcher, 0)
        restart = await_start(run, 1)
        launcher.terminate()
    assert restart["source"] == "snapshot" and restart["step"] >= kept
    unbroken = run_on_gpus(job, snapshots="no", max_steps=run.summary["step"])
    assert run.column("loss") == pytest.approx(unbroken.column("loss"), rel=1e-3)


def test_tf32_rounds_the_products_a_little(folder, expect_of_a_gpu):
    if CARD.architecture < 80:
        pytest.skip("this card has no TF32")
    job = Job(folder, model=make_model(folder / "model", **ALIGNED), max_steps=1)
    exact, rounded = (run_on_gpus(job, tf32=tf32).column("grad_norm") for tf32 in (False, True))
    assert rounded == pytest.approx(exact, rel=1e-2)
    expect_of_a_gpu("a changed gradient norm", rounded != pytest.approx(exact, rel=1e-7), rounded)


def test_the_host_waits_once_a_step_however_many_micro_batches(folder, expect_of_a_gpu):
    model = make_model(folder / "model", **ALIGNED)
    job = Job(folder, model=model, mixed_precision="fp16", snapshots="no", **SMALL_BATCHES)
    counting = {"LD_PRELOAD": str(BUILD / "tests/libwait-counter.so")}
    short, long = (run_on_gpus(job, max_steps=steps, environment=counting) for steps in (2, 9))
    assert "cannot be preloaded" not in long.stderr
    waits = long.stderr.count("host waits") - short.stderr.count("host waits")
    expect_of_a_gpu("7 more waits in 7 more steps", waits == 7, waits)


def test_running_out_of_memory_gives_the_plan_and_flags_that_fit(folder, expect_of_a_gpu):
    width, rows = (16384, 256) if CARD.is_gpu else (256, 8)
    model = make_model(folder / "model", **ALIGNED | {"intermediate_size": width})
    batch = {"global_batch_size": rows, "per_device_train_batch_size": rows}
    job = Job(folder, make_rows(rows, longest=400), model, max_steps=1, **batch)
    job.settings["skip_memory_check"] = True
    share = 2**31 / CARD.memory_bytes
    job.environment["PYTORCH_CUDA_ALLOC_CONF"] = f"per_process_memory_fraction:{share:f}"
    output = run_on_gpus(job, status=2 if CARD.is_gpu else 0).stderr
    advice = re.findall("ran out of memory: .* were planned.*; add (.*) to make it", output)
    expect_of_a_gpu("advice on memory", advice, output.splitlines()[-1])
    flags = {name: value or True for name, value in re.findall(r"--(\w+) ?(\w*)", "".join(advice))}
    assert run_on_gpus(job, **flags).summary["step"] == 1
