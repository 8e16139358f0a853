"""Scripts in the shape of the five public reports, unchanged, against one plain process."""

import shlex

import pytest
import torch
from safetensors.torch import load_file
from support.engine import PROGRAMS, Workshop, assert_same_training
from support.product import shared

BLOOM_FLAGS = (
    "--report_to none --use_cpu true --disable_tqdm true --num_train_epochs 1 --save_steps 3 "
    "--per_device_train_batch_size 1 --save_total_limit 1 --learning_rate 2e-3 --warmup_steps 0.2 "
    "--lr_scheduler_type cosine --logging_steps 1"
)
FSDP_FLAGS = "--fsdp 'full_shard auto_wrap'"
CASES = ["1", "2", "3", "4", "4_reply", "5"]
# The 8-bit product scales each row of a micro-batch, and 4-bit weights make gradients noisy.
TOLERANCES = {"2": 1e-3, "4": 1e-3}
DEATH = {"DIE_AT": "4"}
SAID = {
    "1": "plan for LlamaForCausalLM: zero2",
    "2": "PeftModelForCausalLM runs its own Python forward, because it has PEFT adapters",
    "3": "BloomForCausalLM runs on native blocks",
    "4": "plan for PeftModelForCausalLM: zero3",
    "4_reply": "LlamaForCausalLM runs on native blocks",
    "5": "LlamaForCausalLM runs on native blocks",
}


def command(case, ranks, mesh=None):
    """One rank is the plain process, which gets no file for DeepSpeed or FSDP."""
    words = [f"case_{case}.py", f"on-{ranks}/{case}"]
    if case == "3":
        words[1:] = ["--output_dir", words[1], "--gradient_accumulation_steps", 12 // ranks]
        words += shlex.split(f"{BLOOM_FLAGS} {FSDP_FLAGS * (ranks > 1)}")
    elif ranks > 1 and case.startswith("4"):
        words.append(shared(f"cases/4-zero3_{'offload' if case == '4' else 'bf16'}.json"))
    elif ranks > 1 and case == "5":
        words += [
            shared("cases/5-fsdp_config.json"),
            *(mesh or {2: (1, 1, 2), 3: (1, 3, 1)}[ranks]),
        ]
    return list(map(str, words))


def launch_file(name):
    return "--config_file", shared(f"cases/{name}"), "--mixed_precision", "no"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Workshop(
        tmp_path_factory.mktemp("cases"), ["chat", "wide", "bloom", "falcon-7b", "llama"]
    )
    shop.plain("in_turn.py", *(shlex.join(command(case, 1)) for case in CASES))
    yield shop
    shop.close()


def assert_as_plain(shop, case, ranks):
    folders = (shop.folder / f"on-{count}/{case}" for count in (ranks, 1))
    assert_same_training(*folders, TOLERANCES.get(case, 1e-4))


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_survive_a_killed_worker(shop, case):
    flags = {"1": launch_file("1-fsdp.yaml"), "2": ("--strategy", "zero3")}.get(case, ())
    job = shop.engine(2, *command(case, 2), flags=("--max_restarts", 1, *flags), env=DEATH).finish()
    assert (shop.folder / f"on-2/{case}/died").exists()
    assert job.err.count("plan for ") == 2
    assert SAID[case] in job.err
    assert_as_plain(shop, case, 2)


def test_three_ranks_survive_a_killed_worker(shop):
    flags = ("--max_restarts", 1, *launch_file("1-deepspeed_stage0.yaml"))
    shop.engine(3, *command("1", 3), flags=flags, env=DEATH).finish()
    others = [shlex.join(command(case, 3)) for case in CASES[1:]]
    shop.engine(3, "in_turn.py", *others, flags=("--max_restarts", len(others)), env=DEATH).finish()
    for case in CASES:
        assert (shop.folder / f"on-3/{case}/died").exists()
        assert_as_plain(shop, case, 3)

    pickled = torch.load(shop.folder / "on-3/3/pytorch_model.bin", weights_only=True)
    for name, tensor in load_file(shop.folder / "on-3/3/final/model.safetensors").items():
        assert torch.equal(pickled[name], tensor)


def test_a_warm_restart_gets_the_engine_too(shop):
    script, _, file = command("4", 2)
    death = DEATH | {"DIE_AFTER": "spares-are-ready"}
    flags = ("--num_processes=2", "--engine=native", "--max_restarts=1")
    job = shop.start(*flags, PROGRAMS / script, "warm", file, env=death).expect("plan for ")
    job.expect("keeping 2 spare interpreters")
    shop.write(death["DIE_AFTER"], "")
    assert "starts cold" not in job.finish().err
    assert "will have to import" not in job.err
    assert job.err.count("plan for ") == 2
    assert_same_training(shop.folder / "warm", shop.folder / "on-1/4", TOLERANCES["4"])


def test_an_accelerators_state_resumes_on_more_ranks(shop):
    script, _, file = command("4_reply", 2)
    shop.engine(2, script, "grown", file, env=DEATH).finish(137)
    shop.engine(3, script, "grown", file).finish()
    assert_same_training(shop.folder / "grown", shop.folder / "on-1/4_reply")


def test_replicas_with_tensor_parallelism_and_no_sharding(shop):
    """What the fifth user really wanted."""
    shop.engine(4, *command("5", 4, mesh=(2, 1, 2))).finish()
    assert_as_plain(shop, "5", 4)
