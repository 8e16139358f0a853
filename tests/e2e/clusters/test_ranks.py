"""Being one rank of another launcher's job, and the variables that tell of it."""

import pytest
from support.launching import Lab, free_port
from support.product import XLAUNCH

HERE = "--master_addr localhost"


def ranks(rank, size, **more):
    place = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1234}
    return place | more


def srun(nodes="localhost,b[1-2]", shares="1(x3)", tasks=3, rank=0, node=0, **more):
    step = {"NODELIST": nodes, "TASKS_PER_NODE": shares, "NUM_TASKS": tasks, "ID": 0}
    own = {"JOB_ID": 7, "PROCID": rank, "NODEID": node, "LOCALID": 0}
    named = {f"STEP_{name}": value for name, value in step.items()} | own
    return {f"SLURM_{name}": value for name, value in named.items()} | more


def mpirun(rank, size):
    place = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank, "LOCAL_SIZE": size}
    return {f"OMPI_COMM_WORLD_{name}": value for name, value in place.items()}


def as_text(variables):
    return {name: str(value) for name, value in variables.items() if value is not None}


def test_under_torchrun_train_is_one_rank(lab, training):
    words, run = training.command(lab.folder / "torchrun")
    # As in a Kubeflow pod, the variable is torchrun's and not meant for its workers.
    variables = {"PET_NPROC_PER_NODE": "3", "PET_MASTER_PORT": str(free_port())}
    job = lab.run("--no-python", XLAUNCH, *words, program=("torchrun",), env=variables)
    assert "torchrun has started the ranks, so xlaunch starts no more; world size 3" in job.err
    training.check(run, world_size=3)


def test_pytorchs_four_variables_are_enough(lab, training):
    words, run = training.command(lab.folder / "four")
    port = free_port()
    for job in [lab.start(*words, env=as_text(ranks(r, 2, MASTER_PORT=port))) for r in (0, 1)]:
        job.finish()
    training.check(run, world_size=2)


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        (ranks(3, 3), "", "RANK=3 is outside WORLD_SIZE=3"),
        (ranks(None, 3), "", "WORLD_SIZE=3 is set but RANK is not"),
        (ranks(1, None), "", "RANK=1 is set but WORLD_SIZE is not"),
        (ranks(0, 3, MASTER_ADDR=None), "", "WORLD_SIZE=3 is set but MASTER_ADDR is not"),
        (ranks(0, "three"), "", "WORLD_SIZE=three must be a whole number"),
        (ranks(0, 1, LOCAL_RANK=0, LOCAL_WORLD_SIZE=3), "", "LOCAL_WORLD_SIZE=3 cannot hold with"),
        (ranks(0, 1) | mpirun(0, 3), "", "WORLD_SIZE=1 contradicts mpirun"),
        (ranks(0, 3) | mpirun(1, 3), "", "RANK=0 contradicts OMPI_COMM_WORLD_RANK=1"),
        (ranks(0, 1, LOCAL_RANK=0) | srun(), "", "WORLD_SIZE=1 contradicts srun"),
        (ranks(0, 3), "--num_processes 1", "--num_processes=1 contradicts the outer launcher"),
        (ranks(0, 3), "--master_port 99", "--master_port=99 contradicts MASTER_PORT=1234"),
        (mpirun(0, 2), "--nproc_per_node 4", "--nproc_per_node=4 contradicts mpirun"),
        (srun(), "--dry_run --machine_rank 3", "--machine_rank=3 is outside a job of 3 nodes"),
        (srun(), "--nnodes 1", "--nnodes=1 contradicts srun"),
        (srun(), "--nnodes 4 --master_addr localhost", "--nnodes=4 contradicts srun"),
        (mpirun(0, 4), f"--nnodes 2 --node_rank 0 {HERE}", "--nnodes=2 contradicts mpirun"),
        (srun(shares="1(x2)"), "", "SLURM_STEP_TASKS_PER_NODE=1(x2) does not match"),
        (srun(nodes="b[3-1]"), "", "SLURM_STEP_NODELIST=b[3-1] is not a list"),
        (srun(nodes="b[0-9999]c[0-9999]"), "", "holds more than the 16384 nodes"),
    ],
)
def test_variables_that_disagree_are_an_error(lab, training, variables, flags, expected):
    words, run = training.command(lab.folder / "refused")
    (line,) = lab.run(*flags.split(), *words, env=as_text(variables), status=2).err.splitlines()
    assert expected in line
    assert not run.folder.exists()


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        (srun(rank=2, node=2), "", "node_rank = 2 (srun)"),
        (srun(MASTER_PORT=4321), "", "meeting at: localhost:4321"),
        (srun(), "--nnodes 2:4 --rdzv_backend c10d --rdzv_endpoint 127.0.0.9", "127.0.0.9:29400"),
        (srun(), "--ignore_scheduler", "world size: 1\n"),
        # One step for each node, a shell from `srun --pty`, and one from salloc.
        (srun("b1", "1", 1, SLURM_JOB_NUM_NODES=2), "--nnodes 2 --node_rank 1", "world size: 2"),
        (srun("b1", "3", 3, SLURM_PTY_PORT=1), "--nproc_per_node 2", "world size: 2\n"),
        (srun("b1", "3", 3, SLURM_STEP_ID=4294967290), "", "world size: 1\n"),
        # A program is launched anew, whatever an outer launcher has set.
        (ranks(1, 3, LOCAL_RANK=1), "--nproc_per_node 2", "world size: 2\n"),
    ],
)
def test_what_agrees_with_the_scheduler_is_kept(lab, variables, flags, expected):
    assert expected in lab.run("--dry_run", *flags.split(), "true", env=as_text(variables)).out


