"""`xlaunch plan`, and the same check before `train`."""

import json
import shutil

import pytest
from support.mock_hub import REPO, MockHub
from support.planning import GIANT, LLAMA_7B
from support.product import ROOT

GIB = 2**30
PARAMETERS = 1_100_048_384
SHORT = "--per_device_train_batch_size 1 --max_length 128"


@pytest.mark.parametrize(
    ("strategy", "weights", "gradients", "optimizer", "sent"),
    [
        ("ddp", 2, 4, 12, 6),
        ("zero1", 2, 4, 3, 4.5),
        ("zero2", 2, 1, 3, 7.5),
        ("zero3", 1, 1, 2, 12),
    ],
)
def test_bytes_per_parameter_are_zeros(planner, strategy, weights, gradients, optimizer, sent):
    plan = planner.plan(
        SHORT,
        "--num_processes 4 --gradient_accumulation_steps 2 --micro_batch_tokens 128 --strategy",
        strategy,
    )
    parts = plan["parts"]
    found = [parts["weights"], parts["gradients"], parts["optimizer"], plan["sent_bytes_per_step"]]
    expected = [weights, gradients, optimizer, sent]
    assert [count / PARAMETERS for count in found] == pytest.approx(expected, rel=1e-3)
    assert sum(parts.values()) == plan["memory_bytes"]


@pytest.mark.parametrize(
    ("device", "ranks", "sent"),
    [
        ("h100", "--num_processes 4", 0.75 * (2 + 4)),
        ("l40s", "--num_processes 4", 0.75 * (2 + 2)),
        ("h100", "--nnodes 2 --nproc_per_node 2", 0.75 * (2 + 2)),
    ],
)
def test_gradients_are_sent_in_16_bits_but_over_nvlink(planner, device, ranks, sent):
    plan = planner.plan(SHORT, ranks, "--strategy zero2", device=device)
    assert plan["sent_bytes_per_step"] / PARAMETERS == pytest.approx(sent, rel=1e-3)


def test_merged_accumulation_steps_send_the_bytes_of_one(planner):
    job = f"{SHORT} --num_processes 4 --strategy zero3"
    merged = planner.plan(job, "--gradient_accumulation_steps 16")
    assert (merged["unmerged_micro_batches"], merged["micro_batches"]) == (16, 1)
    assert merged["sent_bytes_per_step"] == planner.plan(job)["sent_bytes_per_step"]


def test_offload_moves_state_from_the_gpu_to_the_host(planner):
    kept = planner.plan("--num_processes 2 --strategy zero2")
    moved = planner.plan("--num_processes 2 --strategy zero2 --offload_optimizer cpu")
    assert moved["parts"]["optimizer"] == 0
    saved = kept["memory_bytes"] - moved["memory_bytes"]
    assert moved["host_memory_bytes"] - kept["host_memory_bytes"] == 2 * saved


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (f"--num_processes 8 {SHORT}", ("zero2", False, "none")),
        (f"--num_processes 4 {SHORT}", ("zero3", False, "none")),
        ("--num_processes 8 --per_device_train_batch_size 7", ("zero3", False, "none")),
        # But for NCCL's buffers, this would just fit without checkpointing.
        ("--num_processes 8", ("zero2", True, "none")),
        ("--num_processes 8 --per_device_train_batch_size 12", ("zero2", True, "none")),
        (f"--num_processes 2 {SHORT}", ("zero2", True, "cpu")),
        (
            "--num_processes 7 --gradient_checkpointing false",
            ("zero2", False, "cpu"),
        ),
    ],
)
def test_auto_gives_up_speed_only_when_it_must(planner, flags, expected):
    plan = planner.plan(flags, model=planner.model("7b", LLAMA_7B), device="a100-40gb")
    assert (plan["strategy"], plan["gradient_checkpointing"], plan["offload_optimizer"]) == expected
    assert plan["fits"]
    assert ("auto adds" in plan.stderr) == (expected[1:] != (False, "none"))


