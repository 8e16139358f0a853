"""Every run has a curve, and no log ends it."""

import os
import signal

import pytest
from support.launching import free_port, wait_until
from support.product import require
from support.training import Job, worker_pids
from support.watching import call, history


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"max_steps": 24}, list(range(1, 25))),
        ({"max_steps": 251}, [*range(5, 251, 5), 251]),
        ({"max_steps": 24, "logging_steps": 500}, [24]),
    ],
)
def test_a_run_logs_a_curve_unless_told_otherwise(tmp_path, settings, steps):
    assert Job(tmp_path, logging_steps=None).run(**settings).column("step") == steps


def test_a_limit_on_file_size_names_the_file_and_costs_no_training(tmp_path):
    adapter = {"use_peft": True, "lora_r": 1, "lora_target_modules": "q_proj"}
    job = Job(tmp_path, max_steps=200, **adapter)
    limit = ["prlimit", f"--fsize={16 << 10}"]
    run = job.run(prefix=limit)
    assert run.stderr.count("metrics.jsonl: File too large") == 1
    assert (run.summary["step"], len(run.adapter)) == (200, 4)
    assert (run.folder / "metrics.jsonl").read_text().endswith("}\n")

    whole = job.run(prefix=limit, status=2, max_steps=1, **dict.fromkeys(adapter))
    assert "File too large; raise `ulimit -f`" in whole.stderr
    assert ".safetensors" in whole.stderr and "restart" not in whole.stderr


def test_metrics_wait_for_room_on_a_full_disk(tmp_path):
    require(os.geteuid() == 0, "needs root to mount a small file system")
    disk = tmp_path / "disk"
    disk.mkdir()
    # The mount ends with its namespace, so it is copied out.
    script = """mount -t tmpfs -o size=2m tmpfs "$0" || exit
        "$@" 2> "$0.log" &
        while kill -0 $! && [ ! -s "$0/metrics.jsonl" ]; do sleep 0.01; done
        cat /dev/zero > "$0/filler"
        while kill -0 $! && ! grep -q "metrics.jsonl: No space" "$0.log"; do sleep 0.01; done
        rm "$0/filler"; kill $!; wait $!; status=$?
        cp -a "$0/." "$0.after"; cat "$0.log" >&2; exit $status"""
    prefix = ["unshare", "--mount", "sh", "-c", script, disk]
    run = Job(tmp_path, max_steps=10**6).run(status=143, output_dir=disk, prefix=prefix)
    assert "training goes on, and keeps its metrics" in run.stderr
    run.folder = tmp_path / "disk.after"
    assert run.column("step") == list(range(1, run.checkpoints[0] + 1))


def test_output_that_cannot_be_written_does_not_end_a_rank(tmp_path):
    rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    rank |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    rank["TORCHELASTIC_RUN_ID"] = "full"
    prefix = ["sh", "-c", 'exec "$@" > /dev/full 2>&1', "sh"]
    assert Job(tmp_path).run(None, prefix=prefix, environment=rank).summary["step"] == 6


def test_the_launchers_logs_may_be_lost_before_a_restart(tmp_path):
    logs = tmp_path / "logs"
    job = Job(tmp_path, max_steps=10**6)
    with job.start(launch=["--log_dir", logs, "--tee", "3"]) as (launcher, run):
        wait_until(lambda: run.metrics)
        (next(logs.iterdir()) / "attempt_1").write_text("in the way")
        os.kill(worker_pids(launcher)[0], signal.SIGKILL)
        wait_until(lambda: len(history(run.folder, "start")) == 2)
        launcher.kill()
    assert "attempt_1/0/stdout.log: Not a directory; the job goes on without it" in run.stderr


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_logs_with_other_line_ends_are_read_and_continued(tmp_path, end):
    job = Job(tmp_path, save_steps=2, max_steps=4)
    run = job.run()
    page = call("report", run.folder, "--output", "-").stdout
    for path in run.folder / "metrics.jsonl", run.folder / "history/samples.jsonl":
        times = path.stat()
        path.write_bytes(path.read_bytes().replace(b"\n", end))
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert call("report", run.folder, "--output", "-").stdout == page

    job.run(output_dir=run.folder, resume_from_checkpoint="auto", max_steps=5)
    assert run.column("step") == [1, 2, 3, 4, 5]
    assert [start["step"] for start in history(run.folder, "start")] == [0, 4]
