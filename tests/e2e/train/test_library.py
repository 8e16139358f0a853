"""The C++ example: a user's own LibTorch model on the public headers."""

import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from support.product import BIN, XLAUNCH

SPIRAL = BIN / "spiral"


def run(launcher, *arguments):
    """Returns the logged (step, loss, gradient norm) rows."""
    result = subprocess.run(
        [*launcher, SPIRAL, *arguments], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    lines = [
        line.partition("step")[2].split() for line in result.stdout.splitlines() if "loss" in line
    ]
    return torch.tensor([[float(word) for word in line[::2]] for line in lines])


def xlaunch(ranks):
    return [XLAUNCH, "--num_processes", str(ranks)]


def assert_close(curve, expected):
    torch.testing.assert_close(curve[:, :2], expected[:, :2], rtol=2e-2, atol=1e-5)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spiral")
    return folder, run(xlaunch(1), folder)


def test_it_learns_and_exports_whole_tensors(alone):
    folder, curve = alone
    assert curve[-1, 1] < 0.1 * curve[0, 1]
    assert load_file(folder / "model.safetensors")["second.weight"].shape == (50, 50)


@pytest.mark.parametrize(
    "settings", [["strategy=zero3"], ["strategy=ddp", "gradient_checkpointing=true"]], ids=str
)
def test_three_ranks_match_one(alone, tmp_path, settings):
    curve = run(xlaunch(3), tmp_path, *settings)
    torch.testing.assert_close(curve[0], alone[1][0], rtol=1e-3, atol=0)
    assert_close(curve, alone[1])


def test_torchrun_starts_it_and_it_resumes_on_another_layout(alone, tmp_path):
    folder, expected = alone
    shutil.copytree(folder / "checkpoint-100", tmp_path / "checkpoint-100")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--no-python",
    ]
    assert_close(
        run([*torchrun, "--standalone", "--local-addr", "127.0.0.1"], tmp_path), expected[5:]
    )


def test_it_learns_in_bf16(tmp_path):
    curve = run(xlaunch(2), tmp_path, "mixed_precision=bf16", "strategy=zero3")
    assert curve[-1, 1] < 0.1 * curve[0, 1]


def test_a_bad_setting_is_reported_once(tmp_path):
    result = subprocess.run(
        [*xlaunch(2), SPIRAL, tmp_path, "tp_size=2"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert result.stderr.count('Engine has no setting "tp_size"') == 1
