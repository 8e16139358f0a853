"""What is started, with which settings, and what is refused before anything starts."""

import os
import socket

import pytest
from support.launching import free_port
from support.product import SHARED, shared

SHOW = "import os, sys\nprint(os.environ['RANK'], *sys.argv[1:])\n"


@pytest.mark.parametrize(
    "program",
    [["show.py"], ["-m", "show"], ["--run-path", "show.py"], ["python", "show.py"], ["app"]],
)
def test_scripts_modules_and_executables_get_their_arguments_as_text(lab, program):
    lab.write("show.py", SHOW)
    lab.write("app/__main__.py", SHOW)
    job = lab.run("launch", "--nproc-per-node=2", *program, "--r", "${local_rank}", "a b;$(id) *")
    assert sorted(job.out.splitlines()) == [f"[rank{r}]: {r} --r {r} a b;$(id) *" for r in (0, 1)]


def test_a_launch_flag_after_the_script_is_passed_on_with_a_notice(lab):
    job = lab.run(lab.write("show.py", SHOW), "--num_processes", "2")
    assert job.out == "0 --num_processes 2\n"
    assert "passing --num_processes on to" in job.err


def test_a_module_may_have_a_commands_name(lab):
    lab.write("train.py", SHOW)
    assert lab.run("-m", "train").out == "0\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a command or a program"),
        (["missing.py"], "missing.py: No such file or directory"),
        (["trian"], "trian: no such command, file or program"),
        (["plain.sh"], "run `chmod +x plain.sh`"),
        (["--no-python", "--module", "x"], "exclude each other"),
        (["--config_file", "missing.yaml", "true"], "missing.yaml: No such file"),
        (["--log-dir", "plain.sh", "true"], "cannot keep logs in plain.sh"),
        (["--gpu_ids", "3", "true"], "--gpu_ids=3 reaches outside CUDA_VISIBLE_DEVICES=0"),
        (["--virtual-local-rank", "--nproc-per-node=2", "true"], "needs a GPU for each of 2"),
        (["--aws_secret_access_key=hunter2", "true"], "--aws_secret_access_key cannot be honoured"),
    ],
)
def test_bad_commands_get_one_line(lab, arguments, message):
    lab.write("plain.sh", "true")
    job = lab.run(*arguments, status=2, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert message in job.err
    assert job.err.count("\n") == 1
    assert "hunter2" not in job.err


def test_a_blank_token_is_refused_rather_than_leaving_the_job_open(lab):
    job = lab.run("--nnodes=2", "--dry_run", "true", status=2, env={"XLAUNCH_JOB_TOKEN": ""})
    assert "XLAUNCH_JOB_TOKEN is set but empty" in job.err
    lab.run("true", env={"XLAUNCH_JOB_TOKEN": ""})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--standalone", "--master_addr=127.0.0.2"], "--standalone overrides --master_addr"),
        (["--standalone", "--node_rank=1"], "--standalone overrides --node_rank"),
        (["--standalone", "--rdzv_conf=timeout=1"], "--standalone overrides --rdzv_conf"),
        (["--standalone", "--nnodes=1:4"], "--standalone overrides --nnodes"),
        (["--standalone", "--local_addr=127.0.0.2"], "--local_addr=127.0.0.2 is not used"),
        (["--local_addr=127.0.0.2"], "--local_addr=127.0.0.2 is not used"),
        (["--standalone", "--job_token_file=token"], "--standalone overrides --job_token_file"),
        (["--ranks_filter=1"], "--ranks_filter=1 names a rank that this job of 1 does not have"),
        (["--tee=1", "--duplicate_stderr_filters=x"], "it needs that stream in --tee"),
        (["--cpu", "--gpu_ids=0"], "--gpu_ids=0 has no effect on the CPU"),
    ],
)
def test_a_flag_without_effect_is_named(lab, flags, message):
    assert message in lab.run(*flags, "true").err


def test_a_program_that_cannot_be_executed_is_not_restarted(lab):
    lab.write("tool", "#!/no/such/shell\n").chmod(0o755)
    job = lab.run("--quiet", "--nproc-per-node=2", "--max-restarts=3", "./tool", status=2)
    assert "cannot execute ./tool" in job.err
    assert job.err.count("\n") == 1


def test_a_flag_beats_a_variable_which_beats_the_file(lab):
    config = lab.write("a.yaml", "distributed_type: MULTI_CPU\nnum_processes: 5\n")
    size = lab.script("echo $WORLD_SIZE")
    variable = {"PET_NPROC_PER_NODE": "3"}
    job = lab.run("--config_file", config, size, env=variable)
    assert job.out.count(": 3") == 3
    assert f"PET_NPROC_PER_NODE=3 overrides {config}:2: num_processes=5" in job.err
    job = lab.run("--config_file", config, "--num_processes=2", "--dry_run", size, env=variable)
    assert "world size: 2\n" in job.out
    assert f"cpu = true ({config}:1: distributed_type)" in job.out


def test_accelerates_default_file_is_named_and_yields_to_torchruns_flags(lab):
    path = lab.write("hf/accelerate/default_config.yaml", "distributed_type: 'NO'\nfp16: true\n")
    show = lab.script('echo "<$ACCELERATE_MIXED_PRECISION>"')
    job = lab.run(show)
    assert (job.out, str(path) in job.err) == ("<fp16>\n", True)
    assert lab.run("--nproc-per-node=1", show).out == "<>\n"


def test_every_accelerate_file_of_the_corpus_is_read_or_refused_by_key(lab):
    refused = {
        "huggingface-accelerate--0_28_0_mpi.yaml": "mpirun_hostfile",
        "huggingface-accelerate--0_30_0_sagemaker.yaml": "compute_environment=AMAZON_SAGEMAKER",
        "huggingface-accelerate--invalid_keys.yaml": ":14: invalid_key",
    }
    yaml = pytest.importorskip("yaml")
    paths = [*shared("corpus/accelerate").iterdir(), *SHARED.glob("cases/**/*accelerate*.y*ml")]
    for path in paths:
        job = lab.run("--config_file", path, "--dry_run", "true", status=2 * (path.name in refused))
        size = yaml.safe_load(path.read_text()).get("num_processes", 1)
        assert refused.get(path.name, f"world size: {size}\n") in job.out + job.err, path


def test_two_jobs_on_one_machine_get_different_ports(lab):
    script = lab.script('echo $MASTER_PORT; touch "$1"; await first; await second')
    jobs = [lab.start(script, name) for name in ("first", "second")]
    assert len({job.finish().out for job in jobs}) == 2


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_named_port_that_is_taken_is_refused(lab, nodes):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        job = lab.run("--nnodes", nodes, "--main_process_port", port, "true", status=2)
    assert f"port {port} (--main_process_port) is in use" in job.err


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_named_port_is_taken_even_before_a_worker_binds_it(lab, nodes):
    port = f"--master-port={free_port()}"
    lab.start(port, lab.script("echo up; await end")).expect("up")
    assert "(--master-port) is in use" in lab.run("--nnodes", nodes, port, "true", status=2).err


def test_workers_are_bound_to_cpus_of_their_own(lab):
    allowed = os.sched_getaffinity(0)
    script = lab.write("cpus.py", "import os\nprint(*os.sched_getaffinity(0))\n")

    def shares(*flags):
        lines = lab.run("--nproc-per-node=2", *flags, script).out.splitlines()
        return [set(map(int, line.split()[1:])) for line in lines]

    for first, second in (shares(), shares("--numa-binding=exclusive")):
        assert first | second == allowed
        assert not first & second or len(allowed) == 1
    assert shares("--numa-binding=none") == [allowed, allowed]
