"""Which environment the set-up scripts choose."""

import os
import subprocess

import pytest
from support.product import ROOT


def call(tmp_path, words, cards="", **variables):
    """Runs a function of the scripts, where nvidia-smi lists `cards`, or fails without any."""
    tool = tmp_path / "nvidia-smi"
    tool.write_text('#!/bin/sh\n[ -n "$CARDS" ] && echo "$CARDS"\n')
    tool.chmod(0o755)
    return subprocess.run(
        ["bash", "-euc", 'source "$0"; "$@"', ROOT / "scripts/setup/common.sh", *words.split()],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": tmp_path, "CARDS": cards}
        | variables,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("cards", "variables", "expected"),
    [
        ("", {}, ""),
        ("580.65.06, 9.0\n580.65.06, 12.0", {}, "cuda13"),
        ("550.54.15, 8.9", {}, "cuda12"),
        ("580.65.06, 8.6\n580.65.06, 7.0", {}, "cuda12"),
        ("580.65.06, 9.0", {"XLAUNCH_DEVICE": "cpu"}, ""),
        ("", {"XLAUNCH_DEVICE": "cuda"}, "cuda13"),
        ("", {"XLAUNCH_DEVICE": "cuda", "XLAUNCH_CUDA": "12"}, "cuda12"),
    ],
)
def test_cuda_follows_the_driver_and_the_oldest_card(tmp_path, cards, variables, expected):
    result = call(tmp_path, "cuda_overlay", cards, **variables)
    assert (result.returncode, result.stdout.strip()) == (0, expected)


@pytest.mark.parametrize("cards", ["470.82.01, 8.0", "535.1, 6.1"])
def test_a_machine_too_old_for_cuda_builds_for_the_cpu_and_says_why(tmp_path, cards):
    result = call(tmp_path, "cuda_overlay", cards)
    assert (result.returncode, result.stdout) == (0, "")
    assert cards in result.stderr
    assert call(tmp_path, "cuda_overlay", cards, XLAUNCH_DEVICE="cuda").returncode == 1


@pytest.mark.parametrize("name", ["XLAUNCH_DEVICE", "XLAUNCH_CUDA"])
def test_a_bad_variable_is_named(tmp_path, name):
    result = call(tmp_path, "cuda_overlay", **{name: "gpu"})
    assert result.returncode == 1
    assert f"{name}=gpu; use " in result.stderr


def test_an_overlay_replaces_only_the_packages_that_it_names(tmp_path):
    specs = call(tmp_path, "specs_of build cuda12").stdout.split()
    assert [spec for spec in specs if spec.startswith("libtorch")] == [
        "libtorch=2.10.0=cuda129_mkl*"
    ]
    assert {"gxx=14", "cli11=2.7"} <= set(specs)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--nproc_per_node 2 train.py", True),
        ("launch --config_file a.yaml main.py --mode train", True),
        ("--no_python ./tool test", True),
        ("--help", True),
        ("train recipe.yaml", False),
        ("--config_file a.yaml --num_processes 2 train --output_dir x.py", False),
        ("plan", False),
    ],
)
def test_only_a_command_of_the_runtime_builds_the_runtime(tmp_path, words, expected):
    assert (call(tmp_path, f"only_launches {words}").returncode == 0) == expected
