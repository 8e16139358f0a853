"""Against a real Ray cluster, on machines of the test's own that reach nothing else."""

import os
import re
import secrets
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support.desk import VOCABULARY, Desk
from support.launching import child_of, wait_until
from support.machines import make_machines
from support.places import AWKWARD, PLACE, arguments_seen, places
from support.product import BIN, XLAUNCH, require, shared
from support.training import Run, assert_same_curve

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    # The other tests' load is no reason to kill a worker, nor to start idle ones.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    # A dead node refuses connections at once, and a busy one only answers late.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_timeout_ms": "120000",
}
# A raylet dies if an agent takes more than 15 s to choose its own.
AGENT_PORTS = (
    "dashboard-agent-grpc",
    "dashboard-agent-listen",
    "metrics-export",
    "runtime-env-agent",
)
LISTEN_PORT = 7000 + AGENT_PORTS.index("dashboard-agent-listen")


def tell_agent_port(node):
    """The raylet waits those 15 s for this port's file even so. False if none runs yet."""
    for pid in node.pids("raylet"):
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        flags = dict(word.split("=", 1) for word in words if "=" in word)
        name = f"{flags['--session_dir']}/dashboard_agent_listen_port_{flags['--node_id']}"
        draft = Path(f"/proc/{pid}/root{name}.draft")
        draft.write_text(str(LISTEN_PORT))
        draft.rename(draft.with_suffix(""))
        return True
    return False


