"""The bytes that `train` really sends between two nodes, as the kernel counts them."""

from pathlib import Path

import pytest
from support.network import Network
from support.product import XLAUNCH
from support.training import Job, make_model

WIDE = {"hidden_size": 192, "intermediate_size": 1024, "head_dim": 16}
SHORT_RUN, LONG_RUN = 1, 5


def sent_bytes(host):
    lines = Path(f"/proc/{host.pid}/net/dev").read_text().splitlines()
    return int(next(line for line in lines if "eth0:" in line).split()[9])


def train_on(lab, hosts, job, local_ranks, **settings):
    """Returns the run, and the bytes that the second node sent."""
    command, run = job.command(0, **settings)
    before = sent_bytes(hosts[1])
    launchers = [
        lab.start(
            *("--nnodes", 2, "--node_rank", rank, "--nproc_per_node", local_ranks),
            *("--master_addr", hosts[0].address, "--master_port", 29500 + job.runs, *command[1:]),
            program=(*host.prefix, XLAUNCH),
        )
        for rank, host in enumerate(hosts)
    ]
    for launcher in launchers:
        launcher.finish()
    return run, sent_bytes(hosts[1]) - before


@pytest.mark.parametrize(
    ("local_ranks", "layout", "bytes_per_parameter"),
    [
        # Half of the gradient goes out to be summed, and half of the sums or weights comes after.
        (1, {"strategy": "ddp"}, 2),
        (1, {"strategy": "ddp", "reduce_dtype": "fp32"}, 4),
        (1, {"strategy": "zero2"}, 2),
        # With the terms of a node's two ranks summed first, it is no more. Weights go round a ring.
        (2, {"strategy": "zero2"}, 1 + 1.5),
    ],
)
def test_gradients_cross_the_network_in_16_bits(
    lab, tmp_path, local_ranks, layout, bytes_per_parameter
):
    hosts = Network(lab, 2).hosts
    model = make_model(tmp_path / "model", **WIDE)
    job = Job(tmp_path, model=model, mixed_precision="bf16", optim="sgd", snapshots="no", **layout)
    (_, short), (run, long) = (
        train_on(lab, hosts, job, local_ranks, max_steps=steps) for steps in (SHORT_RUN, LONG_RUN)
    )
    sent = (long - short) / (LONG_RUN - SHORT_RUN) / run.summary["parameters"]
    print(f"{layout} on 2 x {local_ranks} ranks: {sent:.2f} bytes a parameter and update")
    assert sent == pytest.approx(bytes_per_parameter, rel=0.05)

    # Shared memory carries fp32.
    reference = job.run(2 * local_ranks, max_steps=LONG_RUN)
    assert run.column("loss") == pytest.approx(reference.column("loss"), rel=1e-3)
    assert run.column("grad_norm") == pytest.approx(reference.column("grad_norm"), rel=5e-3)
