"""Files that people published give the values that they mean, or a refusal that names the key."""

import pytest
from support.planning import job
from support.product import shared

# On an H100, a file that names no precision gets bf16.
ACCELERATE = {
    "CarperAI-trlx--ddp.yaml": job("ddp", 8, dp_replicate_size=8),
    "CarperAI-trlx--default_accelerate_config.yaml": job("zero2", 1, "fp16", global_batch_size=8),
    "OpenLMLab-MOSS--sft.yaml": job("zero3", 8, "fp16", offload_param="none", hysteresis=2),
    "foundation-model-stack-fms-hf-tuning--accelerate_fsdp_defaults.yaml": job("zero3", 1, "fp32"),
    "hiyouga-LLaMA-Factory--fsdp2_config_qwen35_moe.yaml": job("zero3", 8, dp_shard_size=8),
    "hiyouga-LLaMA-Factory--fsdp2_kt_int8.yaml": job("zero3", 4),
    "hiyouga-LLaMA-Factory--slave_config_2024.yaml": job("ddp", 16, "fp16", nodes=2),
    "huggingface-accelerate--0_11_0.yaml": job("ddp", 1, "fp32"),
    "huggingface-accelerate--0_28_0_mpi.yaml": job("ddp", 16, "fp32", nodes=4),
    "huggingface-accelerate--0_30_0_sagemaker.yaml": "compute_environment=AMAZON_SAGEMAKER",
    "huggingface-accelerate--cp.yaml": job("zero3", 8, cp_size=8, dp_shard_size=8),
    "huggingface-accelerate--invalid_keys.yaml": ":14: invalid_key is not a key",
    "huggingface-accelerate--slurm_fsdp_config.yaml": job("zero3", 1),
    "huggingface-accelerate--sp-alst.accelerate-config.yml": job("zero3", 4, global_batch_size=32),
    "huggingface-accelerate--template_fsdp.yaml": job("zero3", 2, gradient_checkpointing=False),
    "huggingface-accelerate--template_multi_gpu.yaml": job("ddp", 2),
    "huggingface-accelerate--template_multi_xpu.yaml": "distributed_type=MULTI_XPU",
    "huggingface-accelerate--template_single_accelerator.yaml": job("ddp", 1),
    "huggingface-accelerate--validate_launch_cmd.yaml": job("ddp", 1),
    "huggingface-alignment-handbook--multi_gpu_2023.yaml": job("ddp", 8),
    "huggingface-open-r1--fsdp.yaml": job("zero3", 8),
    "huggingface-peft--accelerate_ds_zero3_cpu_offload_config.yaml": job("zero3", 1, "fp32"),
    "huggingface-peft--tp_config.yaml": job("ddp", 2, tp_size=1),
    "huggingface-trl--alst_ulysses_4gpu.yaml": job("zero3", 4, cp_size=2, dp_shard_size=4),
    "huggingface-trl--deepspeed_zero1_2023.yaml": job("zero1", 8, "fp32", global_batch_size=64),
    "huggingface-trl--fsdp1.yaml": job("zero3", 8),
    "huggingface-trl--single_gpu.yaml": job("ddp", 1),
    "huggingface-trl--tests_zero2.yaml": job("zero2", 2),
    "pacman100-LLM-Workshop--fsdp_config.yaml": job("zero3", 8),
}
# The DeepSpeed files that two of those name, by where they expect them, and whose they are.
NAMED = {
    "configs/ds_config_trlx_gptj_summarize.json": "CarperAI-trlx",
    "sp-alst.ds-config.json": "huggingface-accelerate",
}