def test_as_few_layers_are_recomputed_as_the_spare_memory_allows(planner):
    model = planner.model("7b", LLAMA_7B)

    def plan_for(rows, *more):
        flags = f"--num_processes 8 --strategy zero3 --per_device_train_batch_size {rows}"
        return planner.plan(
            flags, "--gradient_checkpointing", *more, model=model, device="a100-40gb"
        )

    none, some, more = (plan_for(rows) for rows in (1, 8, 24))
    assert 0 == none["recomputed_layers"] < some["recomputed_layers"] < more["recomputed_layers"]
    one_fewer = plan_for(8, f"--recomputed_layers {some['recomputed_layers'] - 1}")
    assert some["memory_bytes"] <= 0.85 * some["available_bytes"] < one_fewer["memory_bytes"]
    every = plan_for(8, "--recomputed_layers all --remake_activations")
    assert (every["recomputed_layers"], every["memory_bytes"]) == (32, some["least_memory_bytes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--recomputed_layers 3", "--gradient_checkpointing"),
        ("--gradient_checkpointing --recomputed_layers some", "a number of layers, or all"),
        ("--gradient_checkpointing --recomputed_layers 33", "the model has 32 layers"),
    ],
)
def test_a_number_of_recomputed_layers_that_cannot_hold_is_refused(planner, flags, message):
    model = planner.model("7b", LLAMA_7B)
    assert message in planner.call("plan --model_name_or_path", model, flags, status=2).stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--num_processes 8 --strategy ddp",
        "--num_processes 1 --strategy zero1",
        "--num_processes 8 --per_device_train_batch_size 512",
        "--num_processes 2 --strategy zero3 --gradient_checkpointing false",
    ],
)
def test_the_flags_that_are_offered_make_it_fit_and_keep_the_batch(planner, flags):
    model = planner.model("7b", LLAMA_7B)
    plan = planner.plan(flags, model=model, device="rtx3090")
    assert not plan["fits"]
    fixed = planner.plan(flags, plan["nearest_fit"], model=model, device="rtx3090")
    assert fixed["fits"]
    assert fixed["global_batch_size"] == plan["global_batch_size"]


def test_each_other_layout_costs_what_its_own_plan_says(planner):
    flags = "--num_processes 4 --global_batch_size 64"
    others = planner.plan(flags)["other_layouts"]
    assert {other["tp_size"] for other in others} == {1, 2, 4}
    costs = ("fits", "memory_bytes", "host_memory_bytes", "sent_bytes_per_step")
    for other in others:
        layout = [f"--{name}={value}" for name, value in other.items() if name not in costs]
        assert planner.plan(flags, layout).pick(other) == other


def test_data_gives_the_steps_and_the_real_length(planner):
    rows = "".join(json.dumps({"input_ids": [1] * (2 + i)}) + "\n" for i in range(21))
    planner.write("rows.jsonl", rows)
    flags = "--num_processes 2 --per_device_train_batch_size 2"
    plan = planner.plan(flags, "--data_path rows.jsonl")
    assert (plan["total_steps"], plan["micro_batch_tokens"]) == (18, 44)
    plan = planner.plan(flags, "--data_path absent.jsonl")
    assert (plan["total_steps"], plan["micro_batch_tokens"]) == (None, 2048)
    assert "absent.jsonl" in plan.stderr
    assert plan["inputs_refused"]
    text = planner.call("plan --model_name_or_path model --assume_device h100 --data_path absent")
    assert "`train` would refuse this job" in text.stdout.splitlines()[-1]


def test_the_text_shows_sources_parts_and_the_verdict(planner):
    planner.write("job.yaml", "model_name_or_path: model\nlearning_rate: 1e-4\n")
    before = set(planner.folder.rglob("*"))
    lines = planner.call(
        "--num_processes 2 plan job.yaml --assume-device=T4 --strategy ddp"
    ).stdout.splitlines()
    assert ["learning_rate", "1e-4", "job.yaml:2"] in [line.split() for line in lines]
    assert ["optimizer", "12.3", "GiB"] in [line.split() for line in lines]
    assert lines[-1].startswith("It does not fit")
    assert "--strategy zero" in lines[-1]
    assert set(planner.folder.rglob("*")) == before


def test_case_2_is_warned_of_its_precision_and_its_steps(planner):
    flags = "--num_processes 4 --bf16 True --max_steps 250 --gradient_accumulation_steps 64"
    plan = planner.plan(SHORT, flags, device="v100-32gb")
    assert plan["precision"] == "fp16"
    precision, steps = plan["warnings"]
    assert "v100-32gb has no bf16" in precision
    assert "4 times the data" in steps
    assert "--global_batch_size 64" in steps
    assert (
        planner.plan("--num_processes 4 --max_steps 250 --global_batch_size 64")["warnings"] == []
    )


def test_too_little_disk_is_a_warning(planner):
    flags = "--max_steps 1000 --save_steps 100 --save_total_limit 2"
    plan = planner.plan(flags, model=planner.model("giant", GIANT), device=None)
    assert "the model and 3 checkpoint(s) need at least" in plan["warnings"][-1]
    assert (plan["fits"], plan["nearest_fit"]) == (False, None)


