"""--report_to tensorboard, read back by TensorBoard's own loaders."""

import shutil

import pytest
from support.training import Job
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray


def served(folder, tag):
    """As TensorBoard's server loads it."""
    events = plugin_event_accumulator.EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return {"steps": [e.step for e in events.Tensors(tag)]} | {
        "values": [make_ndarray(e.tensor_proto).item() for e in events.Tensors(tag)]
    }


def assert_as_logged(folder, run, tag, field):
    lines = [line for line in run.metrics if field in line]
    assert served(folder, tag) == {
        "steps": [line["step"] for line in lines],
        "values": pytest.approx([line[field] for line in lines], rel=1e-6),
    }


def test_tensorboard_reads_what_the_metrics_hold_across_resumes(tmp_path):
    job = Job(tmp_path, report_to="tensorboard", max_steps=9, save_steps=3, eval_steps=2)
    job.settings["eval_data_path"] = job.settings["data_path"]
    run = job.run(2)
    folder = run.folder / "tensorboard"
    for name in "loss", "grad_norm", "learning_rate", "epoch", "tokens_per_second":
        assert_as_logged(folder, run, f"train/{name}", name)
    scripted = event_accumulator.EventAccumulator(str(folder)).Reload()
    assert [event.step for event in scripted.Scalars("eval/loss")] == [2, 4, 6, 8, 9]
    assert all(0 < event.value < 1 for event in scripted.Scalars("time_share/backward"))

    # Back to step 3, on another course that ends sooner.
    for step in 6, 9:
        shutil.rmtree(run.folder / f"checkpoint-{step}")
    job.run(1, output_dir=run.folder, resume_from_checkpoint="auto", max_steps=5)
    assert run.column("step") == [1, 2, 3, 4, 5]
    assert_as_logged(folder, run, "train/loss", "loss")
    assert_as_logged(folder, run, "eval/loss", "eval_loss")

    job.run(1, output_dir=run.folder, overwrite_output_dir=True, max_steps=2)
    assert len(list(folder.iterdir())) == 1
    assert_as_logged(folder, run, "train/loss", "loss")


def test_other_loggers_get_a_notice_and_logging_dir_is_honoured(tmp_path):
    job = Job(tmp_path, logging_dir=tmp_path / "logs")
    run = job.run(1, report_to='["comet_ml", "TensorBoard"]')
    assert run.stderr.count("report_to comet_ml has no effect") == 1
    assert_as_logged(tmp_path / "logs", run, "train/loss", "loss")
    assert not (run.folder / "tensorboard").exists()

    run = job.run(1, report_to="none", logging_dir=tmp_path / "unused")
    assert "has no effect beside --report_to none" in run.stderr
    assert not (tmp_path / "unused").exists()
    blocked = job.run(2, report_to="all", logging_dir=tmp_path / "rows.jsonl/logs")
    assert blocked.stderr.count("choose another --logging_dir") == 1
