"""Who can join a job: the token in the home folder, the workers' store, and what listens where."""

import contextlib
import hashlib
import hmac
import os
import socket
import struct
import sys
from pathlib import Path

import pytest
from benchmarks.processes import descendants
from support.launching import Etcd, free_port, wait_until
from support.network import Network
from support.product import XLAUNCH, require
from support.training import Job, assert_same_curve

REMEDIES = ("~/.xlaunch/job_token", "XLAUNCH_JOB_TOKEN", "--open_to_anyone")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"))


def home(lab, name):
    (lab.folder / name).mkdir(exist_ok=True)
    return {"HOME": str(lab.folder / name)}


def listening(launcher):
    """The addresses and ports of the job's listening sockets, in its own network namespace."""
    inodes = set()
    for pid in (launcher.pid, *descendants(launcher.pid)):
        for fd in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                inodes.add(os.readlink(fd))
    found = []
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        path = Path(f"/proc/{launcher.pid}/net/{table}")
        for line in path.read_text().splitlines()[1:] if path.exists() else []:
            _, local, _, state, *_, inode = line.split()[:10]
            if state == "0A" and f"socket:[{inode}]" in inodes:
                address, port = local.split(":")
                words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
                packed = struct.pack(f"={len(words)}I", *words)
                found.append((socket.inet_ntop(family, packed), int(port, 16)))
    return found


def message(*fields):
    body = b"".join(struct.pack(">I", len(field)) + field for field in fields)
    return struct.pack(">I", len(body)) + body


def fields_from(stream):
    body, fields = stream.read(struct.unpack(">I", stream.read(4))[0]), []
    while body:
        end = 4 + struct.unpack(">I", body[:4])[0]
        fields.append(body[4:end])
        body = body[end:]
    return fields


def variable_of_workers(launcher, name):
    for pid in descendants(launcher.pid):
        for entry in Path(f"/proc/{pid}/environ").read_text().split("\0"):
            if entry.startswith(f"{name}="):
                return entry.partition("=")[2]
    raise AssertionError(f"no worker has {name}")


def test_nodes_that_start_at_once_make_one_private_token(lab):
    flags = ("--nnodes=24", f"--master_port={free_port()}")
    jobs = [lab.start(*flags, f"--node_rank={rank}", "/usr/bin/env") for rank in range(24)]
    printed = "".join(each.finish().out + each.err for each in jobs)
    (token,) = (lab.folder / ".xlaunch").iterdir()
    assert (token.name, token.stat().st_mode & 0o777) == ("job_token", 0o600)
    assert token.parent.stat().st_mode & 0o777 == 0o700
    assert len(bytes.fromhex(token.read_text())) == 32
    assert token.read_text().strip() not in printed
    assert "turned away" not in printed


def test_one_node_and_a_dry_run_need_no_home(lab):
    nowhere = {"HOME": str(lab.folder / "absent")}
    lab.run("--nproc_per_node=2", "true", env=nowhere)
    lab.run("--nnodes=2", "--dry_run", "true", env=nowhere)
    (line,) = lab.run("--nnodes=2", "true", env=nowhere, status=2).err.splitlines()
    assert "cannot keep a job token in the home folder" in line
    assert all(remedy in line for remedy in REMEDIES[1:])


@pytest.mark.parametrize(
    ("text", "mode", "owner", "expected"),
    [
        ("secret", 0o644, None, "has mode 0644"),
        ("\n", 0o600, None, "is empty"),
        ("secret", 0o600, 12345, "belongs to another user"),
    ],
)
def test_a_home_token_that_protects_nothing_is_refused(lab, text, mode, owner, expected):
    token = lab.write(".xlaunch/job_token", text)
    token.chmod(mode)
    if owner:
        require(os.geteuid() == 0, "needs root, to give a file away")
        os.chown(token, owner, owner)
    assert f"{token} {expected}" in lab.run("--nnodes=2", "true", status=2).err


@pytest.mark.parametrize("backend", ["static", "c10d", "etcd"])
def test_nodes_with_homes_of_their_own_are_both_told_how_to_meet(lab, request, backend):
    endpoint = f"127.0.0.1:{free_port()}"
    if backend == "etcd":
        request.getfixturevalue("needs_etcd")
        endpoint = Etcd(lab).ready().endpoint

    def start(rank, *flags):
        meeting = ("--nnodes=2", "--rdzv_backend", backend, "--rdzv_endpoint", endpoint)
        return lab.start(*meeting, "--node_rank", rank, *flags, "true", env=home(lab, f"h{rank}"))

    first = start(0).expect("waiting for")
    second = start(1).finish(2)
    first.expect(f"turned away {os.uname().nodename} (pid ")
    assert all(remedy in node.err for node in (first, second) for remedy in REMEDIES)
    assert "token differs" in start(1, "--open_to_anyone").finish(2).err

    token = ".xlaunch/job_token"
    (lab.folder / "h1" / token).write_text((lab.folder / "h0" / token).read_text())
    start(1).finish()
    first.finish()

    (lab.folder / "h1" / token).unlink()
    for node in [start(rank, "--open_to_anyone") for rank in (0, 1)]:
        node.finish()
    assert not (lab.folder / "h1" / token).exists()


