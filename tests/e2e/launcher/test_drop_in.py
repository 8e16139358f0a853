"""Real programs run unchanged, and workers see what they would under the peers themselves."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.launching import Lab, free_port

PROGRAMS = Path(__file__).parent / "programs"


def test_fsdp2(lab):
    job = lab.run("--standalone", "--nproc-per-node=2", PROGRAMS / "ddp.py", "--fsdp")
    assert job.out.count("matches one process on 2 ranks") == 2


def test_an_accelerator_script_with_its_yaml(lab):
    config = lab.write(
        "a.yaml", "distributed_type: MULTI_CPU\nnum_processes: 2\nmixed_precision: bf16\n"
    )
    job = lab.run("--config_file", config, PROGRAMS / "accelerated.py")
    assert job.out.count("MULTI_CPU 2 bf16 4") == 2


def test_the_trainer(lab):
    job = lab.run("--nproc_per_node", 2, PROGRAMS / "trainer.py")
    assert job.out.count("took 4 steps on 2 ranks") == 2


FSDP = """distributed_type: FSDP
num_processes: 2
mixed_precision: bf16
debug: true
dynamo_config: {dynamo_backend: EAGER, dynamo_use_fullgraph: true}
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_transformer_layer_cls_to_wrap: LlamaDecoderLayer
  fsdp_offload_params: True
  fsdp_state_dict_type: SHARDED_STATE_DICT
parallelism_config: {parallelism_config_cp_size: 2}
"""
DEEPSPEED = """distributed_type: DEEPSPEED
num_processes: 2
mixed_precision: fp16
deepspeed_config:
  gradient_accumulation_steps: 4
  gradient_clipping: 1.0
  offload_optimizer_device: cpu
  zero3_init_flag: true
  zero_stage: 3
"""
# Name: (peer, variables, arguments).
COMMANDS = {
    "plain": ("torchrun", {}, "--nproc-per-node 2"),
    "static": (
        "torchrun",
        {"OMP_NUM_THREADS": "3"},
        "--nproc-per-node 3 --master-port PORT --rdzv-id a --role r --max-restarts 4",
    ),
    "kubeflow": (
        "torchrun",
        {"PET_NPROC_PER_NODE": "2", "PET_MASTER_PORT": "PORT", "PET_NNODES": "1"},
        "--signals-to-handle SIGTERM",
    ),
    "virtual": (
        "torchrun",
        {"CUDA_VISIBLE_DEVICES": "3,5"},
        "--nproc-per-node 2 --virtual-local-rank --log-dir /dev/null",
    ),
    "logs": (
        "torchrun",
        {},
        "--nproc-per-node 2 --log-dir LOGS --rdzv-id run --master-port PORT "
        "--redirects 0:3 --tee 1:1 --duplicate-stdout-filters of,,",
    ),
    "single": ("accelerate", {}, "--num_processes 1 --mixed_precision fp16"),
    "cpu": ("accelerate", {}, "--cpu --num_cpu_threads_per_process 2"),
    "gpus": (
        "accelerate",
        {},
        "--multi_gpu --num_processes 2 --main_process_port PORT "
        "--enable_cpu_affinity --dynamo_backend inductor",
    ),
    "fsdp": (
        "accelerate",
        {},
        "--config_file fsdp.yaml --main_process_port PORT --fsdp_min_num_params 7",
    ),
    "deepspeed": (
        "accelerate",
        {},
        "--config_file deepspeed.yaml --main_process_port PORT --zero_stage 2",
    ),
    "fp8": ("accelerate", {}, "--mixed_precision fp8 --fp8_backend te --fp8_margin 3"),
    "megatron": (
        "accelerate",
        {},
        "--use_megatron_lm --num_processes 2 --main_process_port PORT --megatron_lm_tp_degree 2",
    ),
}
# Each launcher picks these, and ours makes rank 0 serve the store.
CHOSEN = {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_USE_AGENT_STORE"}
CHOSEN_UNLESS_STATIC = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"}
OURS = {"XLAUNCH_HEARTBEAT_FILE", "PYTHONFAULTHANDLER"}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Runs every command under its peer and under xlaunch, each worker saving its environment."""
    lab = Lab(tmp_path_factory.mktemp("peers"))
    lab.write("fsdp.yaml", FSDP)
    lab.write("deepspeed.yaml", DEEPSPEED)
    dump = lab.script(
        'env -0 > "$1.${RANK:-0}"; echo "out of, $RANK"; echo other; echo "err $RANK" >&2'
    )

    def command(name, launcher, port):
        peer, variables, flags = COMMANDS[name]
        variables = {key: value.replace("PORT", port) for key, value in variables.items()}
        flags = flags.replace("PORT", port).replace("LOGS", f"logs-{launcher}")
        return peer, variables, [*flags.split(), "--no_python", str(dump), f"{name}.{launcher}"]

    ports = {name: str(free_port()) for name in COMMANDS}
    ours = {}
    for name, port in ports.items():
        _, variables, arguments = command(name, "xlaunch", port)
        ours[name] = lab.run(*arguments, env=variables)
    theirs = [command(name, "peer", port) for name, port in ports.items()]
    lab.write("commands.json", json.dumps(theirs))
    peers = lab.run("commands.json", program=(sys.executable, PROGRAMS / "peers.py"))
    yield lab, ours, peers
    lab.close()


def environments(lab, name, launcher):
    return [
        dict(entry.split("=", 1) for entry in path.read_text().split("\0") if entry)
        for path in sorted(lab.folder.glob(f"{name}.{launcher}.*"))
    ]


def test_workers_see_the_peers_environment(both):
    lab, _, _ = both
    for name in COMMANDS:
        ours, theirs = environments(lab, name, "xlaunch"), environments(lab, name, "peer")
        assert len(ours) == len(theirs) > 0, name
        for our, their in zip(ours, theirs):
            free = CHOSEN | (set() if "PORT" in str(COMMANDS[name]) else CHOSEN_UNLESS_STATIC)
            if len(ours) > 1 and "OMP_NUM_THREADS" not in COMMANDS[name][1]:
                free |= {"OMP_NUM_THREADS"}  # 1 there, and the worker's cores here
            assert set(their) <= set(our), name
            assert {k: our[k] for k in their if k not in free} == {
                k: their[k] for k in their if k not in free
            }, name
            # accelerate starts a lone process without torchrun's variables.
            assert set(our) - set(their) == OURS or "RANK" not in their, name
    assert environments(lab, "virtual", "xlaunch")[0]["TORCHELASTIC_ERROR_FILE"] == ""


def test_logs_lie_where_torchruns_do(both):
    lab, ours, peers = both

    def files(launcher):
        folder = lab.folder / f"logs-{launcher}"
        return {
            re.sub(r"^run_[^/]+", "run_*", str(path.relative_to(folder))): path.read_text()
            for path in folder.rglob("*.log")
        }

    assert files("xlaunch") == files("peer")
    assert ours["logs"].out == "[default1]:out of, 1\n[default1]:other\n"
    assert ours["logs"].out in peers.out
    error_file = environments(lab, "logs", "xlaunch")[1]["TORCHELASTIC_ERROR_FILE"]
    assert re.search(r"/logs-xlaunch/run_\w+/attempt_0/1/error.json$", error_file)
