"""LoRA against PEFT, and quantised bases against bitsandbytes."""

import json
import math
import subprocess

import bitsandbytes.functional as bnb
import peft
import pytest
import torch
import transformers
from bitsandbytes.backends.default.ops import _dequantize_4bit_compute
from safetensors.torch import load_file
from support.families import make_kind
from support.plain_loop import assert_follows, load, plain_loop
from support.product import XLAUNCH
from support.training import Job, assert_same_change, export, make_model, make_rows

ADAMW = {"weight_decay": 0.1, "lr_scheduler_type": "constant", "shuffle": False, "max_steps": 3}
# Unlike Adam, SGD shows the size of every gradient.
SGD = ADAMW | {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
IDS = torch.tensor([[5, 8, 130, 0, 77, 21]])

# PEFT remarks on tied heads and on GPT-2's transposed weights.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def dequantise_without_avx512():
    """bitsandbytes' AVX-512 kernel misplaces the scales of rows that are not whole blocks."""

    def dequantise(codes, scales, block, kind, shape, dtype):
        levels = bnb.get_4bit_type(kind, device="cpu")
        codes = codes.view(torch.uint8).reshape(-1)
        return _dequantize_4bit_compute(codes, scales, levels, block, shape, dtype)

    library = torch.library.Library("bitsandbytes", "IMPL")
    library.impl("dequantize_4bit", dequantise, "CPU", allow_override=True)
    yield
    del library  # which takes the kernel back


def make_adapter(folder, model, **config):
    """A new adapter's B is zero, which would leave A without a gradient."""
    torch.manual_seed(1)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=3, lora_alpha=5, **config)
    adapted = peft.get_peft_model(load(model), lora)
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    adapted.save_pretrained(folder)
    return folder


def adapter_weights(model):
    weights = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    return {name: tensor.clone() for name, tensor in weights.items()}


def assert_trains_like(run, job, model, settings):
    def optimizer(groups):
        if settings is SGD:
            return torch.optim.SGD(groups, lr=0.1, weight_decay=0.1)
        return torch.optim.AdamW(groups, lr=1e-2, weight_decay=0.1)

    initial = adapter_weights(model)
    clip = math.inf if settings is SGD else 1.0
    assert_follows(run, plain_loop(model, job.rows, 5, 1, optimizer, "constant", 0, clip))
    assert_same_change(run.adapter, adapter_weights(model), initial, 5e-3)
    trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
    assert run.summary["trained_parameters"] == trained


ALL = {"target_modules": "all-linear"}
TP = {"tp_size": 2}
CASES = [
    ("llama", {}, ADAMW, 1, {}),
    ("llama", ALL | {"use_rslora": True}, SGD, 4, TP | {"strategy": "zero3"}),
    ("llama", {"modules_to_save": ["lm_head", "embed_tokens", "norm"]}, ADAMW, 2, TP),
    ("qwen2", {"target_modules": r".*\.1\..*(k|up|down)_proj"}, SGD, 2, {"strategy": "zero3"}),
    ("qwen3", {"target_modules": ["o_proj", "lm_head"], "modules_to_save": ["mlp"]}, SGD, 2, TP),
    ("bloom", ALL, SGD, 3, {"tp_size": 3}),
    ("falcon-7b", ALL, SGD, 2, {"strategy": "zero2", "gradient_checkpointing": True}),
    ("gpt2", {"target_modules": ["c_attn", "c_proj"], "modules_to_save": ["c_fc"]}, SGD, 2, TP),
]


@pytest.mark.parametrize(("kind", "config", "settings", "ranks", "layout"), CASES)
def test_lora_trains_loads_and_merges_as_in_peft(tmp_path, kind, config, settings, ranks, layout):
    job = Job(tmp_path, make_rows(15), make_kind(tmp_path / "model", kind), **settings)
    start = make_adapter(tmp_path / "start", job.model, **config)
    run = job.run(ranks, adapter_name_or_path=start, **layout)
    model = peft.PeftModel.from_pretrained(load(job.model), start, is_trainable=True).eval()
    assert_trains_like(run, job, model, settings)

    export("--merge", run.folder, tmp_path / "merged")
    merged, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "merged", output_loading_info=True
    )
    assert not any(report.values())
    with torch.no_grad():
        logits = peft.AutoPeftModelForCausalLM.from_pretrained(run.folder)(IDS).logits
        torch.testing.assert_close(logits, model(IDS).logits, atol=2e-3, rtol=0)
        torch.testing.assert_close(merged(IDS).logits, logits, atol=1e-4, rtol=0)


