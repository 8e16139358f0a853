"""What a rank holds, and that a steady step asks the kernel for no more."""

from pathlib import Path

import pytest
import torch
from support.launching import wait_until
from support.training import Job, make_model, make_unlike_rows, worker_pids

DEEP = {"hidden_size": 504, "intermediate_size": 1536, "num_hidden_layers": 12, "head_dim": 32}


def test_sharding_lowers_the_peak_memory_as_planned(tmp_path):
    job = Job(tmp_path, model=make_model(tmp_path / "model", torch.bfloat16, **DEEP), max_steps=2)
    small = Job(tmp_path / "small").run(1).summary["peak_memory_bytes"]

    def model_bytes(ranks, strategy):
        summary = job.run(ranks, strategy=strategy).summary
        assert summary["peak_memory_bytes"] == pytest.approx(
            summary["planned_memory_bytes"], rel=0.15
        )
        return summary["peak_memory_bytes"] - small

    one, two, four = (model_bytes(ranks, "zero3") for ranks in (1, 2, 4))
    assert two < 0.65 * one
    assert four < 0.40 * one
    assert two < 0.92 * model_bytes(2, "zero2")


def test_activation_checkpointing_lowers_the_peak_memory(tmp_path):
    shape = {"hidden_size": 72, "intermediate_size": 1024, "num_hidden_layers": 12}
    rows = make_unlike_rows(16, 128)
    job = Job(tmp_path, rows, make_model(tmp_path / "model", **shape), max_steps=1)
    kept, recomputed = (
        job.run(
            global_batch_size=16, per_device_train_batch_size=16, gradient_checkpointing=on
        ).summary["peak_memory_bytes"]
        for on in (False, True)
    )
    gate_and_up_bytes = 12 * 16 * 128 * 2 * 1024 * 4
    assert kept - recomputed > 0.7 * gate_and_up_bytes


def test_gradients_take_the_place_of_activations_in_a_single_micro_batch(tmp_path):
    rows = make_unlike_rows(8, 128)
    model = make_model(tmp_path / "model", torch.bfloat16, **DEEP)
    job = Job(tmp_path, rows, model, max_steps=1, strategy="zero3", micro_batch_tokens=256)
    one, two = (job.run(2, global_batch_size=size).summary for size in (4, 8))
    shard_bytes = one["parameters"] * 4 / 2
    for kind in "peak", "planned":
        assert two[f"{kind}_memory_bytes"] - one[f"{kind}_memory_bytes"] > 0.5 * shard_bytes


@pytest.mark.parametrize("strategy", ["zero2", "zero3"])
def test_a_steady_step_faults_in_no_memory(tmp_path, strategy):
    rows = make_unlike_rows(8, 128)
    model = make_model(tmp_path / "model", hidden_size=144, intermediate_size=1024)
    job = Job(tmp_path, rows, model, max_steps=1_000_000, strategy=strategy)
    # A snapshot maps its pages for a moment, which would count too.
    job.settings["snapshots"] = "no"
    with job.start(2) as (launcher, run):

        def faults_after(steps):
            wait_until(lambda: len(run.metrics) >= steps)
            status = Path(f"/proc/{worker_pids(launcher)[1]}/stat").read_text()
            return len(run.metrics), int(status.rpartition(")")[2].split()[7])

        first, before = faults_after(10)
        last, after = faults_after(first + 20)
        launcher.terminate()
    # One layer's gate and up projections alone fill 512 pages.
    assert (after - before) / (last - first) < 20
