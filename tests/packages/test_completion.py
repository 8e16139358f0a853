"""Completion, with Tab pressed in a real bash and a real zsh."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from support.launching import DEADLINE
from support.packaging import candidates, output
from support.product import BIN, ROOT, XLAUNCH, require

# Ctrl-T prints the line being edited, and clears it.
BASH = (
    ["bash", "--norc", "--noprofile", "-i"],
    """bind -x '"\\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='""",
)
ZSH = (
    ["zsh", "-fi"],
    'bindkey -e; show() { print -r -- "<<$BUFFER>>"; BUFFER= }; zle -N show; bindkey "^T" show',
)
SHELLS = {
    "bash": (*BASH, 'eval "$(xlaunch completion bash)"'),
    "zsh": (*ZSH, 'autoload compinit; compinit -uD; eval "$(xlaunch completion zsh)"'),
    "zsh-fpath": (*ZSH, "fpath=(~/functions $fpath); autoload compinit; compinit -uD"),
}

LINES = {
    "xlaunch prev": "xlaunch preview",
    "xlaunch launch --nproc": "xlaunch launch --nproc_per_node",
    "xlaunch --nproc-p": "xlaunch --nproc-per-node",
    "xlaunch --num_processes 2 --cpu trai": "xlaunch --num_processes 2 --cpu train",
    "xlaunch --nnodes=1:2 --rdzv_backend c": "xlaunch --nnodes=1:2 --rdzv_backend c10d",
    "xlaunch --rdzv_endpoint a:1 my": r"xlaunch --rdzv_endpoint a:1 my\ script.py",
    r"xlaunch my\ s": r"xlaunch my\ script.py",
    "xlaunch run.py --nproc": "xlaunch run.py --nproc",
    "xlaunch train jo": "xlaunch train job.yaml",
    "xlaunch train --learning_r": "xlaunch train --learning_rate",
    "xlaunch train --strategy=d": "xlaunch train --strategy=ddp",
    "xlaunch train --bf16=f": "xlaunch train --bf16=false",
    "xlaunch train --data_path=jo": "xlaunch train --data_path=job.yaml",
    "xlaunch train --output_dir re": "xlaunch train --output_dir results/",
    "xlaunch train --max_steps jo": "xlaunch train --max_steps jo",
    "xlaunch train --data_path od": r"xlaunch train --data_path odd\$\(touch\ x\)",
    "xlaunch export --save_dtype b": "xlaunch export --save_dtype bf16",
    "xlaunch sbatch -N 2 -- train --shuf": "xlaunch sbatch -N 2 -- train --shuffle",
    "xlaunch help requ": "xlaunch help requeue",
    f"{ROOT}/scripts/xlaunch prev": f"{ROOT}/scripts/xlaunch preview",
}


def read_until(screen, pattern):
    shown = ""
    while not (found := re.search(pattern, shown)):
        assert select.select([screen], [], [], DEADLINE)[0], shown
        shown += os.read(screen, 4096).decode(errors="replace")
    return found


@pytest.mark.parametrize("name", SHELLS)
def test_tab(tmp_path, name):
    command, *setup = SHELLS[name]
    require(shutil.which(command[0]), f"needs {command[0]}")
    for file in ("my script.py", "job.yaml", "readme", "odd$(touch x)"):
        (tmp_path / file).touch()
    for folder in ("results", "functions"):
        (tmp_path / folder).mkdir()
    (tmp_path / "functions/_xlaunch").write_text(output(XLAUNCH, "completion", "zsh"))

    screen, terminal = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", *command],
        env={"PATH": f"{BIN}:{os.environ['PATH']}", "HOME": tmp_path, "TERM": "xterm"},
        cwd=tmp_path,
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
    )
    try:
        os.write(screen, "; ".join([*setup, "PS1=$((6 * 7))ready\n"]).encode())
        read_until(screen, "42ready")
        completed = {}
        for typed in LINES:
            os.write(screen, f"{typed}\t\x14".encode())
            completed[typed] = read_until(screen, r"<<(.*)>>")[1].rstrip()
    finally:
        shell.kill()
        shell.wait()
        os.close(screen)
        os.close(terminal)
    assert completed == LINES
    assert not (tmp_path / "x").exists()


def test_every_setting_and_flag_of_the_help_is_offered_once():
    shown = output(XLAUNCH, "--help") + output(XLAUNCH, "train", "--help")
    offered = candidates("train", "--")
    assert len(offered) == len(set(offered))
    listed = re.findall(r"^  (?:-\w, |    )(--\w+)", shown, re.MULTILINE)
    assert len(listed) > 100
    assert set(listed) == set(offered)


def test_older_names_come_only_when_nothing_else_fits_and_refused_ones_never():
    assert "--evaluation_strategy" not in candidates("train", "--eval")
    assert candidates("train", "--evalu") == ["--evaluation_strategy"]
    assert candidates("--tpu") == []
