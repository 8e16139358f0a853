"""The five reported jobs, with their real models' shapes and their hardware, each fit."""

import json
import re

import pytest
import yaml
from support import reports
from support.desk import read_recipe
from support.planning import job
from support.product import ROOT, shared

INPUTS = ("data_path", "dataset_name", "eval_data_path", "column_templates")
# A recipe may add these to what its report says.
REPORTING = ("output_dir", "logging_steps", "eval_strategy")


def model(desk, name, **sizes):
    """`sizes` make the real model of a config that was cut down."""
    config = json.loads(shared(f"corpus/models/{name}/config.json").read_text())
    return desk.model(name, config | sizes)


def plan_both(desk, name, report, *launch, apart=(), **options):
    """The report's plan, once the recipe's is known to be the same but for the settings `apart`.

    Neither has data, so that every example is taken to have the greatest length."""
    recipe = {k: v for k, v in read_recipe(f"configs/cases/{name}.yaml").items() if k not in INPUTS}
    ours = desk.plan(desk.write("recipe.yaml", yaml.dump(recipe)), *launch, **options)
    theirs = desk.plan(*report, *launch, **options)
    assert ours["fits"] and theirs["fits"]
    row = re.search(rf"^\| \[{name}\].*\|(.*)\|$", (ROOT / "docs/cases.md").read_text(), re.M)
    stated = [float(figure) for figure in re.findall(r"\d+\.\d", row[1])]
    assert pytest.approx(ours["least_memory_bytes"] / 2**30, rel=0.05) in stated, (
        "update docs/cases.md"
    )
    # Precision has several spellings, so the resolved one is compared.
    names = {"precision", "trained_parameters", *ours["settings"]} - {
        "mixed_precision",
        "bf16",
        "fp16",
    }
    names -= {*REPORTING, *apart}
    if "global_batch_size" in apart:
        # How many rows can run together follows from it.
        names.remove("micro_batch_tokens")
        assert ours["least_memory_bytes"] == theirs["least_memory_bytes"]
    assert ours.pick(names) == theirs.pick(names)
    return theirs


@pytest.mark.parametrize(
    ("name", "strategy", "ranks"),
    [
        ("single", "ddp", 1),
        ("multi_gpu", "ddp", 2),
        ("deepspeed_stage0", "ddp", 2),
        ("fsdp", "zero2", 2),
    ],
)
def test_case_1_fits_its_cards_under_every_file(desk, name, strategy, ranks):
    launch = ("--assume_host_memory 31 --config_file", shared(f"cases/1-{name}.yaml"))
    apart = ["global_batch_size"] if ranks == 1 else []
    plan = plan_both(desk, "1-consults", reports.consults(), *launch, apart=apart, device="rtx3090")
    expected = job(strategy, ranks, parameters=1_100_048_384)
    assert plan.pick(expected) == expected


def test_case_1_is_led_from_accelerates_estimate_to_the_plan(desk):
    assert "use `xlaunch plan " in desk.call("estimate-memory model", status=2).stderr


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_case_2_fits_its_v100s_in_fp16(desk, ranks):
    plan = plan_both(
        desk,
        "2-qlora",
        reports.qlora(),
        f"--num_processes {ranks}",
        apart=["global_batch_size", "gradient_accumulation_steps", "optim"],
        model=model(desk, "sgl-project-ome--Mistral-7B-v0.1"),
        device="v100-32gb",
    )
    expected = {"precision": "fp16", "global_batch_size": 64 * ranks, "total_steps": 250}
    expected["trained_parameters"] = 32 * 8 * (3 * 4096 + 1024)
    assert plan.pick(expected) == expected
    # Four bits for each of 7 billion weights, and two bytes for the embeddings'.
    assert 3.75 < plan["parts"]["weights"] / 2**30 < 4.05
    assert "--num_train_epochs 3 has no effect beside --max_steps 250" in plan.stderr


def test_case_3_fits_even_small_cards_with_the_flags_of_its_report(desk):
    name = "intel-intel-extension-for-pytorch--bloom-CUT-DOWN"
    plan = plan_both(
        desk,
        "3-instructions",
        reports.instructions(),
        "--nproc_per_node=4 --master_port=12345",
        apart=["cache_dir"],
        model=model(desk, name, n_embed=1536, n_layer=24),
        device="t4",
    )
    expected = job("zero3", 4, "fp16", parameters=1_065_314_304, global_batch_size=128)
    expected |= {"max_length": 512, "warmup_ratio": 0.03, "save_total_limit": 1}
    assert plan.pick(expected) == expected


def test_case_4_multiplies_its_batch_by_all_three_nodes(desk):
    sizes = {"n_head": 71, "num_attention_heads": 71, "n_layer": 32, "num_hidden_layers": 32}
    plan = plan_both(
        desk,
        "4-lora-offload",
        reports.lora_offload(),
        "--nnodes 3 --nproc_per_node 1",
        # One is spelt apart, and the other has no decay to act on.
        apart=["lora_target_modules", "weight_decay_all"],
        model=model(desk, "intel-intel-extension-for-pytorch--falcon-7b-CUT-DOWN", **sizes),
        device="a100-40gb",
    )
    expected = job("zero3", 3, "fp32", global_batch_size=9, max_grad_norm=0, warmup_steps=0)
    expected |= {"learning_rate": 2e-4, "lr_scheduler_kwargs": {"warmup_type": "linear"}}
    expected |= {"offload_optimizer": "cpu", "offload_param": "cpu"}
    expected |= {"parameters": 6_921_720_704, "trained_parameters": 16_318_464}
    assert plan.pick(expected) == expected


@pytest.mark.parametrize("nodes", [4, 8])
def test_case_4_lets_the_flag_beat_the_rate_in_the_file(desk, nodes):
    plan = plan_both(
        desk,
        "4-new-tokens",
        reports.new_tokens(),
        f"--nnodes {nodes} --nproc_per_node 4",
        model=model(desk, "inference-sim-inference-sim--Llama-2-7b-hf"),
        device="a10g",
    )
    expected = job("zero3", 4 * nodes, global_batch_size=64 * nodes, learning_rate=5e-6)
    expected |= {"offload_optimizer": "cpu", "offload_param": "none"}
    expected |= {"adam_beta1": 0.99, "weight_decay": 1e-6, "warmup_steps": 100}
    assert plan.pick(expected) == expected
    path = shared("cases/4-zero3_bf16.json")
    assert f"--learning_rate=5e-6 overrides {path}:19: optimizer.params.lr=1e-05" in plan.stderr


def test_case_5_lets_the_mesh_sizes_beat_no_shard(desk):
    llama = model(desk, "sgl-project-ome--Llama-3.2-1B-Instruct")
    plan = plan_both(desk, "5-mesh", reports.mesh(), "--nproc_per_node 8", model=llama, device="t4")
    mesh = {"dp_replicate_size": 2, "dp_shard_size": 2, "tp_size": 2}
    expected = job("zero3", 8, "fp16", parameters=1_235_814_400, **mesh)
    assert plan.pick(expected) == expected
    assert "dp_shard_size=2 overrides --fsdp=no_shard" in plan.stderr
