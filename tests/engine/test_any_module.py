"""`xlaunch.shard` on hand-written modules. The checks are in programs/any_module.py."""

import re

import pytest
from support.engine import PROGRAMS, Workshop, assert_passed
from support.launching import free_port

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


def test_two_nodes(tmp_path):
    shop = Workshop(tmp_path)
    checks = [
        f"{name}:zero3" for name in ("tied_frozen_and_unused", "one_rank_evaluates_and_saves")
    ]
    meeting = (
        "--nnodes=2",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
        "--engine=native",
    )
    nodes = [
        shop.start(
            *meeting,
            f"--node_rank={node}",
            "--nproc_per_node=1",
            PROGRAMS / "any_module.py",
            *checks,
        )
        for node in range(2)
    ]
    for node in nodes:
        node.finish()
    for check in checks:
        assert_passed(nodes[0], check)
