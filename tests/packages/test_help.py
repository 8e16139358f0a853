"""--help, --version and NO_COLOR."""

import importlib
import os
import pty
import re
import shlex
import subprocess

import pytest
from support.packaging import VERSION, commands, output
from support.product import ROOT, XLAUNCH


def options_in(text):
    return set(re.findall(r"^ +(?:-\w, )?--(\w+)", text.partition("\nExample:\n")[2], re.MULTILINE))


@pytest.mark.parametrize("words", ["--version", "launch --version", "train --version"])
def test_the_version_is_the_projects(words):
    assert output(XLAUNCH, *words.split()) == f"xlaunch {VERSION}\n"


def test_each_command_has_help_with_an_example_of_itself():
    general = output(XLAUNCH, "--help")
    assert {"train", "plan", "ray", "completion"} <= set(commands())
    for name in commands():
        text = output(XLAUNCH, name, "--help")
        assert output(XLAUNCH, name, "-h") == output(XLAUNCH, "help", name) == text
        assert output(XLAUNCH, "--help", name) == text
        assert re.match(rf"Usage: xlaunch (\[LAUNCH\] )?{name}\b", text)
        assert re.search(rf"^  xlaunch (\[LAUNCH\] )?{name}\b", general, re.MULTILINE)

        example = text.partition("\nExample:\n")[2].partition("\n\n")[0].replace("\\\n", "")
        assert re.search(rf"xlaunch\b.* {name}\b", example), name
        if name not in ("sbatch", "requeue"):  # Theirs has other programs' options.
            used = {word[2:] for word in shlex.split(example) if re.fullmatch(r"--\w+", word)}
            assert used <= options_in(text) | options_in(general), name


def test_a_program_gets_its_own_help():
    assert output(XLAUNCH, "printf", "%s,", "--help", "--version").strip() == "--help,--version,"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("help trian", 'no command is called "trian"'),
        ("completion fish", "write `xlaunch completion bash`"),
        ("--print-completion bash", "run `xlaunch completion bash`"),
    ],
)
def test_refusals(words, message):
    result = subprocess.run([XLAUNCH, *words.split()], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_rays_help_lists_what_its_python_side_takes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "apps/ray")
    taken = vars(importlib.import_module("xlaunch_ray.__main__").make_parser().parse_args([]))
    assert options_in(output(XLAUNCH, "ray", "--help")) == set(taken)


@pytest.mark.parametrize(
    ("variables", "is_colored"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "0"}, False), ({"TERM": "dumb"}, False)],
)
def test_color_on_a_terminal(tmp_path, variables, is_colored):
    offline = {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "TERM": "xterm"}
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [XLAUNCH, "preview"], env=offline | variables, stdout=terminal, stderr=terminal
    ) as preview:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as stream, pytest.raises(OSError):  # At the end.
            while block := stream.read(4096):
                shown += block
    assert preview.returncode == 0, shown
    assert "⟦".encode() in shown
    assert bool(re.search(rb"\x1b\[[\d;]*m", shown)) == is_colored


@pytest.mark.parametrize("name", ["top", "report", "help", "completion"])
def test_after_launch_flags_a_program_wins_over_a_command_that_takes_none(tmp_path, name):
    (tmp_path / name).write_text("import os; print('rank', os.environ['RANK'])")
    result = subprocess.check_output([XLAUNCH, "--nproc_per_node=2", name], cwd=tmp_path, text=True)
    assert "rank 1" in result
