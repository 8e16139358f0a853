"""Training on GPUs, against transformers and against the CPU. scripts/gpu-check runs these."""

import contextlib
import math
import re
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from support.families import KINDS, make_kind
from support.launching import free_port
from support.plain_loop import assert_follows, load, plain_loop
from support.product import BUILD, XLAUNCH
from support.training import (
    Job,
    Run,
    assert_same_change,
    assert_same_curve,
    make_model,
    make_rows,
)

GPUS = torch.cuda.device_count()
SGD = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "lr_scheduler_type": "constant"}
OFFLOAD = {"offload_optimizer": "cpu", "offload_param": "cpu"}
# Every row fills whole 16-byte loads, unlike those of the other small models.
ALIGNED = {"hidden_size": 192, "intermediate_size": 256, "head_dim": 32, "vocab_size": 136}


def start_on_gpus(stack, job, ranks=1, environment=None, launch=(), **settings):
    """With too few GPUs, each rank is a node of its own on the first. NCCL shares a card only
    between hosts, so each gets another host id, and they talk over loopback sockets."""
    command, run = job.command(0, **settings)
    arguments = [*launch, *command[command.index("train") :]]
    environment = job.environment | {"NCCL_SOCKET_IFNAME": "lo"} | (environment or {})
    nodes = [(["--num_processes", ranks], environment)]
    if ranks > GPUS:
        meeting = ["--nnodes", ranks, "--master_addr", "127.0.0.1", "--master_port", free_port()]
        apart = {"NCCL_IB_DISABLE": "1", "GLOO_SOCKET_IFNAME": "lo"}
        nodes = [
            (
                [*meeting, "--node_rank", rank, "--nproc_per_node", 1],
                environment | apart | {"NCCL_HOSTID": f"node{rank}"},
            )
            for rank in range(ranks)
        ]
    launchers = []
    for node, (flags, variables) in enumerate(nodes):
        log = stack.enter_context((job.folder / f"stderr{job.runs}-{node}").open("w+"))
        words = map(str, [XLAUNCH, *flags, *arguments])
        process = subprocess.Popen(list(words), env=variables, stdout=log, stderr=log)
        stack.enter_context(process)
        stack.callback(process.kill)
        launchers.append((process, log))
    return launchers, run


def run_on_gpus(job, ranks=1, status=0, **settings):
    with contextlib.ExitStack() as stack:
        launchers, run = start_on_gpus(stack, job, ranks, **settings)
        statuses, output = [], ""
        for process, log in launchers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=120)
            statuses.append(process.returncode)
            log.seek(0)
            output += log.read()
    assert statuses == [status] * len(launchers), output
    assert "twin" not in output, output
    if status == 0:
        assert run.summary["device"] == torch.cuda.get_device_name(0)
    return Run(run.folder, status, stderr=output)


