"""transformers' models in the engine. The checks are in programs/language_models.py."""

import pytest
from support.engine import Workshop, assert_passed
from support.every_family import CONFIGS

# transformers loads these with their vision towers, which have no native blocks.
WITH_VISION = ("gemma3", "gemma4", "gemma4_unified")
CHECKS = {
    2: [
        # First, while the allocator keeps nothing of other checks.
        "quantised_stays_in_its_file:large:8",
        *(f"native:{kind}:zero3" for kind in CONFIGS if kind not in WITH_VISION),
        *(
            f"own_forward:{kind}:zero3"
            for kind in ("llama", "gpt2", "mixtral", "qwen3_5", *WITH_VISION)
        ),
        *(f"native:llama:{layout}" for layout in ("ddp", "zero1", "zero2", "tp_size")),
        "native:qwen3_moe:ep_size",
        "padded_left_packed_and_checkpointed",
        "a_loss_on_the_logits",
        "changed_models_run_their_own_forward",
        "mixed_precision",
        "adapters:zero2",
        "changed_before_it_is_sharded",
        *(f"quantised_stays_in_its_file:{kind}" for kind in ("gpt2:4", "gpt2:8")),
        "quantised_moved_and_resumed",
        "saved_whole:llama",
        "saved_whole:mixtral",
        "destroyed_group",
    ],
    3: [
        # It must outweigh the pages of files that a writer touches between two rounds of paging.
        "no_rank_holds_the_model:larger",
        "native:llama:zero3",
        "native:llama:tp_size",
        "own_forward:bloom:zero3",
        "adapters:zero3",
    ],
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("models"), [*CONFIGS, "wide", "large", "larger"])
    yield {n: shop.engine(n, "language_models.py", *checks) for n, checks in CHECKS.items()}
    shop.close()


@pytest.mark.parametrize(("ranks", "check"), [(n, check) for n in CHECKS for check in CHECKS[n]])
def test_it_equals_a_plain_copy(jobs, ranks, check):
    assert_passed(jobs[ranks], check)


def test_the_path_is_named_with_its_reason(jobs):
    said = jobs[2].finish().err
    assert (
        "LlamaForCausalLM runs on native blocks and the fused loss, because it is an unmod" in said
    )
    # Once for each model.
    for reason, models in (
        ("model.layers.0.mlp has a hook", 2),
        ("model.norm.variance_epsilon is not what its config gives", 1),
        ("model.layers.0.mlp.act_fn is a ReLU", 1),
        ("the script trains on the logits", 1),
    ):
        assert (
            said.count(f"LlamaForCausalLM runs its own Python forward, because {reason}") == models
        )