@pytest.mark.parametrize(
    ("variables", "flags", "warning", "size"),
    [
        ({"SLURM_JOB_NUM_NODES": 2}, "", "but only this node will work", 1),
        ({"SLURM_JOB_NUM_NODES": 2}, "--nnodes 3", "contradicts SLURM_JOB_NUM_NODES=2", 3),
        (srun(), "--standalone", "--standalone=true contradicts srun", 1),
        (srun(), f"--nnodes 4 --node_rank 0 {HERE}", "--nnodes=4 contradicts srun", 4),
        (srun(), f"--nnodes 3 --node_rank 2 {HERE}", "--node_rank=2 contradicts srun", 3),
        (srun(rank=1, node=1), "--machine_rank 0", "--machine_rank=0 contradicts srun", 3),
        (srun(), "--nnodes 2 --rdzv_backend c10d --rdzv_endpoint localhost", "--nnodes=2", 2),
        (srun("localhost", "1", 1), "--nnodes 2", "--nnodes=2 contradicts srun", 2),
        (mpirun(1, 2), "--nnodes 2 --node_rank 1", "--nnodes=2 contradicts mpirun", 2),
        (mpirun(0, 1), "--num_processes 2", "--num_processes=2 contradicts mpirun", 2),
        (ranks(0, 1, LOCAL_RANK=0), "--nproc_per_node 2", "contradicts the outer launcher", 2),
        ({"WORLD_SIZE": 2}, "--nproc_per_node 2", "WORLD_SIZE=2 is not read without RANK", 2),
        (
            mpirun(1, 2) | {"OMPI_COMM_WORLD_LOCAL_RANK": 0, "OMPI_COMM_WORLD_LOCAL_SIZE": 1},
            f"--num_machines 2 --num_processes 4 --machine_rank 1 {HERE}",
            None,
            4,
        ),
    ],
)
def test_a_layout_that_can_work_is_kept(lab, training, variables, flags, warning, size):
    words, _ = training.command(lab.folder / "kept")
    job = lab.run("--dry_run", *flags.split(), *words, env=as_text(variables))
    assert f"world size: {size}\nrestarts" in job.out
    warned = [warning in line for line in job.err.splitlines() if "WARNING" in line]
    assert warned == ([True] if warning else [])


def test_a_program_with_a_size_of_its_own_is_launched_in_each_rank(lab):
    job = lab.run("--nproc_per_node", 3, "printenv", "WORLD_SIZE", env=as_text(mpirun(1, 2)))
    assert sorted(job.out.splitlines()) == [f"[rank{rank}]: 3" for rank in range(3)]
    assert "WARNING: the command's own layout is used, although --nproc_per_node=3" in job.err


def test_slurm_replaces_the_rank_and_address_in_accelerates_file(lab):
    text = "distributed_type: MULTI_CPU\nnum_machines: 3\nnum_processes: 6\nmachine_rank: 0\n"
    path = lab.write("three.yaml", text + "main_process_ip: 127.0.0.9\n")
    job = lab.run("--config_file", path, "--dry_run", "true", env=as_text(srun(rank=1, node=1)))
    assert "srun=1 overrides" in job.err
    assert "world size: 6\nrestarts: 0\nmeeting at: localhost:" in job.out


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("train", "--output_dir runs"),
        ("train job.yaml", "--output_dir in-recipe"),
        (
            "train --output_dir /nowhere --report_to tensorboard --logging_dir tb",
            "--logging_dir tb",
        ),
        ("--log_dir logs true", "--log_dir logs"),
        ("true --output_dir=a/../b", "--output_dir a/../b"),
        ("export /nowhere model", "the folder model"),
    ],
)
def test_no_result_goes_into_rays_copy_of_a_working_directory(tmp_path, words, named):
    copy = tmp_path / "session_1/runtime_resources/working_dir_files/_ray_pkg_1"
    lab = Lab(copy)
    lab.write("job.yaml", "output_dir: in-recipe\n")
    assert f"{named} lies in Ray's temporary copy" in lab.run(*words.split(), status=2).err
    lab.run("--log_dir", tmp_path / "logs", "true", "--output_dir", "s3://bucket/run")
