"""Several launchers on loopback."""

import contextlib
import os
import re
import signal
import socket
from pathlib import Path

import pytest
from support.launching import NATIVE_JOB, Etcd, accepts, free_port, wait_until
from support.product import XLAUNCH

SHOW = "echo attempt $TORCHELASTIC_RESTART_COUNT rank $RANK of $WORLD_SIZE"


@pytest.fixture
def static(lab):
    port = free_port()

    def start(rank, *arguments, nodes=2, **options):
        flags = ("--num_machines", nodes, "--machine_rank", rank, "--main_process_port", port)
        return lab.start(*flags, *arguments, **options)

    start.port = port
    return start


@pytest.fixture(params=["c10d", "etcd"])
def elastic(request, lab):
    if request.param == "etcd":
        request.getfixturevalue("needs_etcd")
    endpoint = Etcd(lab).ready().endpoint if request.param == "etcd" else f"localhost:{free_port()}"

    def start(nodes, *arguments, last_call=0, **options):
        return lab.start(
            *("--nnodes", nodes, "--rdzv-backend", request.param, "--rdzv-endpoint", endpoint),
            f"--rdzv-conf=last_call_timeout={last_call}",
            *arguments,
            **options,
        )

    return start


def test_nodes_of_different_sizes_take_their_ranks_in_any_order_of_arrival(lab, static):
    script = lab.script("echo $RANK $WORLD_SIZE $GROUP_RANK $ROLE_RANK $ROLE_WORLD_SIZE")
    last = static(2, "--nproc-per-node=2", script, nodes=3).expect("waiting for node rank 0")
    first = static(0, script, nodes=3).expect("waiting for node rank 1 of 3 nodes; 2 here")
    middle = static(1, "--nproc-per-node=3", "--role=reader", script, nodes=3)
    shown = [sorted(re.findall(r": (.*)", job.finish().out)) for job in (first, middle, last)]
    assert shown == [
        ["0 6 0 0 3"],
        ["1 6 1 0 3", "2 6 1 1 3", "3 6 1 2 3"],
        ["4 6 2 1 3", "5 6 2 2 3"],
    ]


def test_a_failure_reaches_every_node_and_restarts_all_on_a_new_port(lab, static):
    script = lab.script(f"""{SHOW} port $MASTER_PORT; touch up.$TORCHELASTIC_RESTART_COUNT.$RANK
        [ $RANK = $TORCHELASTIC_RESTART_COUNT ] || exec sleep 600
        await up.$RANK.0; await up.$RANK.1; echo oops $RANK >&2; exit 9""")
    jobs = [static(rank, "--max-restarts=1", script) for rank in (0, 1)]
    for rank, job in enumerate(jobs):
        assert re.findall(r"attempt (\d) rank (\d)", job.finish(9).out) == [
            ("0", f"{rank}"),
            ("1", f"{rank}"),
        ]
        assert "    | oops 0\n" in job.err
        assert "    | oops 1\n" in job.err
    assert re.findall(r"port \d+", jobs[0].out) == re.findall(r"port \d+", jobs[1].out)


def test_the_coordinator_stays_until_the_last_node_finishes(lab, static):
    first = static(0, lab.script("echo $$ > pid"))
    second = static(1, lab.script("await end"))
    pid = lab.pid_in("pid")
    wait_until(lambda: not Path(f"/proc/{pid}").exists())
    assert first.process.poll() is None
    lab.write("end", "")
    assert "lost" not in first.finish().err + second.finish().err


def test_commands_in_a_row_do_not_meet_each_others_job(lab, elastic):
    loop = lab.script('for round in 1 2 3 4 5 6 7 8; do "$@" echo ran $round || exit; done')
    for job in [elastic(2, program=(loop, XLAUNCH)) for _ in range(2)]:
        assert re.findall(r"ran (\d)", job.finish().out) == list("12345678")