def test_a_new_adapter_starts_as_peft_starts_one(tmp_path):
    job = Job(tmp_path, learning_rate=0, max_steps=1)
    run = job.run(lora_r=64, lora_target_modules="all-linear")
    config = peft.LoraConfig.from_pretrained(run.folder)
    assert (config.r, config.lora_alpha, config.lora_dropout) == (64, 8, 0)
    expected = adapter_weights(peft.get_peft_model(load(job.model), peft.LoraConfig(r=64, **ALL)))
    assert run.adapter.keys() == expected.keys()
    for name, tensor in run.adapter.items():
        assert (tensor.shape, tensor.dtype) == (expected[name].shape, torch.float32)
        for statistic in torch.std, torch.max, torch.min:
            assert torch.isclose(statistic(tensor), statistic(expected[name]), rtol=0.05), name
    assert len({tensor[0, 0].item() for tensor in run.adapter.values()}) == 1 + 2 * 7


def by_bitsandbytes(weight, kind):
    if kind == "int8":
        codes, scales, _ = torch.ops.bitsandbytes.int8_vectorwise_quant(weight.clone())
        return bnb.int8_vectorwise_dequant(codes, scales)
    quant_type = "fp4" if kind == "fp4" else "nf4"
    packed = bnb.quantize_4bit(weight, quant_type=quant_type, compress_statistics=kind == "nested")
    return bnb.dequantize_4bit(*packed)


@pytest.mark.parametrize("kind", ["nf4", "nested", "fp4", "int8"])
def test_quantised_values_are_those_of_bitsandbytes(kind):
    torch.manual_seed(0)
    # Blocks span rows, and the last block and the last group of blocks are short.
    weight = (torch.randn(301, 333) * torch.rand(301, 1) * 0.05).bfloat16().float()
    command = [XLAUNCH.parents[1] / "tests/round_trip", kind, "333"]
    output = subprocess.run(command, input=weight.numpy().tobytes(), capture_output=True).stdout
    ours = torch.frombuffer(bytearray(output), dtype=torch.float32).view_as(weight)
    theirs = by_bitsandbytes(weight, kind)
    if kind == "nf4":
        assert torch.equal(ours, theirs)
    elif kind == "nested":
        # bitsandbytes' CPU kernel finds a scale's code from 16 bits of it, and so may be one off.
        assert torch.isclose(ours, theirs, rtol=0, atol=1e-7).float().mean() > 0.99
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0.015 * weight.abs().max())
    else:
        # Its table of FP4 values has four decimals.
        tolerance = 1e-4 * weight.abs().max() if kind == "fp4" else 0
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=tolerance)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.usefixtures("dequantise_without_avx512")
def test_qlora_trains_as_in_peft_with_bitsandbytes(tmp_path, kind):
    job = Job(tmp_path, make_rows(15), make_kind(tmp_path / "model", kind), **SGD)
    start = make_adapter(tmp_path / "start", job.model, **ALL)
    four_bits = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    run = job.run(4, model_name_or_path=start, strategy="zero3", **TP, **four_bits)

    base = transformers.AutoModelForCausalLM.from_pretrained(
        job.model, quantization_config=transformers.BitsAndBytesConfig(**four_bits)
    )
    # In evaluation mode, bitsandbytes on a CPU repacks the weights for inference.
    model = peft.PeftModel.from_pretrained(base, start, is_trainable=True).train()
    assert_trains_like(run, job, model, SGD)


