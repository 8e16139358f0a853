"""The main job on one GPU, in its default precision, without the Hub."""

import os

from support.large_models import write_model
from support.on_gpus import CARD, launch, run_on_gpus
from support.training import Job, Run, make_rows, write_rows
from workload import SMOLLM2_135M

# The quick start's, but for the larger and more steps that a model needs to learn from nothing.
QUICK_START = {
    "mixed_precision": None,
    "global_batch_size": 8,
    "warmup_steps": 3,
    "learning_rate": 1e-3,
    "max_steps": 45,
}
SMALLER = {"vocab_size": 1024, "num_hidden_layers": 2}


def assert_learnt(run, record_property):
    summary = run.summary
    before, after = summary["eval_loss_before"], summary["eval_loss"]
    record_property("loss", f"{summary['precision']}, held-out loss {before:.3f} -> {after:.3f}")
    assert summary["device"] == CARD.name
    assert after < before / 2


def test_quick_start_shape_learns_from_random_weights(folder, record_property):
    shape = SMOLLM2_135M | {"model_type": "llama"} | ({} if CARD.is_gpu else SMALLER)
    job = Job(folder, make_rows(72, longest=100), write_model(folder / "model", shape))
    held_out = write_rows(folder / "held_out.jsonl", make_rows(16, seed=1, longest=100))
    assert_learnt(run_on_gpus(job, eval_data_path=held_out, **QUICK_START), record_property)


def test_quick_start_learns_its_chats_with_the_built_in_model(folder, record_property):
    # Offline and with an empty cache, the quick start takes its small built-in model.
    empty = dict.fromkeys(("XLAUNCH_CACHE_DIR", "HF_HUB_CACHE"), str(folder / "cache"))
    run = Run(folder / "run")
    launch(["train", "--max_steps=60", "--output_dir", run.folder], run.folder, os.environ | empty)
    assert_learnt(run, record_property)