OPTIMIZER = {"offload_optimizer": "cpu", "offload_param": "none"}
BOTH = {"offload_optimizer": "cpu", "offload_param": "cpu"}
DECAY = {"lr_scheduler_type": "WarmupDecayLR", "learning_rate": 5e-5, "weight_decay_all": True}
DEEPSPEED = {
    "CarperAI-trlx--ds_config_gpt_j.json": job(
        "zero2", 4, "fp16", global_batch_size=32, learning_rate=1e-5, warmup_steps=100, **OPTIMIZER
    ),
    "CarperAI-trlx--ds_config_trlx_gptj_summarize.json": job(
        "zero2",
        4,
        "fp16",
        global_batch_size=32,
        unmerged_micro_batches=4,
        min_loss_scale=0.5,
        **OPTIMIZER,
    ),
    "axolotl-ai-cloud-axolotl--zero1_torch_compile.json": job("zero1", 4, initial_scale_power=16),
    "axolotl-ai-cloud-axolotl--zero2.json": job("zero2", 4, **OPTIMIZER),
    "axolotl-ai-cloud-axolotl--zero3_bf16_cpuoffload_all.json": job("zero3", 4, **BOTH),
    "deepspeedai-DeepSpeedExamples--deepspeed_bsz24_config.json": job(
        "ddp", 4, "fp16", unmerged_micro_batches=2, learning_rate=3e-5, adam_bias_correction=False
    ),
    "deepspeedai-DeepSpeedExamples--ds_config_fp16_tune.json": job("ddp", 4, "fp16"),
    "deepspeedai-DeepSpeedExamples--ds_config_temp.json": "broken JSON",
    "deepspeedai-DeepSpeedExamples--ds_offload_nvme_aio.json": "offload_param.device=nvme",
    "deepspeedai-DeepSpeedExamples--pipeline_ds_config.json": job(
        "ddp", 4, global_batch_size=256, unmerged_micro_batches=8, learning_rate=1e-3
    ),
    "hiyouga-LLaMA-Factory--ds_z2_autotp_config.json": job(
        "zero2", 4, tp_size=2, dp_shard_size=2, global_batch_size=16
    ),
    "hiyouga-LLaMA-Factory--ds_z2_config.json": job("zero2", 4, global_batch_size=32),
    "hiyouga-LLaMA-Factory--ds_z3_offload_config.json": job("zero3", 4, **BOTH),
    "huggingface-accelerate--ds_config_zero2_model_only.json": job("zero2", 4, **OPTIMIZER),
    "huggingface-accelerate--sp-alst.ds-config.json": job("zero3", 4, unmerged_micro_batches=1),
    "huggingface-accelerate--zero_stage1_config.json": job("zero1", 4, "fp16", **DECAY),
    "huggingface-accelerate--zero_stage3_offload_config.json": job(
        "zero3", 4, "fp16", loss_scale_window=1000, **BOTH, **DECAY
    ),
    "huggingface-optimum-habana--llama2_ds_zero3_config.json": job("zero3", 4, max_grad_norm=1),
    "intel-llm-on-ray--ds_config_zero2.json": job(
        "zero2", 4, lr_scheduler_type="WarmupLR", learning_rate=1e-3, warmup_steps=10, **OPTIMIZER
    ),
    "lm-sys-FastChat--deepspeed_config_s3.json": job("zero3", 4, **BOTH),
    "pacman100-LLM-Workshop--ds_config_z3.json": job("zero3", 4, dp_shard_size=4),
    "shibing624-MedicalGPT--zero2.json": job("zero2", 4, **DECAY),
}


def check(planner, arguments, path, expected):
    if isinstance(expected, str):
        message = planner.refusal(arguments, path)
        assert message.startswith(f"xlaunch: {path}:")
        assert expected in message
    else:
        assert planner.plan(arguments, path).pick(expected) == expected


@pytest.mark.parametrize(
    ("folder", "table"), [("accelerate", ACCELERATE), ("deepspeed", DEEPSPEED)]
)
def test_no_file_of_the_corpus_is_left_out(folder, table):
    assert {path.name for path in shared(f"corpus/{folder}").iterdir()} == set(table)


@pytest.mark.parametrize("name", ACCELERATE)
def test_an_accelerate_file(planner, name):
    for place, project in NAMED.items():
        source = f"{project}--{place.rpartition('/')[2]}"
        planner.write(place, shared(f"corpus/deepspeed/{source}").read_text())
    check(planner, "--config_file", shared(f"corpus/accelerate/{name}"), ACCELERATE[name])


@pytest.mark.parametrize("name", DEEPSPEED)
def test_a_deepspeed_file(planner, name):
    path = shared(f"corpus/deepspeed/{name}")
    check(planner, "--num_processes 4 --deepspeed", path, DEEPSPEED[name])