def test_etcd_shows_nothing_of_a_job_to_those_without_its_token(lab, needs_etcd):
    endpoint = Etcd(lab).ready().endpoint
    flags = ("--nnodes=2", "--rdzv_backend=etcd", "--rdzv_endpoint", endpoint)
    lab.start(*flags, "--role=plainly-visible", "true").expect("waiting for 1 more")
    stored = lab.run("--endpoints", endpoint, "get", "--prefix", "/", program=("etcdctl",)).out
    assert "/job/state" in stored
    assert "/nodes/" in stored
    assert "plainly-visible" not in stored
    assert "--nnodes" not in stored


@pytest.mark.parametrize(
    ("endpoint", "bound"),
    [("localhost", "127.0.0.1"), ("127.0.0.9", "127.0.0.9"), (None, "127.0.0.1")],
)
def test_a_loopback_endpoint_binds_only_that(lab, endpoint, bound):
    port = free_port()
    flags = ["--nnodes=2", f"--master_port={port}", *[f"--master_addr={endpoint}"] * bool(endpoint)]
    first = lab.start(*flags, "true").expect("only this machine can join at a loopback address")
    assert listening(first) == [(bound, port)]
    lab.run(*flags, "--node_rank=1", "true")
    first.finish()


@pytest.mark.parametrize("starter", ["xlaunch", "another launcher"])
def test_train_on_one_node_listens_only_on_loopback(lab, job, starter):
    (host,) = Network(lab, 1).hosts
    command, run = job.command(0, max_steps=10**6)
    port = "29500"
    place = {"MASTER_ADDR": host.address, "MASTER_PORT": port}
    if starter == "xlaunch":
        flags = ("--nproc_per_node=2", "--master_addr", host.address, "--master_port", port)
        first = lab.start(*flags, *command[1:], program=(*host.prefix, XLAUNCH))
    else:
        place |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        first, _ = (
            lab.start(program=(*host.prefix, *command), env=place | {"RANK": r, "LOCAL_RANK": r})
            for r in "01"
        )
    wait_until(lambda: run.metrics, first.describe)
    sockets = listening(first)
    assert len(sockets) > 1, "the store's and Gloo's"
    assert {address for address, _ in sockets} == {"127.0.0.1"}


def test_no_port_of_a_training_job_serves_a_caller_without_the_token(lab, job):
    command, run = job.command(0, max_steps=10**6)
    port = free_port()
    flags = ("--nnodes=2", f"--master_port={port}")
    first, _ = (lab.start(*flags, f"--node_rank={rank}", *command[1:]) for rank in (0, 1))
    wait_until(lambda: run.metrics, first.describe)
    store = ("127.0.0.1", int(variable_of_workers(first, "MASTER_PORT")))

    def answer_to(make_request):
        with socket.create_connection(store) as connection, connection.makefile("rb") as stream:
            greeting, _, nonce = fields_from(stream)
            assert greeting == b"xlaunch-workers"
            connection.sendall(make_request(nonce))
            with contextlib.suppress(ConnectionResetError):
                return stream.read()
        return b""

    def hello_without_a_token(nonce):
        key = hmac.new(b"", message(b"workers"), hashlib.sha256).hexdigest().encode()
        proof = hmac.new(key, message(b"worker", nonce, b"n"), hashlib.sha256).hexdigest()
        return message(b"hello", b"n", proof.encode()) + message(b"count")

    assert answer_to(hello_without_a_token) == message(b"refused")
    for request in (message(b"count"), message(b"set", b"k", b"v"), b"\xff" * 9, b"\0" * 4):
        assert answer_to(lambda _, request=request: request) == b""
    with contextlib.ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(socket.create_connection(store))

    of_gloo = [each for each in listening(first) if each[1] not in (store[1], port)]
    assert of_gloo
    for address in of_gloo:
        with pytest.raises(TimeoutError):
            socket.create_connection(address, timeout=0.2)

    reached = len(run.metrics)
    wait_until(lambda: len(run.metrics) > reached + 5, first.describe)
    assert "restart" not in first.err


def test_ranks_of_another_launcher_need_one_token_too(lab, job):
    command, run = job.command(0)
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def start(rank, *flags):
        return lab.start(*flags, *command[1:], env=place | {"RANK": rank} | home(lab, f"h{rank}"))

    first = start("0")
    second = start("1").finish(2)
    first.expect("turned away a rank at 127.0.0.1")
    assert all(remedy in node.err for node in (first, second) for remedy in REMEDIES)
    start("1", "--job_token_file", lab.folder / "h0/.xlaunch/job_token").finish()
    first.finish()
    assert_same_curve(run, job.run())


def test_a_script_sees_neither_the_token_nor_a_key(lab):
    show = "import os; print(sorted(name for name in os.environ if 'XLAUNCH' in name))"
    secrets = {"XLAUNCH_JOB_TOKEN": "a", "XLAUNCH_WORKER_KEY": "b"}
    assert lab.run(sys.executable, "-c", show, env=secrets).out == "['XLAUNCH_HEARTBEAT_FILE']\n"
