"""`xlaunch.shard` on hand-written modules. The checks are in programs/any_module.py."""

import re

import pytest
from support.engine import PROGRAMS, Workshop, assert_passed

NAMES = re.findall(r"@check\ndef (\w+)\(strategy\)", (PROGRAMS / "any_module.py").read_text())
EVERYWHERE = [
    "tied_frozen_and_unused",
    "blocks_in_any_order",
    "the_script_writes_to_weights_and_state",
]
CHECKS = {
    2: [f"{name}:{strategy}" for name in NAMES for strategy in ("zero3", "zero2")],
    3: [f"{name}:zero3" for name in NAMES]
    + [f"{name}:{s}" for name in EVERYWHERE for s in ("ddp", "zero1")],
    1: ["tied_frozen_and_unused:zero3", "checkpointing:ddp"],
}
for ranks, strategy in ((2, "zero2"), (3, "zero3"), (1, "ddp")):
    CHECKS[ranks].append(f"saved_state:{strategy}:state")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("modules"))
    yield {ranks: shop.engine(ranks, "any_module.py", *checks) for ranks, checks in CHECKS.items()}
    shop.close()


@pytest.mark.parametrize(("ranks", "check"), [(n, check) for n in CHECKS for check in CHECKS[n]])
def test_it_equals_a_plain_copy(jobs, ranks, check):
    assert_passed(jobs[ranks], check)


def test_the_ranks_end_well(jobs):
    for job in jobs.values():
        job.finish()
