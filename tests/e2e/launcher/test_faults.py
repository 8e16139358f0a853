"""Three nodes in network namespaces, whose workers talk to each other through TCP."""

import os
import re
import signal
from pathlib import Path

import pytest
from support.launching import NATIVE_JOB, is_alive, wait_until
from support.network import Cluster

PROGRAMS = Path(__file__).parent / "programs"


class CountingCluster(Cluster):
    def start_counting(self, index, *flags, nodes="3"):
        return self.start(index, *flags, PROGRAMS / "lockstep.py", nodes=nodes)

    def start_all(self, *flags, nodes="3"):
        """Returns the launchers once all three count together, and the number of that attempt."""
        jobs = [self.start_counting(0, *flags, nodes=nodes).expect("xlaunch: ")]
        jobs += [self.start_counting(index, *flags, nodes=nodes) for index in (1, 2)]
        for rank, job in enumerate(jobs):
            job.expect(f"rank {rank} of 3 counts")
        return jobs, int(re.findall(r"attempt (\d+)", jobs[0].out)[-1])

    def finish(self, jobs):
        self.lab.write("end", "")
        for job in jobs:
            assert "finished" in job.finish().out


@pytest.fixture(params=["c10d", "etcd"])
def cluster(request, lab):
    if request.param == "etcd":
        request.getfixturevalue("needs_etcd")
    return CountingCluster(lab, request.param)


def worker_pid(job):
    return int(re.findall(r"as pid (\d+)", job.out)[-1])


def test_a_killed_worker(lab):
    cluster = CountingCluster(lab, "static")
    jobs, _ = cluster.start_all("--max-restarts=1")
    os.kill(worker_pid(jobs[1]), signal.SIGKILL)
    for rank, job in enumerate(jobs):
        job.expect(f"attempt 1: rank {rank} of 3 counts")
        assert re.search(r"first failure: rank 1 on node1 \(pid \d+\) died of SIGKILL", job.err)
    cluster.finish(jobs)


def test_a_frozen_rank(lab):
    cluster = CountingCluster(lab, "static")
    jobs, _ = cluster.start_all("--max-restarts=1", "--hang_timeout=1")
    frozen = worker_pid(jobs[2])
    os.kill(frozen, signal.SIGSTOP)
    for job in jobs:
        job.expect("attempt 1: ")
        assert f"first failure: rank 2 on node2 (pid {frozen}) has been stopped" in job.err
    assert not is_alive(frozen)
    cluster.finish(jobs)


def test_a_stuck_native_rank_is_named_on_every_node(lab):
    cluster = CountingCluster(lab, "static")
    flags = ("--hang_timeout=2", "worker", "hang_once")
    for job in [cluster.start(index, *flags, program=NATIVE_JOB) for index in range(3)]:
        assert re.search(r"rank 2 on node2 .* is stuck in the backward pass", job.finish().err)
        assert "only waiting for it: ranks 0-1" in job.err


def test_a_killed_node(cluster):
    """With etcd it is the first, which leads the job and serves the workers' store."""
    jobs, attempt = cluster.start_all("--max-restarts=1", nodes="2:3")
    victim = 0 if cluster.backend == "etcd" else 1
    cluster.network.cut(cluster.network.hosts[victim])
    jobs.pop(victim).send(signal.SIGKILL)
    for rank, job in enumerate(jobs):
        job.expect(f"attempt {attempt + 1}: rank {rank} of 2 counts")
        assert f"node {victim} (node{victim}) was lost" in job.err
    cluster.finish(jobs)


def test_a_partition_that_heals(cluster):
    jobs, attempt = cluster.start_all(nodes="2:3")
    cut_off = worker_pid(jobs[2])
    cluster.network.cut(cluster.network.hosts[2])
    jobs[0].expect(f"attempt {attempt + 1}: rank 0 of 2 counts")
    jobs[2].expect("trying to rejoin")
    wait_until(lambda: not is_alive(cut_off))
    cluster.network.heal(cluster.network.hosts[2])
    for rank, job in enumerate(jobs):
        job.expect(f"attempt {attempt + 2}: rank {rank} of 3 counts")
    cluster.finish(jobs)


def test_a_partition_ends_a_job_without_restarts_on_both_sides(lab):
    cluster = CountingCluster(lab, "static")
    jobs, _ = cluster.start_all()
    cluster.network.cut(cluster.network.hosts[2])
    assert "node 2 (node2) was lost" in jobs[1].finish(1).err
    assert "lost the coordinator at 10.77.0.1:29400 on node0" in jobs[2].finish(1).err


def test_a_late_joiner(cluster):
    jobs = [cluster.start_counting(index, nodes="2:3") for index in (0, 2)]
    jobs[1].expect("attempt 0: rank 1 of 2 counts")
    jobs.insert(1, cluster.start_counting(1, nodes="2:3"))
    for rank, job in enumerate(jobs):
        assert "failure" not in job.expect(f"attempt 1: rank {rank} of 3 counts").err
    cluster.finish(jobs)


def test_a_first_node_that_calls_itself_localhost_is_told_why_no_other_comes(lab):
    cluster = CountingCluster(lab, "static")
    show = ("printenv", "MASTER_ADDR", "GLOO_SOCKET_IFNAME")
    closed = cluster.start(0, "--rdzv-endpoint=localhost:29400", *show, nodes="2")
    closed.expect("give every node this one's real address")
    second = cluster.start(1, *show, nodes="2").expect("Connection refused")
    closed.send(signal.SIGTERM).finish(143)
    for job in [cluster.start(0, *show, nodes="2"), second]:
        assert re.findall(r": (.*)", job.finish().out) == ["10.77.0.1", "eth0"]


def test_rank_zero_claimed_by_a_second_machine(lab):
    cluster = CountingCluster(lab, "static")
    first = cluster.start(0, "true").expect("waiting for node ranks 1-2")
    assert "already taken by node0" in cluster.start(1, "--node-rank=0", "true").finish(2).err
    first.expect("turned away node1")


def test_torch_ddp_resumes_across_machines_whose_names_do_not_resolve(lab):
    cluster = CountingCluster(lab, "static")
    jobs = [
        cluster.start(index, "--max-restarts=1", PROGRAMS / "ddp.py", "--fail")
        for index in range(3)
    ]
    for job in jobs:
        assert re.search(
            r"first failure: rank 1 on node1 .* ValueError: a bad batch", job.finish().err
        )
        assert "matches one process on 3 ranks" in job.out