@pytest.mark.parametrize(
    ("rank", "flags", "message"),
    [
        (1, [], "node rank 1 is already taken by"),
        (0, [], "node rank 0 is already taken by"),
        (2, ["--rdzv-id=other"], "it belongs to job 'other' and this port to job 'none'"),
        (2, ["--max-restarts=4"], "its --max_restarts is 4 where"),
        (2, ["--mixed_precision=bf16"], "its --mixed_precision is bf16 where"),
        (2, ["--job_token_file=token"], "its job token differs"),
    ],
)
def test_a_wrong_node_is_turned_away_by_name_and_the_job_goes_on(lab, static, rank, flags, message):
    lab.write("token", "a secret\n")
    jobs = [static(right, "true", nodes=3) for right in (0, 1)]
    jobs[0].expect("waiting for node rank 2 of")
    assert message in static(rank, *flags, "true", nodes=3).finish(2).err
    jobs[0].expect(f"turned away {os.uname().nodename} (pid ").expect(message)
    for job in [*jobs, static(2, "true", nodes=3)]:
        job.finish()


def test_native_nodes_must_agree_and_save_together(static):
    first = static(0, "worker", "none", program=(NATIVE_JOB,))
    odd = static(1, "worker", "none", "1e-3", program=(NATIVE_JOB,)).finish(2)
    assert "its --learning_rate is 1e-3 where" in odd.err
    second = static(1, "worker", "none", program=(NATIVE_JOB,))
    first.expect("attempt 0")
    second.expect("attempt 0").send(signal.SIGTERM)
    for job in (first, second):
        assert job.finish(143).out.count("saved") == 1
        assert "attempt 1" not in job.out


def test_only_holders_of_the_token_join_and_nobody_sees_it(lab, elastic):
    secret = {"XLAUNCH_JOB_TOKEN": "open sesame"}
    first = elastic(2, "/usr/bin/env", env=secret).expect("waiting for 1 more node")
    assert "token differs" in elastic(2, "/usr/bin/env").finish(2).err
    assert (
        "token differs"
        in elastic(2, "/usr/bin/env", env={"XLAUNCH_JOB_TOKEN": "guess"}).finish(2).err
    )
    second = elastic(2, "--job_token_file", lab.write("token", "open sesame\r\n"), "/usr/bin/env")
    for job in (first, second):
        assert "WORLD_SIZE=2" in job.finish().out
        assert "sesame" not in job.out + job.err


def test_stray_traffic_at_our_own_coordinator_harms_nothing(static):
    first = static(0, "true")
    wait_until(lambda: accepts(static.port))
    strays = [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\xff" * 4,
        b"\0\0\3\0" + b"x" * 9,
        b"\0\0\0\5\0\0\0\1x",
    ]
    with contextlib.ExitStack() as stack:
        for index in range(600):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", static.port)))
            with contextlib.suppress(OSError):
                connection.sendall(os.urandom(1 << 20) if index % 100 == 0 else strays[index % 5])
        first.check_peak_memory(16 << 20)
        static(1, "true").finish()
        first.finish()


def test_a_one_node_launcher_has_no_network_socket(lab):
    def network_sockets(job):
        tables = [path.read_text() for path in Path("/proc/net").glob("[tu][cd]p*")]
        inodes = {f"socket:[{word}]" for table in tables for word in table.split()}
        folders = [Path(f"/proc/{pid}/fd") for pid in (job.pid, job.supervisor_pid())]
        return {
            os.path.realpath(fd).rpartition("/")[2] for f in folders for fd in f.iterdir()
        } & inodes

    script = lab.script("echo up; await end")
    assert not network_sockets(lab.start("--nproc-per-node=2", script).expect("up", 2))
    assert network_sockets(
        lab.start("--nnodes=2", "--master-port", free_port(), script).expect("waiting")
    )


