"""Only as many layers run again as memory demands, and none below the lowest that is trained."""

import pytest
from support.every_family import NEWER, make_any
from support.training import Job, assert_identical, make_model, make_rows, make_unlike_rows

DEEP = {"hidden_size": 72, "intermediate_size": 2048, "num_hidden_layers": 12}
# What the MLP of one such layer keeps of a batch, at least.
LAYER_BYTES = 16 * 128 * 2 * 2048 * 4


def deep_job(folder, **settings):
    model = make_model(folder / "model", **DEEP)
    batch = {"global_batch_size": 16, "per_device_train_batch_size": 16, "max_steps": 2}
    return Job(
        folder, make_unlike_rows(16, 128), model, remake_activations=True, **batch, **settings
    )


def peak_of(run):
    peak = run.summary["peak_memory_bytes"]
    assert peak == pytest.approx(run.summary["planned_memory_bytes"], rel=0.1)
    return peak


@pytest.mark.parametrize("kind", NEWER)
def test_the_number_of_recomputed_layers_leaves_every_bit_of_the_result(tmp_path, kind):
    job = Job(tmp_path, make_rows(10), make_any(tmp_path / "model", kind), max_steps=2)
    plain = job.run()
    some = job.run(gradient_checkpointing=True, recomputed_layers=1)
    assert (plain.summary["recomputed_layers"], some.summary["recomputed_layers"]) == (0, 1)
    assert_identical(some, plain)


@pytest.mark.parametrize(("ranks", "strategy"), [(1, "ddp"), (2, "zero3")])
def test_each_recomputed_layer_saves_its_activations_as_planned(tmp_path, ranks, strategy):
    job = deep_job(tmp_path, strategy=strategy, gradient_checkpointing=True)
    runs = [job.run(ranks, recomputed_layers=count) for count in (None, 5, 11)]
    assert runs[0].summary["recomputed_layers"] == 0
    assert "activation checkpointing in 5 layers" in runs[1].stderr
    none, five, eleven = map(peak_of, runs)
    assert none - five > 0.9 * 5 * LAYER_BYTES / ranks
    assert five - eleven > 0.9 * 6 * LAYER_BYTES / ranks
    for run in runs[1:]:
        assert_identical(run, runs[0])


def test_layers_below_the_lowest_adapter_keep_nothing(tmp_path):
    job = deep_job(tmp_path, lora_r=2)
    every, top = (
        peak_of(job.run(lora_target_modules=rf".*layers\.{layers}\..*_proj"))
        for layers in (r"\d+", "1[01]")
    )
    assert every - top > 0.9 * 10 * LAYER_BYTES
