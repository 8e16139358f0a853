"""Against a real Slurm, on three machines of the test's own."""

import os
import random
import signal

import pytest
from support.desk import Desk
from support.launching import wait_until
from support.places import AWKWARD, PLACE, arguments_seen, places
from support.product import BIN, ROOT
from support.slurm import Slurm
from support.training import Run, assert_identical


@pytest.fixture(scope="module")
def slurm(lab):
    lab.environment["PATH"] = f"{BIN}:{lab.environment['PATH']}"
    return Slurm(lab)


@pytest.fixture(scope="module", autouse=True)
def slow_jobs(slurm, lab, training):
    """sbatch --wait and the time limit are looked at only now and then, so these start first."""
    words, run = training.command(lab.folder / "waited")
    waited = slurm.submit("--nodes", 2, "--wait", "--", *words)

    words, _ = training.command(lab.folder / "idle")
    script = lab.run("sbatch", "--dry_run", "--time", 1, "--", *words).out
    idle = script[: script.index("srun")] + "srun xlaunch sleep 600\n"
    return waited, run, slurm.sbatch(lab.write("idle.sbatch", idle))


def srun(slurm, options, *arguments, status=0):
    return slurm.login.run(*arguments, program=("srun", *options.split(), "xlaunch"), status=status)


def random_list(generator):
    def numbers():
        width = generator.choice([1, 1, 2, 3, 5])
        starts = generator.choices([0, 1, 8, 9, 42, 98, 99, 998], k=generator.randint(1, 3))
        spans = [(start, start + generator.choice([0, 1, 2, 5])) for start in starts]
        return ",".join(
            f"{a:0{width}}-{b:0{width}}" if a < b else f"{a:0{width}}" for a, b in spans
        )

    def name():
        stem = generator.choice(["n", "gpu-", "ip-10-0-", "a1b", "x.y_", "r0"])
        forms = [
            f"{stem}7",
            f"{stem}z",
            f"{stem}[{numbers()}]",
            f"{stem}[{numbers()}]c[{numbers()}]",
        ]
        return generator.choices(forms, weights=[1, 1, 4, 2])[0]

    return ",".join(name() for _ in range(generator.randint(1, 4)))


def test_host_lists_expand_as_scontrol_expands_them(slurm, lab):
    generator = random.Random(9)
    lists = [random_list(generator) for _ in range(200)]
    each = 'for list; do echo $(scontrol show hostnames "$list"); done'
    expected = slurm.ask("bash", "-c", each, "bash", *lists).splitlines()
    found = lab.run(*lists, program=(ROOT / "build/tests/expand-hosts",)).out.splitlines()
    assert len(expected) == len(lists)
    assert dict(zip(lists, found)) == dict(zip(lists, expected))


def test_one_task_per_node_starts_a_worker_for_each_gpu(slurm):
    job = srun(slurm, "--nodes=2 --gres=gpu:2", PLACE)
    assert places(job.out) == [
        *(("node0", "0/4", "0/2"), ("node0", "1/4", "1/2")),
        *(("node1", "2/4", "0/2"), ("node1", "3/4", "1/2")),
    ]


def test_more_tasks_than_nodes_are_the_ranks(slurm):
    job = srun(slurm, "--nodes=2 --ntasks=3 --distribution=cyclic", PLACE)
    assert places(job.out) == [
        *(("node0", "0/3", "0/2"), ("node0", "2/3", "1/2")),
        ("node1", "1/3", "0/1"),
    ]


@pytest.mark.parametrize("tasks", [2, 4])
def test_both_styles_of_srun_train_with_no_flags(slurm, lab, training, tasks):
    words, run = training.command(lab.folder / f"srun{tasks}")
    srun(slurm, f"--nodes=2 --ntasks={tasks}", *words)
    training.check(run, world_size=tasks)


def test_a_flag_that_contradicts_slurm_is_named(slurm):
    job = srun(slurm, "--nodes=2", "--nnodes", 3, PLACE, status=2)
    assert "--nnodes=3 contradicts srun, which gives this job 2 node(s)" in job.err
    job = srun(slurm, "--nodes=2 --ntasks=4", "--num_processes", 2, PLACE)
    assert "--num_processes=2 contradicts srun, which has started 4 task(s)" in job.err
    assert sorted(rank for _, rank, _ in places(job.out)) == ["0/2"] * 4 + ["1/2"] * 4


def test_an_allocation_that_would_be_used_in_part_is_named(slurm):
    script = f"srun -N1 -n1 xlaunch --nproc_per_node 1 {PLACE}; xlaunch {PLACE}"
    job = slurm.sbatch("--nodes=2", "--gres=gpu:2", "--wrap", script).finish()
    assert "this step runs on 1 of the allocation's 2 nodes" in job.log
    assert "this job uses 1 of the 2 GPUs" in job.log
    assert "SLURM_JOB_NUM_NODES=2 but only this node will work" in job.log
    assert len(places(job.log)) == 2


