"""The launcher on machines with GPUs, against a mock of NVIDIA's driver."""

import json
import os
import signal

import pytest
from support.launching import free_port
from support.mock_gpus import uuid
from support.planning import GIANT, TINY_LLAMA
from support.training import Job

SHOW = 'echo "$LOCAL_RANK $XLAUNCH_DEVICE ${CUDA_VISIBLE_DEVICES-unset}"'
SHOW_NCCL = 'echo "${NCCL_P2P_DISABLE-unset} ${NCCL_IB_DISABLE-unset}"'
FIRST_ATTEMPT = '[ "$TORCHELASTIC_RESTART_COUNT" = 0 ]'
GIB = 1 << 30


def lines(job):
    """Without the ranks' prefixes."""
    return sorted(line.rpartition("]:")[2].strip() for line in job.out.splitlines())


def report(gpus, **env):
    found = json.loads(gpus.call("env --json", env=env).stdout)
    return found["nvidia"], [finding["problem"] for finding in found["findings"]]


def test_env_describes_cards_and_links(gpus):
    nvidia, problems = report(gpus.having("4xv100", used_2=20480, ecc_3=2))
    assert (nvidia["driver"], nvidia["driver_cuda"]) == ("535.104.05", "12.2")
    assert nvidia["gpus"][2] == {
        "name": "Tesla V100-SXM2-32GB",
        "memory_bytes": 32 * GIB,
        "free_bytes": 12 * GIB - (300 << 20),
        "capability": "7.0",
        "bf16": False,
        "uuid": uuid(2),
        "utilization_percent": 97,
        "ecc_errors": 0,
        "near_cpus": "0,72-79",
        "pcie_lanes": 16,
        "nvlinks": 6,
        "links": ["SYS", "SYS", "X", "NV"],
        "peer_to_peer": [False, False, True, True],
        "in_use": True,
        "processes": [{"pid": 4242, "used_bytes": 20 * GIB}],
        "fault": None,
        "weakness": None,
    }
    assert [line for line in problems if "in use" in line] == ["GPU 2 is in use"]
    assert {"GPU 0 has no bf16", "GPU 3 has had 2 uncorrected ECC error(s)"} < set(problems)
    assert "name Tesla V100-SXM2-32GB, memory 32.0 GiB" in gpus.call("env").stdout

    nvidia, problems = report(gpus.having("2x3090"))
    assert [(gpu["links"], gpu["ecc_errors"]) for gpu in nvidia["gpus"]] == [
        (["X", "PHB"], None),
        (["PHB", "X"], None),
    ]


@pytest.mark.parametrize(
    ("machine", "problem"),
    [
        ("mismatch", "version mismatch"),
        ("no-driver", "Driver Not Loaded"),
        ("crash", "crashed"),
        ("failed", "GPU 1 has failed: GPU is lost"),
        ("2x4090-old", "a peer-to-peer that they lack"),
    ],
)
def test_env_finds_what_is_broken(gpus, machine, problem):
    assert problem in "\n".join(report(gpus.having(machine))[1])


def test_a_container_that_withholds_answers_is_healthy(gpus):
    job = gpus.having("container").with_cuda(SHOW).run("test")
    assert (lines(job), job.err) == (["0 cuda unset", "1 cuda unset"], "")
    assert [gpu["uuid"] for gpu in report(gpus)[0]["gpus"]] == [uuid(1), uuid(2)]