@pytest.mark.parametrize("kind", KINDS)
def test_each_family_trains_as_in_transformers(tmp_path, kind):
    job = Job(tmp_path, make_rows(15), make_kind(tmp_path / "model", kind), **SGD)
    run = run_on_gpus(job, shuffle=False, max_steps=3)
    model, initial = load(job.model), load(job.model).state_dict()

    def sgd(groups):
        return torch.optim.SGD(groups, lr=0.1)

    assert_follows(run, plain_loop(model, job.rows, 5, 1, sgd, "constant", 0, math.inf))
    assert_same_change(load(run.folder).state_dict(), model.state_dict(), initial, 5e-3)


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (1, {"strategy": "ddp", "gradient_checkpointing": True}),
        (1, {"strategy": "zero3", **OFFLOAD}),
        (1, {"strategy": "zero3", "offload_param": "cpu"}),
        (2, {"strategy": "ddp"}),
        (2, {"strategy": "zero1", "offload_optimizer": "cpu"}),
        (2, {"strategy": "zero3", **OFFLOAD}),
        (2, {"tp_size": 2}),
        (3, {"strategy": "zero2"}),
        (4, {"strategy": "zero2", "dp_replicate_size": 2, "offload_optimizer": "cpu"}),
        (max(GPUS, 2), {"strategy": "zero3"}),
    ],
    ids=str,
)
def test_each_layout_matches_the_cpu_with_dropout_on(tmp_path, ranks, layout):
    model = make_model(tmp_path / "model", attention_dropout=0.2, attention_bias=True)
    job = Job(tmp_path, make_rows(21), model, max_steps=5, **SGD)
    run, reference = run_on_gpus(job, ranks, per_device_train_batch_size=1, **layout), job.run(1)
    assert_same_curve(run, reference)
    assert_same_change(run.weights, reference.weights, load_file(model / "model.safetensors"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("kind", ["llama", "qwen3", "bloom"])
def test_16_bits_stay_near_fp32(tmp_path, kind, precision):
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this card has no bf16")
    sizes = {"hidden_size": 192} if kind == "bloom" else ALIGNED
    model = make_kind(tmp_path / "model", kind, sizes)
    job = Job(tmp_path, make_rows(20, longest=300), model, learning_rate=1e-3, max_steps=4)
    scale = {"loss_scale": 128} if precision == "fp16" else {}
    run, reference = run_on_gpus(job, mixed_precision=precision, **scale), job.run(1)
    tolerance = 2e-2 if precision == "bf16" else 4e-3
    for name in "loss", "grad_norm":
        assert run.column(name) == pytest.approx(reference.column(name), rel=tolerance)


@pytest.mark.parametrize(
    ("ranks", "base"),
    [
        (1, {}),
        (1, {"load_in_8bit": True, "strategy": "zero3", "offload_param": "cpu"}),
        (2, {"load_in_4bit": True, "bnb_4bit_use_double_quant": True, "strategy": "zero3"}),
    ],
    ids=str,
)
def test_adapters_match_the_cpu(tmp_path, ranks, base):
    lora = {"lora_r": 8, "lora_target_modules": "all-linear", "lora_dropout": 0.1}
    job = Job(tmp_path, model=make_model(tmp_path / "model", **ALIGNED), **SGD, **lora, **base)
    run, reference = run_on_gpus(job, ranks), job.run(1)
    assert_same_curve(run, reference)
    torch.testing.assert_close(run.adapter, reference.adapter, atol=1e-5, rtol=1e-3)


def test_a_checkpoint_goes_from_the_cpu_to_gpus_and_back(tmp_path):
    job = Job(tmp_path, save_steps=2, adam_moment_dtype="bf16", weight_decay=0.3)
    whole = job.run(1)
    middle = run_on_gpus(job, 2, resume_from_checkpoint=whole.folder / "checkpoint-2")
    last = job.run(1, resume_from_checkpoint=middle.folder / "checkpoint-4")
    for run in middle, last:
        assert run.column("loss")[-2:] == pytest.approx(whole.column("loss")[-2:], rel=1e-3)


def test_tf32_rounds_the_products_a_little(tmp_path):
    if torch.cuda.get_device_capability(0) < (8, 0):
        pytest.skip("this card has no TF32")
    job = Job(tmp_path, model=make_model(tmp_path / "model", **ALIGNED), max_steps=1)
    exact, rounded = (run_on_gpus(job, tf32=tf32).column("grad_norm") for tf32 in (False, True))
    assert rounded != pytest.approx(exact, rel=1e-7)
    assert rounded == pytest.approx(exact, rel=1e-2)


def test_the_host_waits_once_a_step_however_many_micro_batches_it_has(tmp_path):
    job = Job(tmp_path, model=make_model(tmp_path / "model", **ALIGNED), mixed_precision="fp16")
    counting = {"environment": {"LD_PRELOAD": str(BUILD / "tests/libwait-counter.so")}}
    short, long = (
        run_on_gpus(job, max_steps=steps, per_device_train_batch_size=1, **counting)
        for steps in (2, 9)
    )
    assert long.stderr.count("host waits") - short.stderr.count("host waits") == 7


def test_running_out_of_memory_gives_the_plan_and_flags_that_fit(tmp_path):
    model = make_model(tmp_path / "model", **ALIGNED | {"intermediate_size": 16384})
    job = Job(tmp_path, make_rows(256, longest=400), model, global_batch_size=256, max_steps=1)
    job.settings["skip_memory_check"] = True
    share = 2**31 / torch.cuda.get_device_properties(0).total_memory
    small = {"environment": {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{share:f}"}}
    failed = run_on_gpus(job, status=2, per_device_train_batch_size=256, **small)
    advice = re.search("ran out of memory: .* were planned.*; add (.*) to make it", failed.stderr)
    assert advice, failed.stderr
    flags = {name: value or True for name, value in re.findall(r"--(\w+) ?(\w*)", advice[1])}
    run_on_gpus(job, per_device_train_batch_size=256, **flags, **small)