def test_train_refuses_what_cannot_fit_before_it_looks_for_weights_or_data(planner):
    planner.model("giant", GIANT)
    command = "train --model_name_or_path giant --data_path absent.jsonl"
    [line] = planner.call(command, status=2).stderr.splitlines()
    assert "each rank needs" in line
    assert "--skip_memory_check" in line
    assert "absent.jsonl" in planner.call(command, "--skip_memory_check", status=2).stderr


def test_of_a_hub_model_only_the_config_is_fetched_before_the_verdict(planner):
    hub = MockHub({"config.json": json.dumps(GIANT).encode(), "model.safetensors": b"large"})
    planner.environment |= {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.endpoint}
    try:
        assert not planner.plan(model=REPO)["fits"]
        refused = planner.call("train --data_path rows.jsonl --model_name_or_path", REPO, status=2)
    finally:
        hub.stop()
    assert "each rank needs" in refused.stderr
    assert {request.name for request in hub.requests} == {"config.json"}


def test_the_quick_start_has_a_plan_too(planner):
    plan = json.loads(planner.call("plan --json").stdout)
    assert (plan["fits"], plan["global_batch_size"], plan["total_steps"]) == (True, 8, 270)
    assert not (planner.folder / "runs").exists()


def test_batch_numbers_must_hold_when_there_is_nothing_to_resume(planner):
    flags = f"{SHORT} --gradient_accumulation_steps 2 --global_batch_size 3"
    assert "contradicts" in planner.refusal(flags, "--resume_from_checkpoint auto")


def test_a_recipe_may_name_the_device(planner):
    planner.write("job.yaml", "assume_device: RTX 3090")
    assert planner.plan("job.yaml", device=None)["available_bytes"] == 24 * GIB


def test_a_device_may_be_spelt_as_slurm_sites_do(planner):
    for spelling, device in {
        "a100": "a100-40gb",
        "nvidia_a100_80g": "a100-80gb",
        "A100-SXM4-80GB": "a100-80gb",
        "tesla-v100": "v100-16gb",
        "v100-32": "v100-32gb",
        "nvidia_h100_80gb_hbm3": "h100",
        "geforce_rtx_3090": "rtx3090",
        "rtx_a6000": "a6000",
    }.items():
        assert planner.plan(device=spelling)["device"] == device


def test_an_unknown_device_gets_the_known_ones(planner):
    assert "a100-40gb, a100-80gb" in planner.refusal(device="a101")
    assert "is for `xlaunch plan`" in planner.call("train --assume_device h100", status=2).stderr


def test_offloaded_state_must_fit_the_host(planner):
    job = "--num_processes 2 --per_device_train_batch_size 1 --strategy zero3"
    job += " --offload_optimizer cpu"
    text = planner.call("plan --model_name_or_path model --assume_device rtx3090", job).stdout
    assert "if each node has 20.4 GiB of its own" in text
    assert planner.plan(job, "--assume_host_memory 31GB", device="rtx3090")["fits"]

    short = planner.plan(job, "--assume_host_memory 16", device="rtx3090")
    assert (short["fits"], short["available_host_bytes"]) == (False, 16 << 30)
    assert short["nearest_fit"] == "--offload_optimizer none"
    assert "no amount of memory" in planner.refusal("--assume_host_memory lots")
    assert "goes with" in planner.refusal("--assume_host_memory 16", device=None)


def test_a_resumed_job_keeps_the_batch_and_the_place_of_its_checkpoint(planner):
    shutil.copytree(ROOT / "tests/fixtures/format-1", planner.folder / "old")
    planner.write("old/run/checkpoint-3/manifest.json", "{")
    job = "--num_processes 3 --output_dir old/run --data_path old/rows.jsonl --num_train_epochs 2"

    def plan(*flags):
        found = planner.plan(job, *flags, model="old/model")
        return found["resumed_from_step"], found["global_batch_size"], found["total_steps"]

    # Of 13 rows, the checkpoint has done 10 in two steps.
    assert plan() == (0, 24, 2)
    assert plan("--resume_from_checkpoint auto") == (2, 5, 2 + 1 + 3)
    assert plan("--resume_from_checkpoint old/run/checkpoint-2 --global_batch_size 2") == (
        2,
        2,
        2 + 2 + 7,
    )
    assert "holds no checkpoint" in planner.plan("--resume_from_checkpoint absent").stderr
