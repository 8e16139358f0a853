"""llama.cpp gives an exported file the ids and the loss that transformers gives its folder."""

import json
import math
import re
import shutil
import subprocess

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from support.chat_base import CHATS, END, END_OF_TEXT, make_chat_base
from support.desk import small_tokenizer
from support.llama_cpp import llama_cpp
from support.product import ROOT, XLAUNCH, named_by, shared
from support.training import Job, export, save_random_model, write_rows

TEXT = (ROOT / "docs/concepts.md").read_text()[:700]
AWKWARD = "Hello  world's 12345 größe\n\n\t中文 😀 x=1;\r\n  CamelCase/path I'LL"
CONTEXT = 64
SIZES = {
    "vocab_size": 416,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 5e5}
YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 64,
    "rope_theta": 1e4,
}
LONG = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0, 2.5] * 2, "long_factor": [9.0] * 8}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 9}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
QWEN3_5 = {"num_hidden_layers": 4, "full_attention_interval": 2, "head_dim": 32}
QWEN3_5 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
QWEN3_5 |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
EXPERTS = {"num_experts": 4, "moe_intermediate_size": 32}
GEMMA4 = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA4 |= {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 9,
    "final_logit_softcapping": 9.0,
}
GEMMA4_SHARING = {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
GEMMA4_SHARING |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 416}
GEMMA4_SPARSE = {"enable_moe_block": True, "top_k_experts": 2, "hidden_size_per_layer_input": 0}
GEMMA4_SPARSE |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GPT_OSS = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 32, "sliding_window": 9}
FAMILIES = {
    "qwen3_5": ("qwen3_5_text", QWEN3_5),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        QWEN3_5 | EXPERTS | {"num_experts_per_tok": 2, "shared_expert_intermediate_size": 64},
    ),
    "gemma4-sharing": ("gemma4_text", GEMMA4 | GEMMA4_SHARING),
    "gemma4-sparse": ("gemma4_text", GEMMA4 | GEMMA4_SPARSE | EXPERTS),
    "gpt_oss": ("gpt_oss", GPT_OSS | {"rope_parameters": YARN}),
    "llama": ("llama", {"tie_word_embeddings": True, "attention_bias": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "head_dim": 32}),
    "mistral": ("mistral", {"sliding_window": 128}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "smollm3": ("smollm3", {"num_hidden_layers": 5}),
    "qwen2": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3_moe": (
        "qwen3_moe",
        {
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "norm_topk_prob": True,
        },
    ),
    "phi3": ("phi3", {"original_max_position_embeddings": 256}),
    "phi3-long": (
        "phi3",
        {
            "rope_parameters": LONG,
            "original_max_position_embeddings": 512,
            "max_position_embeddings": 4096,
        },
    ),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 5.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 7, "rope_parameters": GEMMA3_ROPE}),
    "olmo3": ("olmo3", {"num_hidden_layers": 5, "sliding_window": 9}),
}


def ids_there(file, text):
    (file.parent / "text").write_bytes(text.encode())
    return json.loads(
        llama_cpp("tokenize", "-m", file, "-f", file.parent / "text", "--ids", "--no-escape")[0]
    )


def loss_there(file):
    """It scores the second half of a context."""
    (file.parent / "text").write_text(TEXT)
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1, "--no-escape"]
    words = ["-f", file.parent / "text", "-c", CONTEXT, "-b", CONTEXT, "--chunks", 2, *exact]
    result = r"PPL = (\S+) \+"
    output = "".join(llama_cpp("perplexity", "-m", file, *words, until=result))
    return math.log(float(re.search(result, output)[1]))


def scored_rows(folder):
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    chunks = [ids[:CONTEXT], ids[CONTEXT : 2 * CONTEXT]]
    half = CONTEXT // 2 + 1
    return [{"input_ids": chunk, "labels": [-100] * half + chunk[half:]} for chunk in chunks]


