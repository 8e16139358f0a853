"""DeepSpeed's schedules and loss scaler, run beside ours."""

import pytest
import torch
from support.training import Job


@pytest.fixture(scope="module")
def deepspeed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DS_ACCELERATOR", "cpu")
        import deepspeed

        # Its scaler asks for the rank, only to decide who logs.
        patch.setattr(deepspeed.comm, "get_rank", lambda: 1)
        yield deepspeed


@pytest.mark.parametrize(
    ("name", "arguments", "theirs"),
    [
        ("WarmupLR", {"warmup_min_lr": 1e-3}, {}),
        (
            "WarmupDecayLR",
            {"warmup_type": "linear"},
            {"total_num_steps": 13, "warmup_max_lr": 1e-2},
        ),
        ("WarmupCosineLR", {"warmup_min_ratio": 0.1}, {"total_num_steps": 13}),
    ],
)
def test_schedules_match(deepspeed, tmp_path, name, arguments, theirs):
    run = Job(tmp_path).run(
        max_steps=13, warmup_steps=4, lr_scheduler_type=name, lr_scheduler_kwargs=arguments
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-2)
    schedule = getattr(deepspeed.runtime.lr_schedules, name)(
        optimizer, warmup_num_steps=4, **arguments, **theirs
    )
    expected = []
    for _ in range(13):
        expected.append(optimizer.param_groups[0]["lr"])
        schedule.step()
    assert run.column("learning_rate") == pytest.approx(expected, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("consecutive", [False, True])
def test_hysteresis_matches(deepspeed, tmp_path, consecutive):
    job = Job(tmp_path, mixed_precision="fp16", initial_scale_power=22, max_steps=60)
    run = job.run(hysteresis=3, consecutive_hysteresis=consecutive)
    assert 3 < run.summary["skipped_updates"] < 50

    scaler = deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler(2**22, 2000, 1, 3, consecutive)
    for line in run.metrics:
        assert line["loss_scale"] == scaler.cur_scale
        scaler.update_scale(line.get("skipped", False))
