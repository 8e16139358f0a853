"""--report_to mlflow against a real server, and wandb with the real package, offline."""

import json
import signal
import socket
import subprocess
import time
import urllib.request

import pytest
from support.product import XLAUNCH, named_by
from support.training import Job, make_rows, write_rows

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Prints the id and the logged rows of each offline session.
READ_WANDB = """
import json, struct, sys
from wandb.proto.wandb_internal_pb2 import Record
for path in sys.argv[1:]:
    data, at, pending, rows = open(path, "rb").read(), 7, b"", []
    while at + 7 <= len(data):
        if 32768 - at % 32768 < 7:
            at += 32768 - at % 32768
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            record, pending = Record.FromString(pending), b""
            if record.HasField("run"):
                run = {"id": record.run.run_id, "project": record.run.project}
                run["name"] = record.run.display_name
            if record.HasField("history"):
                texts = {i.key or ".".join(i.nested_key): i.value_json for i in record.history.item}
                rows.append({name: json.loads(text) for name, text in texts.items()})
    print(json.dumps(run | {"rows": rows}))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Mlflow:
    def __init__(self, folder):
        self.address = f"http://127.0.0.1:{free_port()}"
        words = [
            "-m",
            "mlflow",
            "server",
            "--port",
            self.address.rpartition(":")[2],
            "--workers",
            "1",
        ]
        words += ["--backend-store-uri", f"sqlite:///{folder}/store.db"]
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process = subprocess.Popen(
            [named_by("XLAUNCH_TRACKERS_PYTHON"), *words],
            cwd=folder,
            env=quiet | {"HOME": str(folder)},
        )

    def wait_until_up(self):
        for _ in range(1200):
            try:
                return self.get("experiments/get?experiment_id=0")
            except OSError:
                assert self.process.poll() is None
                time.sleep(0.1)
        pytest.fail("mlflow server did not start")

    def get(self, path):
        return json.load(LOOPBACK.open(f"{self.address}/api/2.0/mlflow/{path}"))

    def run_of(self, run):
        return self.get(f"runs/get?run_id={noted_id(run, 'mlflow')}")["run"]

    def curve(self, run, name):
        query = f"run_id={noted_id(run, 'mlflow')}&metric_key={name}&max_results=9999"
        points = self.get(f"metrics/get-history?{query}")["metrics"]
        return sorted((point["step"], point["value"]) for point in points)


def noted_id(run, tracker):
    return json.loads((run.folder / f"history/{tracker}.json").read_text())["run_id"]


def curve_of(run, name):
    return [(line["step"], line[name]) for line in run.metrics if name in line]


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    server = Mlflow(tmp_path_factory.mktemp("mlflow"))
    try:
        server.wait_until_up()
        yield server
    finally:
        server.process.terminate()
        server.process.wait()


@pytest.fixture
def job(tmp_path):
    held_out = write_rows(tmp_path / "held.jsonl", make_rows(3, seed=1))
    job = Job(
        tmp_path, save_steps=3, eval_steps=3, eval_data_path=held_out, lr_scheduler_type="constant"
    )
    job.environment |= {"no_proxy": "127.0.0.1", "HOME": str(tmp_path), "WANDB_MODE": "offline"}
    job.environment |= {"WANDB_ERROR_REPORTING": "false"}
    return job


def test_mlflow_gets_one_run_across_a_resume_and_a_new_one_after_an_overwrite(job, mlflow):
    job.environment["MLFLOW_TRACKING_URI"] = mlflow.address
    job.settings |= {"report_to": "mlflow", "project": "a b&c", "run_name": "mine"}
    first = job.run(2)
    started = mlflow.run_of(first)["info"]
    run = job.run(output_dir=first.folder, resume_from_checkpoint="auto", max_steps=9)
    there = mlflow.run_of(run)
    assert there["info"]["run_id"] == started["run_id"]
    assert (there["info"]["status"], there["info"]["run_name"]) == ("FINISHED", "mine")
    assert (
        mlflow.get(f"experiments/get?experiment_id={started['experiment_id']}")["experiment"][
            "name"
        ]
        == "a b&c"
    )
    assert {"key": "learning_rate", "value": "0.01"} in there["data"]["params"]
    for name in "loss", "eval_loss":
        assert mlflow.curve(run, name) == curve_of(run, name)
    assert len(curve_of(run, "loss")) == 9

    again = job.run(output_dir=first.folder, overwrite_output_dir=True)
    assert noted_id(again, "mlflow") != started["run_id"]
    assert mlflow.curve(again, "loss") == curve_of(again, "loss")


def test_mlflow_follows_a_live_run_and_hears_of_its_stop(job, mlflow):
    settings = {"report_to": "mlflow", "mlflow_tracking_uri": mlflow.address, "max_steps": 10**6}
    settings |= {"logging_steps": 20, "eval_steps": 10**6, "save_steps": 10**6}
    with job.start(**settings) as (launcher, run):
        while (
            not (run.folder / "history/mlflow.json").exists()
            or not run.metrics
            or not (json.loads((run.folder / "history/mlflow.json").read_text())["step"])
        ):
            assert launcher.poll() is None
            time.sleep(0.05)
        assert mlflow.run_of(run)["info"]["status"] == "RUNNING"
        launcher.terminate()
    assert mlflow.run_of(run)["info"]["status"] == "KILLED"
    assert mlflow.curve(run, "loss") == curve_of(run, "loss")


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_dead_tracker_fails_nothing_and_is_caught_up_later(job, mlflow, is_silent):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if is_silent:
            dead.listen()
        address = f"http://user:secret@127.0.0.1:{dead.getsockname()[1]}"
        run = job.run(report_to="mlflow", environment={"MLFLOW_TRACKING_URI": address})
    assert run.summary["status"] == "finished" and run.summary["train_seconds"] < 9
    assert f"`xlaunch track {run.folder}`" in run.stderr and "secret" not in run.stderr

    for _ in range(2):
        environment = job.environment | {"MLFLOW_TRACKING_URI": mlflow.address}
        subprocess.run([XLAUNCH, "track", run.folder], env=environment, check=True)
        assert mlflow.curve(run, "loss") == curve_of(run, "loss")
    assert mlflow.run_of(run)["info"]["status"] == "FINISHED"


def test_wandb_gets_one_run_across_a_resume(job):
    python = named_by("XLAUNCH_TRACKERS_PYTHON")
    job.environment["PYTHON_EXEC"] = str(python)
    first = job.run(2, report_to="wandb", project="mine")
    run = job.run(
        report_to="wandb",
        project="mine",
        output_dir=first.folder,
        resume_from_checkpoint="auto",
        max_steps=9,
    )
    files = sorted(run.folder.glob("wandb/offline-run-*/*.wandb"))
    sessions = list(
        map(json.loads, subprocess.check_output([python, "-c", READ_WANDB, *files]).splitlines())
    )
    assert [(each["id"], each["project"], each["name"]) for each in sessions] == [
        (noted_id(run, "wandb"), "mine", "run1")
    ] * 2
    rows = sessions[0]["rows"] + sessions[1]["rows"]
    for theirs, ours in ("train/loss", "loss"), ("eval/loss", "eval_loss"):
        assert [
            (row["train/global_step"], row[theirs]) for row in rows if theirs in row
        ] == curve_of(run, ours)


def test_a_tracker_that_is_not_set_up_is_named_and_training_goes_on(job):
    run = job.run(report_to="wandb mlflow", environment={"MLFLOW_TRACKING_URI": ""})
    assert "pip install wandb" in run.stderr and "set MLFLOW_TRACKING_URI" in run.stderr
    refusal = job.refusal(report_to="mlflow", mlflow_tracking_uri="http://user:secret@127.0.0.1")
    assert "MLFLOW_TRACKING_PASSWORD" in refusal and "secret" not in refusal


def test_a_rewound_or_unknown_run_is_sent_anew(job, mlflow):
    job.environment["MLFLOW_TRACKING_URI"] = mlflow.address
    run = job.run(report_to="mlflow")
    ids = {noted_id(run, "mlflow")}
    back = {"output_dir": run.folder, "resume_from_checkpoint": run.folder / "checkpoint-3"}
    run = job.run(report_to="mlflow", learning_rate=1e-5, **back)
    ids.add(noted_id(run, "mlflow"))
    assert mlflow.curve(run, "loss") == curve_of(run, "loss")

    note = run.folder / "history/mlflow.json"
    note.write_text(note.read_text().replace(noted_id(run, "mlflow"), "0" * 32))
    for flags in [], ["--project", "other"]:
        subprocess.run([XLAUNCH, "track", run.folder, *flags], env=job.environment, check=True)
        ids.add(noted_id(run, "mlflow"))
        assert mlflow.curve(run, "loss") == curve_of(run, "loss")
    assert len(ids) == 4


def test_a_signal_ends_the_wait_for_a_tracker(job):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with job.start(report_to="mlflow", mlflow_tracking_uri=address) as (launcher, run):
            while not (run.folder / "summary.json").exists():
                time.sleep(0.05)
            while launcher.poll() is None:
                launcher.terminate()
                time.sleep(0.3)
            assert launcher.returncode == -signal.SIGTERM