@pytest.mark.parametrize(
    ("machine", "visible", "flags", "workers", "seen"),
    [
        ("8xh100", None, [], 8, "cuda unset"),
        ("8xh100", "5,2,9,1", [], 2, "cuda 5,2,9,1"),
        ("8xh100", "GPU-33,GPU-1", [], 2, "cuda GPU-33,GPU-1"),
        ("8xh100", "4,5,6", ["--gpu_ids", "6,4"], 2, "cuda 6,4"),
        ("8xh100", f"{uuid(4)},{uuid(5)}", ["--gpu_ids", "5"], 1, "cuda 5"),
        ("8xh100", None, ["--cpu"], 1, "cpu unset"),
        ("8xh100", "", [], 1, "cpu"),
        ("no-driver", None, [], 1, "cpu unset"),
        ("mig", None, [], 1, "cuda unset"),
        ("mig", uuid(1, "MIG", "b"), [], 1, f"cuda {uuid(1, 'MIG', 'b')}"),
        ("mixed", "1", [], 1, f"cuda {uuid(1)}"),
        ("failed", None, ["--gpu_ids", "2,0"], 2, f"cuda {uuid(2)},{uuid(0)}"),
    ],
)
def test_each_chosen_gpu_gets_a_worker(gpus, machine, visible, flags, workers, seen):
    env = {"XLAUNCH_DEVICE": "cuda"} | (
        {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    )
    job = gpus.having(machine).with_cuda(SHOW).run(*flags, "test", env=env)
    assert lines(job) == [f"{rank} {seen}" for rank in range(workers)]
    assert ("using the CPU" in job.err) == (seen.startswith("cpu") and not flags)


@pytest.mark.parametrize(
    ("machine", "visible", "flags", "message"),
    [
        ("8xh100", "0,1", "--num_processes 4", "need a GPU each, and it shows 2"),
        ("8xh100", "0,8", "--gpu_ids 8", "none of this machine's 8"),
        ("8xh100", "0,1", "--gpu_ids GPU-22", "reaches outside CUDA_VISIBLE_DEVICES=0,1"),
        ("8xh100", "", "--gpu_ids 0", "reaches outside"),
        ("8xh100", "0,1", "--gpu_ids 1,GPU-11", "names a GPU twice"),
        ("8xh100", "-1", "--multi_gpu", "CUDA_VISIBLE_DEVICES=-1 hides"),
        ("mismatch", "0", "--multi_gpu", "version mismatch); add --cpu"),
        ("mig", f"{uuid(0, 'MIG')},{uuid(0, 'MIG', 'b')}", "", "two ranks on one card"),
    ],
)
def test_gpus_that_cannot_be_had_are_refused(gpus, machine, visible, flags, message):
    env = {"CUDA_VISIBLE_DEVICES": visible}
    assert message in gpus.having(machine).with_cuda().call(flags, "test", env=env, status=2).stderr


def test_a_cpu_build_says_that_the_gpus_stay_idle(gpus):
    gpus.having("2x3090")
    if json.loads(gpus.call("env --json").stdout)["xlaunch"]["cuda"]:
        pytest.skip("this is a CUDA build")
    plan = gpus.plan("--quiet", device=None)
    assert plan["device"] == "cpu"
    assert "2 GPU(s) STAY IDLE" in plan.stderr
    assert "IDLE" not in gpus.plan("--cpu", device=None).stderr
    assert "trains on the CPU only" in gpus.refusal("--multi_gpu", device=None)


def test_a_plan_is_for_the_free_memory_and_the_arithmetic_of_these_cards(gpus):
    gpus.having("4xv100", used_1=10240).with_cuda()
    plan = gpus.plan("--num_processes 2 --bf16", device=None)
    assert (plan["device"], plan["precision"]) == ("Tesla V100-SXM2-32GB", "fp16")
    assert plan["available_bytes"] == 22 * GIB - (300 << 20)
    assert "2 of the 4 visible GPUs stay idle; use all with --num_processes 4" in plan.stderr
    assert "idle" not in gpus.plan("--gpu_ids 2,3", device=None).stderr
    assert gpus.having("mig").plan(device=None)["device"].endswith("MIG 3g.40gb")
    assert "so the job would not start" in gpus.having("failed").plan(device=None).stderr


def test_train_refuses_what_these_cards_or_their_host_cannot_hold(gpus):
    gpus.having("2x3090").with_cuda().model("giant", GIANT)
    gpus.model("large", TINY_LLAMA | {"num_hidden_layers": 1000, "intermediate_size": 65536})
    gpus.write("rows.jsonl", '{"input_ids": [1, 2]}\n')
    train = "train --data_path rows.jsonl --max_length 8 --model_name_or_path"
    assert "and has 23.7 GiB" in gpus.call(train, "giant", status=2).stderr
    assert "of the host's memory" in gpus.call(train, "large", status=2).stderr


def test_workers_run_near_their_gpus(gpus):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    show = gpus.script('echo "$LOCAL_RANK" $(grep Cpus_allowed_list /proc/self/status)')
    job = gpus.having("2x3090").run(show, preexec_fn=lambda: os.sched_setaffinity(0, {0, 1}))
    assert lines(job) == ["0 Cpus_allowed_list: 1", "1 Cpus_allowed_list: 0"]


@pytest.mark.parametrize(
    ("machine", "flags", "env", "seen"),
    [
        ("2x4090-old", "--multi_gpu", {}, "1 1"),
        ("2x4090-old", "--multi_gpu", {"NCCL_P2P_DISABLE": "0"}, "0 1"),
        ("2x4090-old", "--nproc_per_node=2", {}, "unset unset"),
        ("2x4090", "--multi_gpu", {}, "unset unset"),
        ("2x3090", "--multi_gpu", {}, "unset unset"),
    ],
)
def test_nccl_is_set_up_as_by_accelerate(gpus, machine, flags, env, seen):
    job = gpus.having(machine).run(flags, gpus.script(SHOW_NCCL), env=env)
    assert lines(job) == [seen] * 2
    assert ("RTX 40" in job.err) == ("1" in seen)


def test_xlaunchs_own_workers_get_the_same(gpus):
    assert lines(gpus.having("2x4090-old").with_cuda(SHOW_NCCL).run("test")) == ["1 1"] * 2


def two_nodes(gpus, *flags, second=None):
    port = free_port()
    meeting = ["--nnodes", 2, "--nproc_per_node", 1, "--master_port", port, *flags]
    return [
        gpus.start(*meeting, "--node_rank", rank, "test", env=env)
        for rank, env in enumerate([None, second])
    ]


def test_broken_peer_to_peer_costs_one_free_restart_on_all_nodes(gpus):
    gpus.having("2x3090").with_cuda(f"""
        [ "$NCCL_P2P_DISABLE" = 1 ] || {{ [ $RANK = 1 ] && exit 86; await never; }}
        {SHOW_NCCL}""")
    for node in two_nodes(gpus, "--max_restarts", 0):
        assert lines(node.finish()) == ["1 unset"]
        assert node.err.count("starting again with NCCL_P2P_DISABLE=1") == 1


@pytest.mark.parametrize(
    ("env", "attempts", "message"),
    [
        ({}, ["1 unset", "unset unset"], "that is with NCCL_P2P_DISABLE=1"),
        ({"NCCL_P2P_DISABLE": "0"}, ["0 unset"], "your NCCL_P2P_DISABLE=0 is left as it is"),
    ],
)
def test_peer_to_peer_is_given_up_once_and_never_against_the_user(gpus, env, attempts, message):
    gpus.having("2x3090").with_cuda(f"{SHOW_NCCL}; exit 86")
    job = gpus.run("--gpu_ids=0", "--max_restarts=3", "test", env=env, status=86)
    assert lines(job) == attempts
    assert message in job.err


def test_a_failed_card_stops_training_on_all_nodes_but_not_a_script(gpus):
    gpus.having("8xh100").with_cuda("await never")
    for node in two_nodes(gpus, second={"FAKE_NVML": "failed", "CUDA_VISIBLE_DEVICES": "1"}):
        assert "GPU 1 has failed: GPU is lost" in node.finish(1).err
    job = gpus.having("failed").run(gpus.script("echo ran"))
    assert lines(job) == ["ran"] * 3
    assert "GPU is lost; starting anyway" in job.err


def test_an_elastic_job_goes_on_without_a_node_whose_card_has_failed(gpus):
    gpus.having("8xh100").with_cuda('[ "$WORLD_SIZE" = 1 ] || await never; echo alone')
    meeting = ["--nnodes=1:2", "--nproc_per_node=1", "--rdzv_backend=c10d"]
    meeting.append(f"--rdzv_endpoint=127.0.0.1:{free_port()}")
    first = gpus.start(*meeting, "test").expect("waiting up to")
    broken = {"FAKE_NVML": "failed", "CUDA_VISIBLE_DEVICES": "1"}
    assert "leaving the job: GPU 1" in gpus.run(*meeting, "test", env=broken, status=1).err
    assert lines(first.finish()) == ["alone"]


@pytest.mark.parametrize(
    ("state", "message"), [("lost", "has failed: GPU is lost"), ("action", "needs a reset")]
)
def test_a_card_that_fails_in_the_run_is_named_and_not_used_again(gpus, state, message):
    gpus.having("8xh100").with_cuda(f"""
        echo started; echo 79 > xid.3
        while [ -e xid.3 ]; do sleep 0.02; done
        echo 1 > {state}.3; exit 1""")
    job = gpus.run("--gpu_ids=3", "--max_restarts=3", "test", status=1)
    assert lines(job) == ["started"]
    assert "GPU 3 (NVIDIA H100 80GB HBM3) reports Xid 79: it has fallen off the bus" in job.err
    assert f"GPU 3 (NVIDIA H100 80GB HBM3) {message}" in job.err


def test_the_snapshot_is_saved_when_a_lost_card_keeps_the_restart_from_beginning(gpus):
    # The worker seals its first slot, whose descriptor is the variable's fifth word.
    gpus.having("2x3090").with_cuda("""
        [ "$1" = rescue ] && echo rescued && exit
        set -- $XLAUNCH_VAULT
        printf '\\0\\020\\0\\0\\0\\0\\0\\0\\1%4096s' | tr ' ' '\\0' > /proc/self/fd/$5
        echo 1 > lost.0; exit 1""")
    job = Job(gpus.folder / "job")
    command, _ = job.command()
    arguments = command[command.index("train") :]
    assert lines(gpus.run("--gpu_ids=0", *arguments, status=1)) == ["rescued"]


def test_a_restart_waits_for_the_memory_of_the_last_attempt_only(gpus):
    gpus.having("2x3090", used_0=4096)
    script = gpus.script(f"{FIRST_ATTEMPT} && echo 20000 > used.0 && exit 1; cat used.0")
    job = gpus.start("--gpu_ids=0", "--max_restarts=1", script).expect("for memory to be freed")
    assert "already has 4.3 GiB of 24.0 GiB in use, by pid 4242 (4.0 GiB)" in job.err
    # Renamed into place, since the mock would read a half-written file as no memory in use.
    gpus.write("freed", "4096\n").replace(gpus.folder / "used.0")
    assert lines(job.finish()) == ["4096"]


def test_a_driver_that_hangs_cannot_keep_a_signal_from_stopping_the_job(gpus):
    script = gpus.script(f"{FIRST_ATTEMPT} && echo 1 > hang.0 && exit 1; echo again")
    job = gpus.having("2x3090").start("--gpu_ids=0", "--max_restarts=1", script)
    job.expect("restart 1 of 1").send(signal.SIGTERM).finish(128 + signal.SIGTERM)
    assert job.out == ""
    assert "cannot check" not in job.err
