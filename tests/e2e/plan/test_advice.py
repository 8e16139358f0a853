"""Whatever is offered for a job that does not fit does fit, and keeps to the hardware at hand."""

import shlex

import pytest
from support.planning import TINY_LLAMA

LLAMA_8B = TINY_LLAMA | {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
}
LLAMA_70B = LLAMA_8B | {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
}


def checked_advice(planner, command, config=LLAMA_8B):
    """The advice for `command` on RTX 3090s, once each way has been planned and seen to fit."""
    words = shlex.split(f"--assume_host_memory 64 {command}")
    options = {"model": planner.model("large", config), "device": "rtx3090"}
    plan = planner.plan(words, **options)
    assert not plan["fits"]
    assert plan["nearest_fit"] == plan["advice"][0]["flags"]
    for way in plan["advice"]:
        followed = planner.plan(words, shlex.split(way["flags"]), **options)
        assert followed["fits"], way
        assert (followed["memory_bytes"], followed["nodes"]) == (way["memory_bytes"], way["nodes"])
        if not way["changes_result"]:
            kept = ["global_batch_size", "trained_parameters"]
            assert followed.pick(kept) == plan.pick(kept)
    return plan["advice"]


def test_an_8b_model_on_two_gaming_cards_is_led_to_lora(planner):
    ways = checked_advice(planner, "--num_processes 2")
    assert [way["how"] for way in ways[:2]] == ["with LoRA", "with QLoRA"]
    assert [way["nodes"] > 1 for way in ways] == [False] * (len(ways) - 1) + [True]
    command = "--num_processes 2 plan --assume_device rtx3090 --assume_host_memory 64"
    text = planner.call(command, "--model_name_or_path large").stdout
    assert "It would with LoRA: --use_peft" in text.splitlines()[-1]
    assert all(way["flags"] in text for way in ways)


@pytest.mark.parametrize(
    "command",
    [
        "--nnodes 1 --nproc_per_node 2",
        "--num_processes 2 --per_device_train_batch_size 2 --gradient_accumulation_steps 4",
        "--num_processes 2 --per_device_train_batch_size 1 --gradient_accumulation_steps 1",
        "--num_processes 8 --use_deepspeed --zero_stage 1",
        "--num_processes 8 --fsdp shard_grad_op",
        "--num_processes 2 --fsdp 'shard_grad_op offload'",
        "--num_processes 2 --strategy ddp --use_peft false",
    ],
)
def test_the_flags_agree_with_those_of_the_command(planner, command):
    ways = checked_advice(planner, command)
    assert {"with LoRA", "with QLoRA"} < {way["how"] for way in ways}


def test_an_adapter_that_is_too_large_is_led_to_four_bits(planner):
    ways = checked_advice(planner, "--num_processes 2 --use_peft --load_in_8bit", LLAMA_70B)
    assert "--load_in_4bit" in ways[0]["flags"]


def test_cutting_the_examples_is_the_last_resort_on_one_machine(planner):
    ways = checked_advice(planner, "--use_peft --load_in_4bit --max_length 262144")
    assert [way["flags"].split()[0] for way in ways] == ["--max_length", "--num_machines"]
    assert "--cp_size" in ways[1]["flags"]


@pytest.mark.parametrize("size", ["--num_processes", "--nproc_per_node"])
def test_idle_gpus_come_before_an_adapter(gpus, size):
    gpus.having("4xv100").with_cuda()
    options = {"model": gpus.model("large", LLAMA_8B | {"num_hidden_layers": 20}), "device": None}
    job = f"{size} 1 --offload_optimizer none --offload_param none"
    # A host with the memory for it is first asked to hold the optimizer.
    way = gpus.plan(job, **options)["advice"][0]
    followed = gpus.plan(job, way["flags"], **options)
    assert followed["fits"] and not way["changes_result"]
    assert followed["world_size"] == (1 if "--offload_optimizer cpu" in way["flags"] else 4)
