"""What the user sees: banner, progress, results, recipes and refusals."""

import json
import os
import pty
import subprocess

import pytest
from support.product import BIN, ROOT, XLAUNCH
from support.training import Job, Run, assert_same_curve, flags, make_model


def test_a_run_reports_on_stderr_and_gives_results_on_stdout(tmp_path):
    job = Job(tmp_path)
    run = job.run(2)
    for text in "llama", "23 examples", "2 on the CPU", "zero", "global batch of 5", "fp32":
        assert run.stderr.count(text) == 1
    assert "step 6/6" in run.stderr
    assert "tokens/s" in run.stderr
    assert "\x1b" not in run.stderr
    assert run.stdout.splitlines()[-1].split() == ["result", str(run.folder)]

    assert run.column("step") == [1, 2, 3, 4, 5, 6]
    assert all(speed > 0 for speed in run.column("tokens_per_second"))
    summary = run.summary
    assert [summary[key] for key in ("dp_replicate_size", "dp_shard_size", "tp_size")] == [1, 2, 1]
    assert (summary["resumed_from_step"], summary["settings"]["learning_rate"]) == (0, 1e-2)
    assert len(summary["peak_memory_bytes_by_rank"]) == 2


def test_a_terminal_gets_one_bar_that_is_redrawn(tmp_path):
    job = Job(tmp_path)
    ours, theirs = pty.openpty()
    environment = job.environment | {"TERM": "xterm"}
    with subprocess.Popen(job.command(2)[0], stderr=theirs, env=environment) as launcher:
        os.close(theirs)
        shown = b""
        try:
            while block := os.read(ours, 4096):
                shown += block
        except OSError:
            os.close(ours)
    assert launcher.returncode == 0
    bars = [line for line in shown.split(b"\n") if b"train [" in line]
    assert len(bars) == 1
    assert bars[0].count(b"\rtrain [") > 1
    assert b" left" in bars[0]


def test_a_logged_loss_is_the_mean_since_the_line_before(tmp_path):
    job = Job(tmp_path)
    losses = job.run().column("loss")
    run = job.run(logging_steps=4)
    assert run.column("step") == [4, 6]
    assert run.column("loss") == pytest.approx([sum(losses[:4]) / 4, sum(losses[4:]) / 2])


def test_a_recipe_holds_the_flags_and_loses_to_them(tmp_path):
    job = Job(tmp_path, lr_scheduler_type="cosine_with_min_lr")
    expected = job.run(lr_scheduler_kwargs={"min_lr": 1e-3})
    recipe = tmp_path / "job.yaml"
    lines = [f"{name}: {value}" for name, value in job.settings.items()]
    recipe.write_text(
        "\ufeff" + "\r\n".join([*lines, "seed: 1", "lr_scheduler_kwargs:", "  min_lr: 1.0e-3"])
    )

    _, run = job.command()
    command = [
        XLAUNCH,
        "train",
        recipe,
        "--seed=42",
        "--num-processes",
        "2",
        "--cpu",
        "--output_dir",
        run.folder,
    ]
    result = subprocess.run(command, env=job.environment, capture_output=True, text=True)
    assert f"--seed=42 overrides {recipe}:{len(lines) + 1}: seed=1" in result.stderr
    assert run.summary["world_size"] == 2
    assert_same_curve(run, expected)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("refusals"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lerning_rate": 1}, "unknown flag --lerning_rate; did you mean --learning_rate?"),
        ({"learning_rate": "fast"}, '--learning_rate: "fast" is no value for learning_rate'),
        ({"data_path": "absent.jsonl"}, "absent.jsonl"),
        ({"data_path": None}, "needs data; add --data_path"),
        ({"model_name_or_path": "./absent"}, "./absent"),
        ({"bf16": True}, "--bf16 True contradicts --mixed_precision no"),
        ({"strategy": "ddp", "dp_shard_size": 2}, "ddp does not shard"),
        ({"dp_shard_size": 3}, "dp_shard_size 3 does not divide the world size of 2"),
        ({"ranks": 4, "tp_size": 4}, "6 key-value heads; use one of 1, 2, 3, 6"),
        (
            {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2},
            "x 2 data ranks = 8",
        ),
        ({"eval_strategy": "epoch"}, "needs held-out data"),
        ({"micro_batch_tokens": 4}, "is less than the longest example's"),
        ({"resume_from_checkpoint": "absent"}, "there is no such folder"),
        ({"output_dir": "/proc/version/run"}, "/proc/version is not a folder"),
    ],
)
def test_a_bad_setting_gets_one_line(job, settings, message):
    assert message in job.refusal(**settings)


def edit_config(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", os.remove, "config.json"),
        (
            "config.json",
            lambda path: path.write_text('{\n  "a": ,\n}'),
            "config.json:2:8: broken JSON",
        ),
        ("config.json", edit_config(model_type="mamba"), 'model_type is "mamba"'),
        ("config.json", edit_config(rope_scaling={"type": "su"}), 'type is "su"'),
        ("config.json", edit_config(num_hidden_layers=3), "the weights lack model.layers.2."),
        ("config.json", edit_config(vocab_size=200), "[131, 36] where the config gives [200, 36]"),
        ("model.safetensors", os.remove, "has no model.safetensors"),
        ("model.safetensors", lambda path: os.truncate(path, 50000), "is truncated to 50000 of"),
        ("model.safetensors", lambda path: os.truncate(path, 100), "inside its header"),
        (
            "model.safetensors",
            lambda path: path.write_text("version https://git-lfs.github.com"),
            "git lfs pull",
        ),
    ],
)
def test_a_bad_model_gets_one_line_before_anything_is_written(job, tmp_path, name, damage, message):
    model = make_model(tmp_path / "model")
    damage(model / name)
    assert message in job.refusal(model_name_or_path=model, output_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_setting_without_effect_is_said_to_have_none(job):
    command = [XLAUNCH, "train", *flags({"dataloader_num_workers": 4, "seed": -1})]
    result = subprocess.run(command, env=job.environment, capture_output=True, text=True)
    assert "dataloader_num_workers has no effect here" in result.stderr


def test_the_world_size_has_no_fallback(tmp_path):
    result = subprocess.run(
        [BIN / "spiral", tmp_path], env={"RANK": "0"}, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "WORLD_SIZE" in result.stderr


def test_the_launcher_links_no_libtorch():
    libraries = subprocess.run(["ldd", XLAUNCH], capture_output=True, text=True).stdout
    assert "libc.so" in libraries
    assert "torch" not in libraries


def test_the_example_recipe_runs(tmp_path):
    job = Job(tmp_path)
    inputs = {name: job.settings[name] for name in ("model_name_or_path", "data_path")}
    inputs |= {"eval_data_path": inputs["data_path"], "output_dir": tmp_path / "run"}
    command = [XLAUNCH, "--cpu", "train", ROOT / "configs/chat.yaml", *flags(inputs)]
    subprocess.run(command, env=job.environment, check=True)
    assert Run(tmp_path / "run").checkpoints == [6, 9]


def test_a_setting_that_another_puts_out_of_use_is_announced(job):
    run = job.run(lr_scheduler_type="constant", warmup_steps=2)
    assert "--warmup_steps 2 has no effect beside --lr_scheduler_type constant" in run.stderr
