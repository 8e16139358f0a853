"""What tiles, offloaded activations and --cp_size save on a long row, and what they leave alone."""

import pytest
import transformers
from support.training import (
    Job,
    assert_identical,
    assert_same_curve,
    make_rows,
    make_unlike_rows,
    save_random_model,
)

LENGTH, LAYERS, HIDDEN, WIDTH = 40_000, 6, 192, 768


def test_each_way_saves_what_the_plan_says(tmp_path):
    # A window keeps attention quick, and changes no tensor's size.
    config = transformers.MistralConfig(
        vocab_size=131,
        hidden_size=HIDDEN,
        intermediate_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=3,
        num_key_value_heads=1,
        sliding_window=16,
    )
    job = Job(
        tmp_path,
        make_unlike_rows(1, LENGTH),
        save_random_model(tmp_path / "model", config),
        max_length=LENGTH,
        global_batch_size=1,
        max_steps=1,
        gradient_checkpointing=True,
        remake_activations=True,
    )
    runs = [
        job.run(tile_tokens=0),
        job.run(),
        job.run(offload_activations=True),
        job.run(2, cp_size=2),
    ]
    whole, tiled, offloaded, split = peaks = [run.summary["peak_memory_bytes"] for run in runs]
    assert peaks == pytest.approx([run.summary["planned_memory_bytes"] for run in runs], rel=0.1)
    layer_input = 4 * LENGTH * HIDDEN
    assert whole - tiled > 4 * LENGTH * 3 * WIDTH
    assert tiled - offloaded > (LAYERS - 3) * layer_input
    assert tiled - split > LAYERS / 2 * layer_input
    for run in runs[1:]:
        assert_same_curve(run, runs[0])


def test_recomputing_and_offloading_leave_every_bit_of_a_tiled_result(tmp_path):
    job = Job(tmp_path, make_rows(10), tile_tokens=9, max_steps=2)
    kept = job.run()
    assert_identical(job.run(gradient_checkpointing=True, recomputed_layers=1), kept)
    offloaded = job.run(gradient_checkpointing=True, offload_activations=True)
    assert "activations offloaded" in offloaded.stderr
    assert_identical(offloaded, kept)


def test_a_run_with_split_rows_resumes_on_any_layout(tmp_path):
    job = Job(tmp_path, save_steps=3)
    whole = job.run(2, cp_size=2)
    assert "rows over 2 ranks" in whole.stderr
    resume = {"resume_from_checkpoint": whole.folder / "checkpoint-3"}
    assert job.run(2, cp_size=2, **resume).column("loss")[-3:] == whole.column("loss")[3:]
    assert job.run(3, **resume).column("loss")[-3:] == pytest.approx(whole.column("loss")[3:], 1e-4)


def test_offloading_without_a_local_disk_is_refused(tmp_path):
    job = Job(tmp_path, gradient_checkpointing=True, offload_activations=True)
    job.environment["TMPDIR"] = "/dev/shm"
    assert "set TMPDIR" in job.refusal()
