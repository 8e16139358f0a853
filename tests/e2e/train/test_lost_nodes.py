"""Jobs that lose a whole node, with no checkpoint on disk to go back to."""

import contextlib

import pytest
from support.launching import free_port
from support.snapshots import (
    ENDLESS,
    await_snapshot,
    await_start,
    finish_beside_unbroken,
)
from support.training import Job, Run, assert_identical, assert_same_change, assert_same_curve


class Nodes(contextlib.ExitStack):
    """Launchers on this machine. The first holds the store."""

    def __init__(self, job, sizes, least, name="run", **settings):
        super().__init__()
        self.job, self.settings = job, settings
        self.run = Run(job.folder / name)
        self.meeting = [
            *("--nnodes", f"{least}:{len(sizes)}", "--rdzv_backend", "c10d", "--rdzv_id", "lost"),
            *("--rdzv_endpoint", f"127.0.0.1:{free_port()}"),
        ]
        self.launchers = [self.start(size, is_host=i == 0) for i, size in enumerate(sizes)]

    def start(self, size, is_host=False):
        flags = [*self.meeting, "--nproc_per_node", str(size)]
        flags += ["--rdzv_conf", f"is_host={is_host},last_call_timeout=600"]
        started = self.job.start(None, launch=flags, output_dir=self.run.folder, **self.settings)
        launcher, _ = self.enter_context(started)
        return launcher

    def stop(self):
        for launcher in self.launchers:
            launcher.terminate()


def assert_finishes_identical(job, run):
    """On three nodes again, since ranks of one node add their gradients in another order."""
    steps = len(run.metrics) + 2
    for name in "run", "unbroken":
        with Nodes(
            job, [1, 1, 1], 3, name, max_steps=steps, resume_from_checkpoint="auto"
        ) as nodes:
            pass
    assert run.summary["step"] == steps
    assert_identical(run, nodes.run)


@pytest.mark.parametrize("strategy", ["ddp", "zero3"])
def test_a_replacement_goes_on_from_the_other_nodes_copies(tmp_path, strategy):
    job = Job(tmp_path, strategy=strategy, optim="adamw_8bit", **ENDLESS)
    with Nodes(job, [1, 1, 1], least=3) as nodes:
        run, launchers = nodes.run, nodes.launchers
        for loss, lost in enumerate([1, 2], start=1):
            kept = await_snapshot(*launchers, after=len(run.metrics))
            launchers[lost].kill()
            launchers[lost] = nodes.start(1)
            restart = await_start(run, loss)
            assert restart["source"] == "snapshot" and restart["step"] >= kept
        assert run.checkpoints == []
        nodes.stop()
    assert ["was lost" in fault["cause"] for fault in run.summary["faults"]] == [True, True]
    assert_finishes_identical(job, run)


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [([1, 2, 1], {"strategy": "zero2"}), ([2, 2], {"strategy": "ddp", "tp_size": 2})],
)
def test_the_nodes_that_remain_go_on_in_another_layout(tmp_path, sizes, settings):
    job = Job(tmp_path, **settings, **ENDLESS)
    with Nodes(job, sizes, least=1) as nodes:
        run = nodes.run
        kept = await_snapshot(*nodes.launchers, after=3)
        nodes.launchers.pop(1).kill()
        restart = await_start(run, 1)
        assert (len(restart["hosts"]), restart["source"]) == (2, "snapshot")
        assert restart["step"] >= kept and run.checkpoints == []
        nodes.stop()
    unbroken = finish_beside_unbroken(job, run, 2)
    assert_same_curve(run, unbroken)
    assert_same_change(run.weights, unbroken.weights, Run(job.model).weights)


def test_a_job_that_ends_with_its_store_s_node_is_saved_by_the_others(tmp_path):
    job = Job(tmp_path, strategy="zero3", **ENDLESS)
    with Nodes(job, [1, 1, 1], least=2) as nodes:
        run = nodes.run
        kept = await_snapshot(*nodes.launchers, after=3)
        nodes.launchers[0].kill()
    assert [launcher.returncode for launcher in nodes.launchers[1:]] == [1, 1]
    (step,) = run.checkpoints
    assert step >= kept
    assert [path.name for path in run.folder.glob(".*")] == [".lock"]
    assert_finishes_identical(job, run)
