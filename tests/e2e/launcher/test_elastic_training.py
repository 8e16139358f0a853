"""`xlaunch train` itself on three machines, through the faults that the launcher is there for."""

import os
import signal

from support.launching import child_of, wait_until
from support.network import Cluster
from support.training import make_model, make_rows, write_rows


def test_training_outlives_a_frozen_rank_and_the_loss_of_its_first_node(lab, needs_etcd):
    cluster = Cluster(lab, "etcd")
    command = (
        *("--hang_timeout=4", "--cpu", "train", "--output_dir=out", "--global_batch_size=6"),
        *("--model_name_or_path", make_model(lab.folder / "model")),
        *("--data_path", write_rows(lab.folder / "rows.jsonl", make_rows(64))),
        *("--max_steps=1000000", "--save_steps=5", "--save_total_limit=2"),
    )
    jobs = [cluster.start(index, *command, nodes="2:3", last_call=600) for index in range(3)]
    first, second, third = jobs

    def saved_step():
        steps = [path.name.partition("-")[2] for path in lab.folder.glob("out/checkpoint-*")]
        return max((int(step) for step in steps if step.isdigit()), default=0)

    def await_progress():
        before = saved_step()
        wait_until(lambda: saved_step() > before, second.describe)

    await_progress()
    os.kill(child_of(second.supervisor_pid()), signal.SIGSTOP)
    third.expect("first failure: rank 1 on node1").expect("restart 1 of 3")
    assert "has been stopped by a signal" in third.err
    await_progress()

    cluster.network.cut(cluster.network.hosts[0])
    first.send(signal.SIGKILL)
    second.expect("node 0 (node0) was lost").expect("world size 2")
    await_progress()

    third.send(signal.SIGTERM).finish(143)
    assert f"checkpoint-{saved_step()}" in second.finish(143).err