@pytest.fixture(scope="module", autouse=True)
def patience():
    """A Ray node starts a dozen Python processes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("support.launching.DEADLINE", 400)
        yield


@pytest.fixture(scope="module")
def nodes(lab):
    require(shutil.which("ray", path=lab.environment["PATH"]), "needs ray")
    nodes = make_machines(lab, 3)
    lab.environment |= SETTINGS | {"HOME": str(lab.folder), "RAY_TMPDIR": "/run"}
    lab.environment["RAY_ADDRESS"] = f"{nodes[0].address}:6379"
    lab.environment["RAY_AUTH_TOKEN"] = secrets.token_hex(32)

    def start(node, *role):
        # Ray takes GPUs on trust. Those that it grants are told apart by their numbers.
        size = ("--num-cpus=2", "--num-gpus=2", "--object-store-memory=80000000")
        words = (
            "start",
            *role,
            *size,
            *(f"--{name}-port={7000 + index}" for index, name in enumerate(AGENT_PORTS)),
            f"--node-ip-address={node.address}",
            "--disable-usage-stats",
        )
        return node.start(*words, program=("ray",), env={"CUDA_VISIBLE_DEVICES": "4,6"})

    for group, role in ((nodes[:1], "--head"), (nodes[1:], f"--address={nodes[0].address}:6379")):
        starting = [start(node, role) for node in group]
        waiting = list(group)
        while waiting:
            wait_until(
                lambda w=waiting: any(n.pids("raylet") for n in w), starting[0].describe, 0.2
            )
            waiting = [node for node in waiting if not tell_agent_port(node)]
        for command in starting:
            command.finish()
    # Jobs are submitted through the head's agent.
    sockets = Path(f"/proc/{nodes[0].init}/net/tcp")
    wait_until(lambda: f":{LISTEN_PORT:04X} " in sockets.read_text(), interval=0.2)
    return nodes


def submit(nodes, *words, status=0):
    return nodes[0].run(
        "job", "submit", "--address=http://127.0.0.1:8265", *words, program=("ray",), status=status
    )


def test_a_submitted_job_resolves_a_global_batch_of_nine(nodes, lab, training):
    settings = {
        "deepspeed": shared("cases/4-zero3_offload.json"),
        "global_batch_size": None,
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": 3,
    }
    words, run = training.command(lab.folder / "nine", **settings)
    submit(nodes, "--", XLAUNCH, "ray", "--nodes", 3, "--gpus_per_node", 0, "--", *words)
    summary = run.summary
    assert (summary["global_batch_size"], summary["world_size"]) == (9, 3)
    assert (summary["strategy"], summary["dp_shard_size"]) == ("zero3", 3)
    assert_same_curve(run, training.job.run(**settings | {"gradient_accumulation_steps": 9}))


def test_a_recipe_and_its_files_travel_in_the_working_directory(nodes, lab):
    desk = Desk(lab.folder / "desk")
    desk.stand_in("meta-llama/Llama-2-7b-chat-hf")
    run = Run(lab.folder / "new-tokens")
    job = ("train", "configs/cases/4-new-tokens.yaml", "--output_dir", run.folder)
    ray = (XLAUNCH, "ray", "--nodes", 2, "--gpus_per_node", 0)
    submit(nodes, "--working-dir", desk.folder, "--", *ray, "--", *job)
    assert (run.summary["world_size"], run.summary["global_batch_size"]) == (2, 32)
    assert len(run.weights["lm_head.weight"]) == VOCABULARY + 4


def test_results_may_not_lie_in_rays_copy_of_the_working_directory(nodes, lab, training):
    words, _ = training.command("runs/lost")
    folder = lab.write("sent/file", "").parent
    ray = (XLAUNCH, "ray", "--gpus_per_node", 0)
    job = submit(nodes, "--working-dir", folder, "--", *ray, "--", *words, status=1)
    assert "--output_dir runs/lost lies in Ray's temporary copy" in job.out


def test_launchers_get_rays_gpus_and_the_commands_arguments(nodes, lab):
    script = lab.script(f'echo "gpus $CUDA_VISIBLE_DEVICES"; {PLACE} "$@"; await told; exit 7')
    job = nodes[0].start("ray", "--nodes", 2, "--gpus_per_node", 1, "--", script, *AWKWARD)
    job.expect("place ", 2)
    lab.write("told", "")
    job.finish(7)
    assert all(gpus in ("4", "6") for gpus in re.findall(r"gpus (.*)", job.out))
    assert len({host for host, _, _ in places(job.out)}) == 2
    assert arguments_seen(job.out) == [AWKWARD, AWKWARD]


def test_in_a_ray_train_worker_train_is_one_rank(nodes, lab, training):
    words, run = training.command(lab.folder / "ray-train")
    program = Path(__file__).parent / "programs/ray_train.py"
    nodes[0].run(lab.folder / "results", XLAUNCH, *words, program=(sys.executable, program))
    training.check(run, world_size=2)


def test_a_node_without_xlaunch_gets_it_through_the_runtime_environment(nodes, lab, training):
    environment = lab.run("ray", "--pack", "packed", "--without_libraries").out.strip()
    words, run = training.command(lab.folder / "shipped")
    job = ("--nodes", 2, "--gpus_per_node", 0, "--", *words)
    for node in nodes:
        node.run("-t", "tmpfs", "tmpfs", BIN, program=("mount",))
    try:
        submit(nodes, "--runtime-env", environment, "--", "python", "-m", "xlaunch_ray", *job)
    finally:
        for node in nodes:
            node.run(BIN, program=("umount",))
    training.check(run, world_size=2)


def test_a_lost_node_is_replaced_and_without_a_spare_the_job_shrinks(nodes, lab, training):
    """It leaves the cluster with only its head, and so comes last."""
    saving = {"save_steps": 5, "save_strategy": None, "save_total_limit": 2}
    words, run = training.command(lab.folder / "shrunk", max_steps=10**6, **saving)
    options = ("--nodes", "1:2", "--gpus_per_node", 0, "--last_call", 0)
    job = nodes[0].start("ray", *options, "--", *words)

    def await_training(size, count):
        job.expect(f"Ray has granted {size} node(s)", count)
        reached = len(run.metrics)
        wait_until(lambda: len(run.metrics) > reached + 5 and run.checkpoints, job.describe)

    for count in (1, 2):
        await_training(2, count)
        next(node for node in nodes[1:] if node.pids("xlaunch-worker")).power_off()
    await_training(1, 1)
    os.kill(child_of(job.pid), signal.SIGINT)
    job.finish(130)
    assert run.summary["world_size"] == 1
    assert 10 <= run.summary["resumed_from_step"] < run.checkpoints[-1]
    assert run.column("step") == list(range(1, len(run.metrics) + 1))
    assert not nodes[0].pids("xlaunch-worker")
