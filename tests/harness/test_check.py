"""The GPU check's own conduct, on small tests that pass, fail, crash and hang as they are told."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
from support.launching import is_alive, wait_until
from support.product import ROOT

SCRIPTS = ROOT / "scripts/gpu"
START = "import check, pathlib, sys; sys.exit(check.main(sys.argv[2:], pathlib.Path(sys.argv[1])))"
IMPORTS = "import os, pathlib, subprocess, time\nimport pytest\n"
# The child has its own session and outlives its parent, as a worker can.
HANGS = """
def test_hangs(folder):
    (folder / "job.log").write_text("its last words\\n")
    subprocess.run(["sh", "-c", "setsid sleep 300 & echo $! >$PID_FILE"])
    time.sleep(300)
"""


class Check:
    def __init__(self, folder, **files):
        self.folder, self.logs, self.pid_file = folder, folder / "logs", folder / "pid"
        for name, text in files.items():
            (folder / f"test_{name}.py").write_text(IMPORTS + text)

    def start(self, *flags):
        return subprocess.Popen(
            [sys.executable, "-c", START, self.folder, "--logs", self.logs, *flags],
            env=os.environ | {"PYTHONPATH": str(SCRIPTS), "PID_FILE": str(self.pid_file)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *flags, status):
        process = self.start(*flags)
        output = process.communicate(timeout=120)[0]
        assert process.returncode == status, output
        return output

    def log(self, name):
        return (self.logs / f"{name}.log").read_text()

    def orphan(self):
        return int(wait_until(lambda: self.pid_file.exists() and self.pid_file.read_text()))


def verdicts(output):
    lines = re.findall(r"^(.{8})(?:kernels|training|bench) +\d+ s  (.*)", output, re.MULTILINE)
    return {name: verdict.strip() for verdict, name in lines}


def test_it_goes_on_after_a_failure_a_crash_and_a_kernel_that_fell_back(tmp_path):
    check = Check(
        tmp_path,
        kernels="""
def test_crashes(): os._exit(1)
def test_follows_the_crash(): pass
""",
        training="""
def test_fails(): assert 2 + 2 == 5, "the sum is off"
def test_skips(): pytest.skip("this card is too old")
def test_has_a_note(folder):
    (folder / "job.log").write_text("xlaunch: cuDNN's attention failed here\\n")
""",
        speed="""
def test_falls_back(folder):
    (folder / "job.log").write_text("xlaunch: rank 0 uses the slower ATen twin\\n")
def test_measures(folder, record_property):
    record_property("figures", "7 tokens/s")
    (folder / "run1").mkdir()
    (folder / "run1/trace.json").write_text("[]")
""",
    )
    output = check.run("--cpu", status=1)
    assert verdicts(output) == {
        **dict.fromkeys(("crashes", "fails", "falls_back"), "FAILED"),
        **dict.fromkeys(("follows_the_crash", "has_a_note", "measures"), "ok"),
        "skips": "skipped",
    }
    for name, remark in {
        "fails": "the sum is off",
        "skips": "this card is too old",
        "has_a_note": "cuDNN's attention failed here",
        "falls_back": "xlaunch: rank 0 uses the slower ATen twin",
        "measures": "7 tokens/s",
    }.items():
        assert f"{name}\n        {remark}\n" in output
    assert check.log("check") == output
    assert "assert 2 + 2 == 5" in check.log("training")
    assert "slower ATen twin" in check.log("bench")
    assert zipfile.ZipFile(check.logs / "traces.zip").read("measures-run1.json") == b"[]"


def test_a_stage_and_a_filter_choose_the_tests(tmp_path):
    check = Check(
        tmp_path,
        kernels="def test_red_kernel(): assert False",
        training="def test_red(): pass\ndef test_blue(): assert False",
    )
    output = check.run("--cpu", "--only", "training", "-k", "red", status=0)
    assert verdicts(output) == {"red": "ok"}
    output = check.run("--cpu", "--only", "kernels", "-k", "blue", status=2)
    assert output == "xlaunch: -k 'blue' matches no test; give part of a result's name\n"


def test_results_come_as_they_happen_and_a_signal_ends_only_its_own_processes(tmp_path):
    check = Check(tmp_path, quick_start="def test_first(): pass", speed=HANGS)
    with subprocess.Popen(["sleep", "300"]) as bystander, check.start("--cpu") as process:
        try:
            orphan = check.orphan()
            assert process.stdout.readline().startswith("2 tests on the CPU")
            assert verdicts(process.stdout.readline()) == {"first": "ok"}
            process.send_signal(signal.SIGTERM)
            assert verdicts(process.communicate(timeout=60)[0]) == {"hangs": "CUT OFF"}
            assert (process.returncode, is_alive(orphan), bystander.poll()) == (1, False, None)
        finally:
            process.terminate()
            bystander.kill()
    assert "its last words" in check.log("bench")


def test_the_deadline_cuts_a_test_off_and_names_what_did_not_run(tmp_path):
    check = Check(tmp_path, training=HANGS, speed="def test_later(): pass")
    output = check.run("--cpu", "--deadline", "10", status=1)
    assert verdicts(output) == {"hangs": "CUT OFF"}
    assert "not run bench: later\n1 not run, 1 CUT OFF in " in output
    assert not is_alive(check.orphan())


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--cpu", "--deadline", "0"], "--deadline: 0; give a number of seconds above 0"),
        (["--cpu", "--logs", "/dev/null/logs"], "--logs /dev/null/logs: Not a directory; name"),
        (["--cpu", "-k", "a and"], "Wrong expression passed to '-k'"),
        ([], "PyTorch sees no GPU; see `xlaunch env`, or add --cpu"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, flags, error):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert error in Check(tmp_path, training="def test_one(): pass").run(*flags, status=2)


@pytest.mark.parametrize(
    ("version", "architecture", "remedy"),
    [
        ("2.12.0+cu130", 90, "packed for PyTorch 2.11.0+cu130, and {} has 2.12.0+cu130; put a "),
        ("2.11.0+cu130", 100, "for sm_100, which the H100 cannot run; pack again with `--arch 90`"),
    ],
)
def test_a_bundle_refuses_another_pytorch_and_an_older_card(
    tmp_path, version, architecture, remedy
):
    shutil.copytree(SCRIPTS, tmp_path / "scripts/gpu")
    packed = {"torch": "2.11.0+cu130", "architecture": architecture}
    (tmp_path / "pack.json").write_text(json.dumps(packed))
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}")
    (tmp_path / "torch/__init__.py").write_text("""
from types import SimpleNamespace as Has
card = Has(name="H100", major=9, minor=0, total_memory=2**36)
cuda = Has(is_available=lambda: True, device_count=lambda: 1, get_device_properties=lambda _: card)
""")
    result = subprocess.run(
        [sys.executable, tmp_path / "scripts/gpu/bundle.py", "check"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert remedy.format(sys.executable) in line


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("--pack --arch sm_90", "--arch sm_90; give the card's compute capability"),
        ("--pack 3.12 --torch=2.9.1", "--torch 2.9.1; give the host's version of PyTorch"),
        ("--pack --cpu", "--pack does not take --cpu"),
        ("--build-only --cpu", "--build-only takes no other arguments"),
        ("-k --pack --all", "unknown argument --all"),
    ],
)
def test_the_script_refuses_bad_arguments_before_it_builds(arguments, error):
    command = [ROOT / "scripts/gpu-check", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert error in result.stderr
