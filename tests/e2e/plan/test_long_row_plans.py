"""What `plan` makes of long rows: tiles, offloaded activations and --cp_size."""

import pytest
from support.planning import LLAMA_7B

LORA = "--use_peft --per_device_train_batch_size 1"


@pytest.fixture
def plan_for(planner):
    model = planner.model("7b", LLAMA_7B | {"max_position_embeddings": 1 << 22})
    return lambda length, *flags: planner.plan(LORA, f"--max_length {length}", *flags, model=model)


def test_auto_offloads_activations_only_where_they_would_not_fit(plan_for):
    short, long = plan_for(100_000), plan_for(400_000)
    assert (short["gradient_checkpointing"], short["offload_activations"]) == (True, False)
    assert (long["offload_activations"], long["offload_optimizer"]) == (True, "none")
    assert long["fits"]
    assert "auto adds --gradient_checkpointing --offload_activations" in long.stderr
    inputs = long["recomputed_layers"] * 400_000 * 4096 * 2
    assert long["host_memory_bytes"] - short["host_memory_bytes"] == inputs > 0
    assert not plan_for(400_000, "--offload_activations false")["fits"]
    assert not plan_for(400_000, "--assume_host_memory 64GiB")["fits"]


def test_a_named_strategy_is_advised_to_offload_activations(plan_for):
    plan = plan_for(400_000, "--strategy ddp")
    assert plan["nearest_fit"] == "--gradient_checkpointing --offload_activations"


def test_tiles_lower_the_memory_of_a_long_row_alone(plan_for):
    def activations(length, *flags):
        lean = "--gradient_checkpointing --recomputed_layers all"
        return plan_for(length, lean, *flags)["parts"]["activations"]

    assert activations(4096) == activations(4096, "--tile_tokens 0")
    assert activations(200_000) < 0.85 * activations(200_000, "--tile_tokens 0")


def test_a_team_divides_the_activations_and_counts_once_in_the_batch(plan_for):
    lean = "--num_processes 8 --strategy zero3 --gradient_checkpointing --recomputed_layers all"
    alone, split = (plan_for(200_000, lean, f"--cp_size {size}") for size in (1, 4))
    assert (alone["global_batch_size"], split["global_batch_size"]) == (8, 2)
    assert split["dp_shard_size"] == 8
    assert split["parts"]["activations"] < 0.28 * alone["parts"]["activations"]
    assert split["sent_bytes_per_step"] > alone["sent_bytes_per_step"]


def test_a_row_that_fits_no_rank_is_advised_to_be_split(plan_for):
    advice = plan_for(1_500_000, "--num_processes 8")["advice"][0]
    assert (advice["flags"], advice["changes_result"]) == (
        "--cp_size 4 --global_batch_size 8",
        False,
    )


def test_more_machines_are_advised_together_with_splitting(plan_for):
    advice = plan_for(1_500_000, "--num_processes 2")["advice"][-1]
    assert "on 2 such machines, with each row split over 4 ranks" in advice["how"]
    assert "--cp_size 4" in advice["flags"]


def test_the_test_command_tries_a_teams_exchange(planner):
    lines = planner.call("--cpu --num_processes 2 test --cp_size 2").stdout.splitlines()
    assert lines[-2].split()[:3] == ["team", "2", "all-to-all"]


@pytest.mark.parametrize("name", ["cp_size", "sp_size"])
def test_accelerates_ranks_of_a_row_shard_the_model_too(planner, name):
    sizes = {"dp_replicate_size": 2, "dp_shard_size": 2, name: 2}
    plan = planner.plan("--num_processes 8 --parallelism_config", sizes)
    assert (plan["dp_replicate_size"], plan["dp_shard_size"], plan["cp_size"]) == (2, 4, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num_processes 3 --cp_size 2", "cp_size 2 does not divide the 3 data rank(s)"),
        ("--offload_activations", "needs --gradient_checkpointing"),
        ("--num_processes 2 --ep_size 2 --tile_tokens 64", "needs --ep_size 1"),
    ],
)
def test_settings_for_long_rows_that_cannot_hold_are_refused(planner, flags, message):
    assert message in planner.refusal(flags)