def test_an_8_bit_base_has_the_weights_of_bitsandbytes_and_exact_activations(tmp_path):
    job = Job(tmp_path, make_rows(15), **SGD)
    start = make_adapter(tmp_path / "start", job.model, **ALL)
    run = job.run(4, adapter_name_or_path=start, strategy="zero3", load_in_8bit=True, **TP)

    base = load(job.model)
    for parameter in base.model.layers.parameters():
        if parameter.dim() == 2:
            parameter.data = by_bitsandbytes(parameter.data, "int8")
    model = peft.PeftModel.from_pretrained(base, start, is_trainable=True)
    assert_trains_like(run, job, model, SGD)


def test_an_old_pickled_adapter_merges_like_a_new_one(tmp_path):
    start = make_adapter(tmp_path / "start", make_model(tmp_path / "model"))
    export("--merge", start, tmp_path / "new")
    weights = start / "adapter_model.safetensors"
    torch.save(load_file(weights), start / "adapter_model.bin")
    weights.unlink()
    export("--merge", start, tmp_path / "old")
    old, new = ((tmp_path / each / "model.safetensors").read_bytes() for each in ("old", "new"))
    assert old == new


@pytest.mark.parametrize(
    ("kind", "tokens", "config"),
    [
        ("gpt2", 140, {"modules_to_save": ["wte", "lm_head"]}),
        ("qwen2", 125, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", 140, {}),
        ("mistral", 140, {"target_modules": ["lm_head"], "modules_to_save": ["embed_tokens"]}),
    ],
)
def test_an_adapter_over_resized_embeddings_merges_and_goes_on(tmp_path, kind, tokens, config):
    ids = torch.tensor([[5, 8, tokens - 1, 0, 77]])
    job = Job(tmp_path, [{"input_ids": ids[0].tolist()}], make_kind(tmp_path / "model", kind))
    base, start = load(job.model), tmp_path / "start"
    base.resize_token_embeddings(tokens, mean_resizing=False)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **config)
    model = peft.get_peft_model(base, lora).eval()
    model.save_pretrained(start)
    # Some trainers put this beside an adapter.
    base.config.save_pretrained(start)
    expected = model(ids, labels=ids)

    export("--merge", start, tmp_path / "merged")
    merged = load(tmp_path / "merged")
    torch.testing.assert_close(merged(ids).logits, expected.logits, atol=1e-4, rtol=0)
    if "lm_head" in config.get("modules_to_save", []):
        run = job.run(model_name_or_path=start, max_steps=1)
        assert run.column("loss") == pytest.approx([expected.loss.item()], rel=1e-5)
    else:
        assert "run `xlaunch export --merge`" in job.refusal(model_name_or_path=start)


def test_a_pattern_that_also_matches_blocks_loads_in_peft_and_a_blocks_name_is_refused(tmp_path):
    job = Job(tmp_path, max_steps=1)
    assert "names mlp" in job.refusal(lora_target_modules="q_proj,mlp")
    run = job.run(lora_target_modules=r".*\.1\.mlp.*")
    loaded = adapter_weights(peft.AutoPeftModelForCausalLM.from_pretrained(run.folder))
    assert len(loaded) == 2 * 3
    torch.testing.assert_close(loaded, run.adapter)


def test_an_adapter_that_is_more_than_lora_or_for_another_model_is_refused(tmp_path):
    job = Job(tmp_path)
    start = make_adapter(tmp_path / "start", job.model)
    other = make_model(tmp_path / "other", hidden_size=24)
    message = job.refusal(model_name_or_path=other, adapter_name_or_path=start)
    assert "q_proj.lora_A.weight has shape [3, 36] where [3, 24] is wanted" in message
    assert "adapter's own folder" in job.refusal(adapter_name_or_path=start, output_dir=start)
    assert "give it as --adapter_name_or_path" in job.refusal(resume_from_checkpoint=start)

    path = start / "adapter_config.json"
    plain = json.loads(path.read_text())
    for key, value in {"use_dora": True, "rank_pattern": {"q_proj": 2}, "bias": "all"}.items():
        path.write_text(json.dumps(plain | {key: value}))
        assert f"{path}: {key}=" in job.refusal(adapter_name_or_path=start)
