"""`xlaunch eval`, and the losses that an export reports, against transformers."""

import json
import math
import re
import subprocess

import peft
import pytest
import torch
import transformers
from support.every_family import make_any
from support.product import XLAUNCH
from support.training import Job, export, make_forest, make_rows, write_rows

ROWS = make_rows(7, seed=3) + make_forest(6)


def plainly(model, rows=ROWS):
    entropy = hits = targets = 0
    for row in rows:
        with torch.no_grad():
            logits = model(torch.tensor([row["input_ids"]])).logits[0, :-1]
        labels = torch.tensor(row["labels"][1:])
        entropy += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
        hits += (logits.argmax(-1) == labels).sum().item()
        targets += (labels >= 0).sum().item()
    loss = entropy / targets
    figures = {"loss": loss, "perplexity": math.exp(loss), "token_accuracy": hits / targets}
    return pytest.approx(figures | {"tokens": targets, "examples": len(rows)}, rel=1e-4)


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager"
    )


def call(job, *words, ranks=1, status=0):
    command = [XLAUNCH, "--cpu", "--num_processes", str(ranks), "eval", *words]
    result = subprocess.run(command, env=job.environment, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def score(job, model, *words, ranks=1):
    data = ["--data_path", job.folder / "test.jsonl", "--mixed_precision", "no"]
    return json.loads(call(job, model, *data, "--json", *words, ranks=ranks).stdout)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    return Job(folder, max_steps=30, eval_data_path=write_rows(folder / "test.jsonl", ROWS))


@pytest.fixture(scope="module")
def run(job):
    return job.run(save_strategy="steps", save_steps=30)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (1, []),
        (3, []),
        (2, ["--strategy", "zero3"]),
        (2, ["--tp_size", "2"]),
        (2, ["--cp_size", "2"]),
    ],
)
def test_any_layout_gives_transformers_figures(job, run, ranks, layout):
    figures = score(job, run.folder, *layout, ranks=ranks)
    assert figures == plainly(load(run.folder))
    assert figures["token_accuracy"] > 0.02


def test_spread_experts_and_ranks_without_rows(job):
    model = make_any(job.folder / "experts", "qwen3_moe")
    figures = score(job, model, "--ep_size", "2", "--max_eval_samples", "1", ranks=2)
    assert figures == plainly(load(model), ROWS[:1])


def test_a_run_or_a_checkpoint_is_scored_on_its_own_held_out_data(job, run):
    for model in run.folder, run.folder / "checkpoint-30":
        loss = json.loads(call(job, model, "--json").stdout)["loss"]
        assert loss == pytest.approx(run.summary["eval_loss"], rel=1e-5)
    before = call(job, job.model, "--data_of", run.folder).stdout
    assert f"loss            {run.summary['eval_loss_before']:.4f}\n" in before
    assert "give --data_path" in call(job, job.model, status=2).stderr


def test_each_source_has_its_figures(job):
    other = write_rows(job.folder / "other.jsonl", make_rows(3))
    sources = json.dumps([str(job.folder / "test.jsonl"), str(other)])
    words = [job.model, "--datasets", sources, "--json", "--mixed_precision", "no"]
    figures = json.loads(call(job, *words).stdout)
    model = load(job.model)
    assert figures.pop("sources") == {"test": plainly(model), "other": plainly(model, make_rows(3))}
    assert figures == plainly(model, ROWS + make_rows(3))


def test_do_train_false_scores_and_writes_nothing(job, run):
    scored = job.run(2, do_train=False)
    assert f"loss            {run.summary['eval_loss_before']:.4f}\n" in scored.stdout
    assert not scored.folder.exists()
    assert "of 23 examples" in job.run(do_train=False, eval_data_path=None).stdout


def test_merging_reports_the_loss_of_what_it_wrote(job, monkeypatch):
    monkeypatch.setenv("XLAUNCH_CACHE_DIR", job.environment["XLAUNCH_CACHE_DIR"])
    adapter = job.run(lora_target_modules="all-linear").folder
    assert score(job, adapter) == plainly(peft.PeftModel.from_pretrained(load(job.model), adapter))
    merged = job.folder / "merged"
    said = export("--merge", "--save_dtype", "bf16", adapter, merged)
    exported, trained = re.search(r"is (\S+) as exported, and (\S+) as trained", said).groups()
    assert float(trained) == pytest.approx(score(job, adapter)["loss"], abs=6e-5)
    assert float(exported) == pytest.approx(plainly(load(merged)).expected["loss"], abs=6e-5)
    assert f"{exported} as exported" in (merged / "README.md").read_text()
    assert "as exported" not in export(
        "--merge", "--measure_loss", "false", adapter, job.folder / "again"
    )


def test_as_trained_is_the_quantised_base_whatever_the_merge_takes(job, monkeypatch):
    monkeypatch.setenv("XLAUNCH_CACHE_DIR", job.environment["XLAUNCH_CACHE_DIR"])
    run = job.run(use_peft=True, load_in_4bit=True)
    said = export("--merge", "--load_in_4bit=false", run.folder, job.folder / "plain")
    exported, trained = re.search(r"is (\S+) as exported, and (\S+) as trained", said).groups()
    assert float(trained) == pytest.approx(run.summary["eval_loss"], abs=6e-5)
    assert exported != trained
    assert (
        "is no adapter"
        in call(job, job.model, "--data_of", run.folder, "--load_in_4bit", status=2).stderr
    )


def test_rounding_reports_its_loss_too(job, run, monkeypatch):
    monkeypatch.setenv("XLAUNCH_CACHE_DIR", job.environment["XLAUNCH_CACHE_DIR"])
    said = export("--save_dtype", "bf16", run.folder, job.folder / "rounded")
    exported = float(re.search(r"is (\S+) as exported", said)[1])
    assert exported == pytest.approx(
        plainly(load(job.folder / "rounded")).expected["loss"], abs=6e-5
    )