def test_a_node_that_never_comes_is_named(static):
    job = static(1, "--rdzv_conf=timeout=0.3", "true").finish(1)
    assert f"gave up on the coordinator at 127.0.0.1:{static.port}" in job.err
    job = static(0, "--rdzv_conf=timeout=0.3", "true").finish(1)
    assert "gave up after 0.3 s of waiting for node rank 1" in job.err


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_launcher_ends_a_static_job(lab, static, victim):
    script = lab.script("echo up; exec sleep 600")
    jobs = [static(rank, script) for rank in (0, 1)]
    for job in jobs:
        job.expect("up")
    jobs[victim].send(signal.SIGKILL)
    assert ["lost the coordinator", "node 1 ("][victim] in jobs[1 - victim].finish(1).err


def test_a_failure_is_still_named_if_a_node_is_lost_while_stopping(lab):
    script = lab.script("""
        [ $RANK = 0 ] && { await up; exit 42; }
        trap 'kill -9 $PPID' TERM; touch up; await never""")
    flags = ["--nnodes=2", f"--master_port={free_port()}"]
    first = lab.start(*flags, script)
    lab.run(*flags, "--node_rank=1", script, status=137)
    assert "was lost" in first.finish(1).err
    assert "exited with status 42" in first.err.partition("before that was noticed, rank 0 ")[2]


def test_a_static_job_waits_for_a_lost_nodes_replacement(lab, static):
    script = lab.script(f"{SHOW}; [ $TORCHELASTIC_RESTART_COUNT = 1 ] || exec sleep 600")
    first, second = (static(rank, "--max-restarts=1", script) for rank in (0, 1))
    second.expect("attempt 0").send(signal.SIGKILL)
    first.expect("restart 1 of 1")
    assert "attempt 1 rank 1 of 2" in static(1, "--max-restarts=1", script).finish().out
    first.finish()


def test_an_elastic_job_grows_keeps_a_spare_and_shrinks(lab, elastic):
    script = lab.script(f"{SHOW}; await end")
    first = elastic("1:2", script).expect("attempt 0 rank 0 of 1")
    second = elastic("1:2", "--nproc-per-node=2", script).expect("attempt 1 rank 2 of 3")
    spare = elastic("1:2", script).expect("waiting as a spare")
    second.send(signal.SIGKILL)
    spare.expect("attempt 2 rank 1 of 2").send(signal.SIGTERM).finish(143)
    first.expect("attempt 3 rank 0 of 1")
    lab.write("end", "")
    first.finish()


def test_node_rank_orders_an_elastic_job(lab, elastic):
    script = lab.script(SHOW)
    early = elastic("1:2", "--node-rank=7", script, last_call=600).expect("for 1 optional node")
    late = elastic("1:2", "--node-rank=3", script, last_call=600)
    assert "rank 0 of 2" in late.finish().out
    assert "rank 1 of 2" in early.finish().out


def test_a_job_outlives_an_etcd_member_and_leaves_no_keys(lab, needs_etcd):
    peers = {name: free_port() for name in "abc"}
    members = [Etcd(lab, name=name, peers=peers) for name in peers]
    endpoints = ",".join(member.ready().endpoint for member in members)
    flags = ("--nnodes=2", "--rdzv-backend=etcd", "--rdzv-endpoint", endpoints, "--max-restarts=1")
    script = lab.script(f"{SHOW}; await go; [ $TORCHELASTIC_RESTART_COUNT = 1 ]")
    jobs = [lab.start(*flags, script) for _ in range(2)]
    for job in jobs:
        job.expect("attempt 0")
    members[0].server.send(signal.SIGKILL).finish(-9)
    lab.write("go", "")
    for job in jobs:
        assert "attempt 1" in job.finish().out
        assert "lost" not in job.err
    listing = ("--endpoints", members[1].endpoint, "get", "--prefix", "/", "--keys-only")
    wait_until(lambda: not lab.run(*listing, program=("etcdctl",)).out)


def test_two_hundred_launchers_agree_on_their_ranks(lab, static):
    with (lab.folder / "ranks").open("ab") as ranks:
        jobs = [static(r, "printenv", "RANK", nodes=200, stdout=ranks) for r in range(200)]
    for job in jobs:
        job.finish()
    assert sorted(map(int, re.findall(r": (\d+)", (lab.folder / "ranks").read_text()))) == [
        *range(200)
    ]
