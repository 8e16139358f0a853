"""Nothing that a file, its name or a peer holds can steer the terminal."""

import json
import os
import re
import subprocess

import pytest
from support.launching import Lab, free_port
from support.preparing import Workspace, chat
from support.product import XLAUNCH
from support.training import Job, flags, write_rows

TEXT = "\x1b[2J\x07\r\x7f\x9b\u202e\u2066größe"
SHOWN = r"\x1b[2J\x07\r\u007f\u009b\u202e\u2066größe"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printed(job, *words, status=0, variables=None):
    """Both streams, which must be valid UTF-8 and free of controls."""
    result = subprocess.run(
        [XLAUNCH, *words], env=job.environment | (variables or {}), capture_output=True
    )
    text = (result.stdout + result.stderr).decode()
    assert result.returncode == status, text
    assert not RAW.findall(text)
    return text


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("terminal"), max_steps=2)
    job.settings["data_path"] = write_rows(job.folder / f"{TEXT}.jsonl", job.rows)
    return job


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (TEXT, SHOWN),
        (os.fsdecode(b"\x9b2J\xe2\x80"), r"\x9b2J\xe2\x80"),
        ("a\nxlaunch: done", r"a\nxlaunch: done"),
    ],
)
def test_an_error_names_a_file_in_one_escaped_line(job, tmp_path, name, shown):
    (tmp_path / f"{name}.jsonl").write_text("{not json\n")
    words = flags({"model_name_or_path": job.model, "data_path": tmp_path})
    (line,) = printed(job, "preview", *words, status=2).splitlines()
    assert f"{shown}.jsonl" in line


def test_the_banner_the_plan_and_a_dry_run(job):
    command, run = job.command(2, output_dir=job.folder / f"run{TEXT}")
    settings = command[command.index("train") + 1 :]
    assert f"{SHOWN}.jsonl (23 examples" in printed(job, *command[1:])
    assert f"{SHOWN}.jsonl" in printed(job, "--cpu", "plan", *flags(job.settings))
    plan = json.loads(printed(job, "--cpu", "plan", "--json", *flags(job.settings)))
    assert json.dumps(TEXT)[1:-1] in json.dumps(plan)
    assert SHOWN in printed(job, "--dry_run", "--role", TEXT, "echo", TEXT)
    assert f"run{SHOWN}" in printed(job, "--cpu", "--num_processes=2", "train", *settings, status=2)
    assert "größe" in printed(job, "top", run.folder, variables={"COLUMNS": "300"})


def test_the_rows_of_a_preview(job, tmp_path):
    model, rows = Workspace(tmp_path).built_in_model(), [{"messages": chat(TEXT, f"{TEXT}\n\tb")}]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    shown = printed(job, "preview", "--model_name_or_path", model, "--data_path", data)
    assert shown.count(SHOWN) == 2
    assert f"{SHOWN}\n\tb" in shown


def test_the_report_of_the_environment(job):
    assert SHOWN in printed(job, "env", variables={"NCCL_ODD": TEXT})


def test_a_batch_script_holds_such_an_argument_escaped_and_whole(job):
    script = printed(job, "sbatch", "--dry_run", "--", "echo", TEXT)
    quoted = script.split()[-1]
    shell = subprocess.run(["bash", "-c", f"printf %s {quoted}"], capture_output=True, check=True)
    assert shell.stdout.decode() == TEXT


def test_a_workers_output_stays_raw_on_its_own_node_and_is_escaped_on_others(tmp_path):
    lab = Lab(tmp_path)
    script = lab.script("[ $RANK = 0 ] || { printf 'a\\302\\233b\\n' >&2; exit 3; }")
    meeting = ("--nnodes=2", f"--master_port={free_port()}")
    try:
        first, second = (lab.start(*meeting, "--node_rank", rank, script) for rank in (0, 1))
        assert "rank1]: a\x9bb\n" in second.finish(3).err
        assert "| a\\u009bb\n" in first.finish(3).err
        assert not RAW.findall(first.err)
    finally:
        lab.close()
