"""Each case of kernels_test.cpp in a process of its own, since a CUDA error outlasts its cause."""

import json
import os
import re
import subprocess

import pytest
from card import card_of_check
from support.product import BUILD

PROGRAM = BUILD / "tests/cuda-tests"
ALL_SKIPPED = 4


def cases():
    listing = subprocess.check_output([PROGRAM, "--list-tests", "--reporter=json", "--order=decl"])
    return [case["name"] for case in json.loads(listing)["listings"]["tests"]]


def label(case):
    return "_".join(re.findall(r"[\w-]+", case.partition(",")[0].replace("'", "")))


@pytest.mark.parametrize("case", cases(), ids=label)
def test_kernel(case):
    result = subprocess.run(
        [PROGRAM, re.sub(r"[,\[\]*\\]", r"\\\g<0>", case), "--reporter=compact"],
        env=os.environ | {"XLAUNCH_CHECK_DEVICE": "cuda" if card_of_check().is_gpu else "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    print(result.stdout)
    if result.returncode == ALL_SKIPPED:
        pytest.skip(re.search("skipped: '(.*)'", result.stdout)[1])
    if result.returncode != 0:
        faults = re.findall(r"failed: (?:fault.empty.*messages?: )?(.*)", result.stdout)
        first = f"{len(faults)} failed, first {faults[0]}" if faults else result.stdout[-200:]
        pytest.fail(f"ended with {result.returncode}: {first}", pytrace=False)
    assert re.search(r"passed", result.stdout)