def loss_here(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    rows = scored_rows(folder)
    with torch.no_grad():
        return model(
            **{name: torch.tensor([row[name] for row in rows]) for name in rows[0]}
        ).loss.item()


def make(folder, family="llama", **changes):
    model_type, own = FAMILIES[family]
    small_tokenizer().save_pretrained(folder)
    save_random_model(
        folder, transformers.AutoConfig.for_model(model_type, **SIZES | own | changes)
    )
    # Experts' biases start at zero, and Gemma 4's scalars at one.
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if name.endswith(("proj_bias", "layer_scalar")):
            weight.add_(torch.randn_like(weight), alpha=0.2)
        # llama.cpp rounds activations too, which swaps experts that nearly tie for the last place.
        # A decided router gives those little weight.
        if name.endswith((".gate.weight", "router.weight", "router.proj.weight")):
            weight.mul_(6)
        weight.copy_(weight.half())
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XLAUNCH_CACHE_DIR", str(tmp_path / "cache"))


def loss_read_back(folder, file):
    rows = write_rows(file.parent / "rows.jsonl", scored_rows(folder))
    words = [
        "eval",
        folder,
        "--gguf",
        file,
        "--data_path",
        rows,
        "--mixed_precision",
        "no",
        "--json",
    ]
    return json.loads(subprocess.check_output([XLAUNCH, "--cpu", "--nproc_per_node=1", *words]))[
        "loss"
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_gives_the_same_loss(tmp_path, family):
    folder, file = make(tmp_path / "model", family), tmp_path / "model.gguf"
    export(folder, file)
    expected = loss_here(folder)
    assert loss_there(file) == pytest.approx(expected, abs=4e-3)
    assert loss_read_back(folder, file) == pytest.approx(expected, abs=4e-3)


@pytest.mark.parametrize("kind", ["bf16", "q8_0"])
def test_the_types_are_those_of_llama_cpps_own_quantiser(tmp_path, kind):
    folder, file = make(tmp_path / "model", "mixtral"), tmp_path / "model.gguf"
    export(folder, file, "--gguf_type", kind)
    assert loss_there(file) == pytest.approx(loss_here(folder), abs=0.05)
    assert 0 < abs(loss_read_back(folder, file) - loss_here(folder)) < 0.05
    check = """
import sys, gguf, numpy
from safetensors.numpy import load_file
file, weights, kind = sys.argv[1:]
(head,) = [tensor for tensor in gguf.GGUFReader(file).tensors if tensor.name == "output.weight"]
exact = load_file(weights)["lm_head.weight"]
expected = gguf.quants.quantize(exact, gguf.GGMLQuantizationType[kind])
assert head.tensor_type.name == kind and head.data.tobytes() == expected.tobytes()
"""
    python = named_by("XLAUNCH_LLAMA_PREFIX") / "bin/python"
    subprocess.run(
        [python, "-c", check, file, folder / "model.safetensors", kind.upper()], check=True
    )


ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
BLANKS = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
START = r"[^\r\n\p{L}\p{N}]?"
SIGNS = r"| ?[^\s\p{L}\p{N}]+"
CUTS = {
    "llama3": ENDINGS + "|" + START + r"\p{L}+|\p{N}{1,3}" + SIGNS + r"[\r\n]*" + BLANKS,
    "qwen2": ENDINGS + "|" + START + r"\p{L}+|\p{N}" + SIGNS + r"[\r\n]*" + BLANKS,
    "qwen3_5": ENDINGS
    + "|"
    + START
    + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    + BLANKS,
    "o200k": f"{START}{UPPER}*{LOWER}+{ENDINGS}?|{START}{UPPER}+{LOWER}*{ENDINGS}?|"
    + (r"\p{N}{1,3}" + SIGNS + r"[\r\n/]*" + BLANKS),
    "tekken": f"{START}{UPPER}*{LOWER}+|{START}{UPPER}+{LOWER}*|"
    + (r"\p{N}" + SIGNS + r"[\r\n/]*" + BLANKS),
    "smollm": None,
}


def save_tokenizer(folder, cuts):
    """Its merges are learnt without any cuts, so that a wrong cut changes the ids."""
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=416, initial_alphabet=steps.ByteLevel.alphabet(), special_tokens=["<s>", "</s>"]
    )
    tokenizer.train_from_iterator([AWKWARD] * 9 + [TEXT], trainer)
    first = steps.Split(tokenizers.Regex(cuts), "isolated") if cuts else steps.Digits(True)
    tokenizer.pre_tokenizer = steps.Sequence([first, steps.ByteLevel(False, use_regex=not cuts)])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("name", CUTS)
def test_byte_level_tokenizers_give_the_same_ids(tmp_path, name):
    folder, file = make(tmp_path / "model"), tmp_path / "model.gguf"
    save_tokenizer(folder, CUTS[name])
    export(folder, file)
    text = f"<s>{AWKWARD}</s>{TEXT}"
    assert (
        ids_there(file, text) == transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    )


def test_a_sentence_piece_tokenizer_gives_the_same_ids(tmp_path):
    folder, file = make(tmp_path / "model", vocab_size=32000), tmp_path / "model.gguf"
    source = shared("corpus/tokenizers/triton-inference-server-triton_distributed--TinyLlama_v1.1")
    shutil.copytree(source, folder, dirs_exist_ok=True)
    export(folder, file)
    text = AWKWARD + (ROOT / "docs/concepts.md").read_text()
    assert (
        ids_there(file, text) == transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    )


def test_gemma4s_tokenizer_gives_the_same_ids(tmp_path):
    folder = make(tmp_path / "model", "gemma4-sparse", vocab_size=32000)
    source = shared("corpus/tokenizers/triton-inference-server-triton_distributed--TinyLlama_v1.1")
    tokenizer = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "merged_with_previous")
    ends = {"bos_token": "<s>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **ends).save_pretrained(folder)
    export(folder, tmp_path / "model.gguf")
    text = AWKWARD + (ROOT / "docs/concepts.md").read_text()
    assert ids_there(tmp_path / "model.gguf", text) == tokenizer.encode(text).ids


def test_an_adapter_is_merged_and_answers_as_it_learnt(tmp_path):
    base = make_chat_base(tmp_path / "base")
    tokenizer = json.loads((base / "tokenizer.json").read_text())
    assert tokenizer["model"]["merges"] == []
    job = Job(tmp_path, CHATS, base, lora_target_modules="all-linear", lora_r=16, max_steps=150)
    run, file = job.run(lora_modules_to_save="embed_tokens lm_head"), tmp_path / "chat.gguf"
    said = export(run.folder, file, "--gguf_type", "q8_0")
    exported, trained = re.search(r"is (\S+) as exported, and (\S+) as trained", said).groups()
    assert float(exported) == pytest.approx(float(trained), abs=0.01)
    assert sorted(path.name for path in tmp_path.glob("*gguf*")) == ["chat.gguf"]

    words = ["-m", file, "--jinja", "-st", "-p", "3+1?", "--temp", 0, "-n", 20, "-t", 1]
    answer, _ = llama_cpp("completion", *words, "--no-display-prompt", until="end of text")
    _, log = llama_cpp("completion", *words, "-v", until="max token length")
    assert answer.split() == ["4", "[end", "of", "text]"]
    assert {END, END_OF_TEXT} <= set(map(int, re.findall(r"EOG token\s+= (\d+)", log)))


def test_what_llama_cpp_would_compute_otherwise_is_refused(tmp_path):
    file = tmp_path / "model.gguf"
    scaled = make(tmp_path / "scaled", "gemma3", query_pre_attn_scalar=7)
    assert "scores have this scale" in export(scaled, file, status=2)
    other = save_random_model(
        tmp_path / "gpt2", transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1)
    )
    assert "this is a gpt2 model" in export(other, file, status=2)
    assert not list(tmp_path.glob("*gguf*"))

    file.write_text("mine")
    assert "--overwrite_output_dir" in export(make(tmp_path / "model"), file, status=2)
    assert file.read_text() == "mine"
