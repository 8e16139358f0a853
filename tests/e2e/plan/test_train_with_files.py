"""Other tools' files drive real training."""

import json
import math
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from support.training import Job, assert_same_change, make_model, make_rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def job(tmp_path, model):
    unset = dict.fromkeys(["global_batch_size", "mixed_precision", "learning_rate"])
    return Job(tmp_path, make_rows(48), model, max_steps=2, **unset)


def deepspeed_file(job, config):
    path = job.folder / "ds.json"
    path.write_text(json.dumps(config, indent=1))
    return path


def test_the_batch_triple_holds_against_the_real_number_of_ranks(job):
    triple = {
        "train_batch_size": 8,
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
    }
    assert job.run(2, deepspeed=triple).summary["global_batch_size"] == 8

    path = deepspeed_file(job, triple | {"train_batch_size": 12})
    assert job.refusal(deepspeed=path) == (
        f"xlaunch: global_batch_size=12 ({path}:2: train_batch_size) contradicts "
        f"per_device_train_batch_size=2 ({path}:3: train_micro_batch_size_per_gpu) x "
        f"gradient_accumulation_steps=2 ({path}:4: gradient_accumulation_steps) x "
        "2 data ranks = 8; leave one of the three out"
    )


@pytest.mark.parametrize(("given", "expected"), [("fp32", "fp32"), ("fp16", "auto")])
def test_deepspeeds_type_for_communication_is_kept(job, given, expected):
    run = job.run(deepspeed={"communication_data_type": given}, max_steps=1)
    assert run.summary["settings"]["reduce_dtype"] == expected


def test_plan_and_train_agree_and_derive_the_accumulation(tmp_path, model):
    config = {
        "train_batch_size": 12,
        "train_micro_batch_size_per_gpu": 2,
        "zero_optimization": {"stage": 3},
    }
    rows = [{"input_ids": [i] * 10} for i in range(24)]
    job = Job(tmp_path, rows, model, global_batch_size=None, max_steps=None, deepspeed=config)
    command = ["plan" if word == "train" else word for word in job.command(2)[0]]
    plan = json.loads(subprocess.check_output([*command, "--json"], env=job.environment))
    assert (plan["unmerged_micro_batches"], plan["micro_batches"]) == (3, 1)
    summary = job.run(2).summary
    for name in "strategy", "dp_shard_size", "precision", "micro_batch_tokens", "total_steps":
        assert summary[name] == plan[name]
    assert (summary["global_batch_size"], summary["planned_memory_bytes"]) == (
        12,
        plan["memory_bytes"],
    )


OVERFLOWING = {"fp16": {"enabled": True, "loss_scale": 0, "initial_scale_power": 32}}


def test_a_passing_overflow_skips_updates_until_the_scale_is_low_enough(job):
    run = job.run(2, deepspeed=OVERFLOWING, max_steps=24, per_device_train_batch_size=2)
    assert 10 < run.summary["skipped_updates"] < 24
    assert all(math.isfinite(loss) and loss > 0 for loss in run.column("loss"))
    assert all(tensor.isfinite().all() for tensor in run.weights.values())


def test_a_lasting_overflow_ends_the_run_and_suggests_bf16(job):
    model = make_model(job.folder / "broken")
    with (model / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(torch.tensor([math.inf]).numpy().tobytes())
    command, run = job.command(2, model_name_or_path=model, deepspeed=OVERFLOWING, max_steps=99)
    result = subprocess.run(
        command, env=job.environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode != 0
    assert "bf16" in result.stderr
    assert not (run.folder / "model.safetensors").exists()


def test_deepspeeds_optimizer_decays_every_tensor_and_may_skip_bias_correction(job, model):
    def train(**params):
        config = {"optimizer": {"type": "Adam", "params": {"lr": 0.01, "eps": 1e-30, **params}}}
        return job.run(deepspeed=config, max_steps=1, mixed_precision="no").weights

    # Without the correction, the first step is (1 - beta1) / sqrt(1 - beta2) times as long.
    initial, plain = load_file(model / "model.safetensors"), train()
    longer = 0.1 / math.sqrt(0.001)
    expected = {name: 0.9 * old + longer * (plain[name] - old) for name, old in initial.items()}
    assert_same_change(train(weight_decay=10, bias_correction=False), expected, initial)


def test_deepspeeds_schedule_keeps_its_own_length(job):
    params = {
        "warmup_max_lr": 0.01,
        "warmup_num_steps": 2,
        "total_num_steps": 6,
        "warmup_type": "linear",
    }
    run = job.run(deepspeed={"scheduler": {"type": "WarmupDecayLR", "params": params}}, max_steps=9)
    shares = [0, 0, 0.5, 1, 0.75, 0.5, 0.25, 0, 0]
    assert run.column("learning_rate") == pytest.approx([0.01 * share for share in shares])


def test_accelerates_fsdp_file_trains_on_the_cpu(job):
    path = job.folder / "fsdp.yaml"
    path.write_text(
        "distributed_type: FSDP\nnum_processes: 2\nmixed_precision: no\n"
        "fsdp_config:\n  fsdp_offload_params: true\n  fsdp_activation_checkpointing: true\n"
    )
    run = job.run(None, launch=["--config_file", path])
    assert (
        "zero3, activation checkpointing in 0 layers, optimizer on the host, weights on the host"
        in run.stderr
    )
    assert (run.summary["dp_shard_size"], run.summary["precision"]) == (2, "fp32")
