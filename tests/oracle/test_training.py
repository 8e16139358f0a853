"""Training against a plain PyTorch loop over the transformers model."""

import json
import math

import pytest
import torch
import transformers
from safetensors import safe_open
from support.plain_loop import assert_follows, load, mean_loss, plain_loop
from support.training import Job, assert_same_change, make_model, make_rows, write_rows

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.mark.parametrize(
    ("config", "schedule"),
    [
        ({"pad_token_id": 7}, "linear"),
        ({"tie_word_embeddings": False, "rope_parameters": LLAMA3_ROPE}, "cosine"),
        ({"mlp_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}}, "constant"),
    ],
)
def test_two_ranks_match_a_plain_loop_at_every_step(tmp_path, config, schedule):
    job = Job(tmp_path, model=make_model(tmp_path / "model", max_shard_size="30KB", **config))
    run = job.run(
        2,
        strategy="zero2",
        max_steps=None,
        num_train_epochs=3,
        shuffle=False,
        micro_batch_tokens=40,
        learning_rate=3e-3,
        weight_decay=0.5,
        lr_scheduler_type=schedule,
        warmup_steps=2,
    )

    model, initial = load(job.model), load(job.model).state_dict()

    def adamw(groups):
        return torch.optim.AdamW(groups, lr=3e-3, weight_decay=0.5)

    assert_follows(run, plain_loop(model, job.rows, 5, 3, adamw, schedule, 2, clip=1.0))
    assert_same_change(load(run.folder).state_dict(), model.state_dict(), initial, 5e-3)


def test_sgd_shows_that_the_gradients_themselves_match(tmp_path):
    # Longer than one chunk of the head, and than one block of attention.
    rows = make_rows(10, longest=400)
    model = make_model(tmp_path / "model", attention_bias=True, mlp_bias=True, pad_token_id=7)
    job = Job(tmp_path, rows, model, shuffle=False, max_steps=2, lr_scheduler_type="constant")
    run = job.run(
        2, optim="sgd", sgd_momentum=0.9, learning_rate=1, weight_decay=0.01, max_grad_norm=0
    )

    model, initial = load(job.model), load(job.model).state_dict()

    def sgd(groups):
        return torch.optim.SGD(groups, lr=1, momentum=0.9, weight_decay=0.01)

    assert_follows(run, plain_loop(model, rows, 5, 1, sgd, "constant", 0, clip=math.inf))
    assert_same_change(load(run.folder).state_dict(), model.state_dict(), initial)


def test_held_out_loss_counts_each_row_once(tmp_path):
    held_out = make_rows(7, seed=1)
    job = Job(tmp_path, eval_data_path=write_rows(tmp_path / "held_out.jsonl", held_out))
    run = job.run(3, strategy="zero3", per_device_eval_batch_size=1)

    with torch.no_grad():
        before, after = (mean_loss(load(path), held_out).item() for path in (job.model, run.folder))
    assert run.summary["eval_loss_before"] == pytest.approx(before, rel=1e-5)
    assert run.summary["eval_loss"] == pytest.approx(after, rel=1e-5)
    assert run.summary["eval_perplexity"] == pytest.approx(math.exp(after), rel=1e-4)
    assert f"{before:.4f} -> {after:.4f}" in run.stdout


def test_a_v4_config_gives_the_same_model(tmp_path):
    job = Job(tmp_path, model=make_model(tmp_path / "model", rope_parameters=dict(LLAMA3_ROPE)))
    expected = job.run().column("loss")
    path = job.model / "config.json"
    config = json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    config |= {
        "rope_theta": rope.pop("rope_theta"),
        "rope_scaling": rope,
        "torch_dtype": config.pop("dtype"),
    }
    path.write_text(json.dumps(config))
    assert job.run().column("loss") == expected


@pytest.mark.parametrize("tied", [True, False])
def test_a_fully_sharded_run_saves_the_tensors_it_was_given(tmp_path, tied):
    def header(folder):
        with safe_open(folder / "model.safetensors", "pt") as file:
            slices = {name: file.get_slice(name) for name in list(file.keys())}
            return {name: (each.get_shape(), each.get_dtype()) for name, each in slices.items()}

    model = make_model(tmp_path / "model", torch.bfloat16, tie_word_embeddings=tied)
    run = Job(tmp_path, model=model).run(2, strategy="zero3", max_steps=1)
    assert header(run.folder) == header(model)
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
        run.folder, output_loading_info=True
    )
    assert loaded.dtype == torch.bfloat16
    assert not any(report.values())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("constant_with_warmup", {}),
        ("cosine", {"num_cycles": 1.5}),
        ("cosine_with_restarts", {"num_cycles": 2}),
        ("cosine_with_min_lr", {"min_lr": 1e-3}),
        ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.2}),
        ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.2, "warmup_lr_rate": 0.1}),
        ("polynomial", {"power": 2, "lr_end": 1e-4}),
        ("inverse_sqrt", {}),
        ("warmup_stable_decay", {"num_decay_steps": 4, "min_lr_ratio": 0.1}),
        (
            "warmup_stable_decay",
            {"num_decay_steps": 5, "warmup_type": "1-sqrt", "decay_type": "1-sqrt"},
        ),
    ],
)
def test_schedules_match_transformers(tmp_path, name, arguments):
    run = Job(tmp_path).run(
        max_steps=13, warmup_ratio=0.2, lr_scheduler_type=name, lr_scheduler_kwargs=arguments
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-2)
    scheduler = transformers.get_scheduler(name, optimizer, 3, 13, arguments)
    expected = [1e-2 * scheduler.lr_lambdas[0](step) for step in range(13)]
    assert run.column("learning_rate") == pytest.approx(expected, rel=1e-9, abs=1e-15)