def test_the_job_has_its_token_whatever_is_exported(slurm, lab):
    # Workers are not given the token, so this looks at their launcher's.
    script = lab.script("grep -zc ^XLAUNCH_JOB_TOKEN=. /proc/$PPID/environ")
    log = slurm.submit("--export=NONE", "--", script).finish().log
    # srun merges the worker's output and the launcher's messages in no fixed order.
    assert [line for line in log.splitlines() if not line.startswith("xlaunch: ")] == ["1"]


def test_arguments_arrive_intact(slurm, lab):
    name = "a job\n#SBATCH --nodes=1 $(touch marker)"
    job = slurm.submit("-N2", "--comment", name, "-o", "log of %j", "--", PLACE, *AWKWARD).finish()
    assert job.log_path.name == f"log of {job.number}"
    assert arguments_seen(job.log) == [AWKWARD, AWKWARD]
    assert name in job.field("Comment:100")
    assert not (lab.folder / "marker").exists()


def test_the_wrappers_in_configs_train(slurm, lab, training):
    # There is no container here: this stands in for `apptainer exec --nv IMAGE`.
    lab.write("bin/apptainer", '#!/bin/sh\nshift 3\nexec "$@"\n').chmod(0o755)
    path = f"--export=ALL,PATH={lab.folder}/bin:{lab.environment['PATH']}"
    jobs = []
    for name, nodes in {"one-node": 1, "many-nodes": 2, "container": 2}.items():
        words, run = training.command(lab.folder / name, output_dir=None)
        text = (ROOT / f"configs/slurm/{name}.sbatch").read_text()
        script = lab.write(f"{name}.sbatch", text.replace("#SBATCH --exclusive\n", ""))
        size = (f"--nodes={nodes}", "--gpus-per-node=1", "--cpus-per-task=1", path)
        image = ["image.sif"] * (name == "container")
        jobs.append((slurm.sbatch(*size, script, *image, run.folder, *words[1:]), run, nodes))
    for job, run, nodes in jobs:
        job.finish()
        training.check(run, world_size=nodes)


def test_sbatch_waits_for_training_on_two_nodes(slow_jobs, training):
    waited, run, _ = slow_jobs
    waited.command.finish()
    training.check(run, world_size=2)
    assert "on node 1 of 2, world size 2" in waited.log


def test_a_recipe_runs_with_a_worker_for_each_gpu(slurm, lab):
    Desk(lab.folder).stand_in("mistralai/Mistral-7B-v0.1")
    job = ("train", "configs/cases/2-qlora.yaml", "--max_steps", 2)
    slurm.submit("--gres", "gpu:2", "--assume_device", "v100-32gb", "--", *job).finish()
    run = Run(lab.folder / "runs/qlora")
    assert (run.summary["world_size"], run.summary["global_batch_size"]) == (2, 64)
    assert len(run.adapter) == 2 * 2 * 2


def test_the_time_limit_requeues_no_job_that_has_made_no_progress(slow_jobs):
    idle = slow_jobs[2].finish("FAILED")
    assert "time is running out" in idle.log
    assert "not requeueing: this run saved no new checkpoint" in idle.log
    assert idle.field("RestartCnt") == "0"


def hold_after(slurm, job, run, step):
    """Keeps the job from finishing: its launcher's SIGTERM will wake the worker."""
    wait_until(lambda: len(run.metrics) > step, lambda: job.log)
    os.kill(slurm.nodes[0].pids("xlaunch-worker")[0], signal.SIGSTOP)


def test_a_job_that_is_requeued_twice_ends_with_the_unbroken_weights(slurm, lab, training):
    settings = {"max_steps": 300, "overwrite_output_dir": True}
    words, run = training.command(lab.folder / "requeued", **settings)
    job = slurm.submit("--nodes=2", "--", "--hang_timeout", 0, *words)

    hold_after(slurm, job, run, 0)
    slurm.ask("scancel", "--batch", "--signal=USR1", job.number)
    job.expect(f"requeueing job {job.number}, to go on from step")
    # Meanwhile, with the same transport and threads.
    words, unbroken = training.command(lab.folder / "unbroken", **settings)
    alike = {"XLAUNCH_SHARED_MEMORY": "0", "OMP_NUM_THREADS": "1"}
    reference = lab.start("--nproc_per_node", 2, *words, env=alike)

    hold_after(slurm, job, run, run.checkpoints[-1])
    slurm.sbatch("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    job.expect("after its pre-emption").finish()
    reference.finish()
    assert job.field("RestartCnt") == "2"
    assert run.summary["resumed_from_step"] == run.checkpoints[-1] > run.checkpoints[0]
    assert_identical(run, unbroken)


def test_a_cancelled_job_saves_and_stays_cancelled(slurm, lab, training):
    words, run = training.command(lab.folder / "cancelled", max_steps=10**6)
    job = slurm.submit("--ntasks=2", "--nodes=1", "--", *words)
    wait_until(lambda: run.metrics, lambda: job.log)
    slurm.ask("scancel", job.number)
    job.finish("CANCELLED")
    assert run.checkpoints
    assert "requeueing" not in job.log
