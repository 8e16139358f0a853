"""New special tokens, against transformers' add_special_tokens and resize_token_embeddings."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support.preparing import Workspace
from support.product import shared
from support.training import Job, make_model

TOKENS = ["<START_Q>", "[END Q]", "é,", "hello"]
TEXTS = ["<START_Q>What is 2 + 2?[END Q]four é, hello", "hello<START_Q><START_Q>x"]
ROWS = [{"text": text} for text in TEXTS]


def with_tokenizer(folder):
    shutil.copytree(shared("corpus/tokenizers/microsoft-onnxruntime-extensions--falcon"), folder)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("tied", "dtype"), [(True, torch.float32), (False, torch.bfloat16), (False, torch.float16)]
)
def test_the_model_grows_and_loads_with_its_tokenizer(tmp_path, tied, dtype):
    folder = with_tokenizer(tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    old = len(tokenizer)
    make_model(folder, dtype, vocab_size=old, tie_word_embeddings=tied, num_hidden_layers=1)
    if dtype == torch.float16:
        torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
        (folder / "model.safetensors").unlink()
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    file = tmp_path / "tokens.json"
    file.write_text(json.dumps({"tokens": TOKENS}))

    job = Job(tmp_path, ROWS, folder, special_tokens_path=file, max_steps=1)
    run = job.run(2, tp_size=2, learning_rate=0)

    tokenizer.add_special_tokens({"extra_special_tokens": TOKENS})
    saved = transformers.AutoTokenizer.from_pretrained(run.folder)
    assert len(saved) == len(tokenizer) == old + 3
    assert saved(TEXTS).input_ids == tokenizer(TEXTS).input_ids
    assert set(TOKENS) <= set(saved.all_special_tokens)

    expected = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected.resize_token_embeddings(old + 3)
    result = transformers.AutoModelForCausalLM.from_pretrained(run.folder, dtype=torch.float32)
    torch.testing.assert_close(result.state_dict(), expected.state_dict(), atol=3e-5, rtol=0)
    rows = [torch.tensor([[*ids, saved.eos_token_id]]) for ids in saved(TEXTS).input_ids]
    total = sum(result(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows)
    assert run.column("loss") == pytest.approx([total / sum(i.numel() - 1 for i in rows)], rel=1e-5)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_an_adapter_carries_the_new_rows_to_peft_and_into_a_merged_model(tmp_path):
    work = Workspace(tmp_path)
    folder = make_model(work.built_in_model(), vocab_size=260)
    job = Job(tmp_path, ROWS, folder, add_special_tokens="<START_Q>", use_peft=True, max_steps=2)
    refusal = job.refusal(lora_modules_to_save="lm_head")
    assert "add --lora_modules_to_save embed_tokens lm_head" in refusal
    run = job.run(lora_modules_to_save="embed_tokens,lm_head")
    work.run("export", "--merge", run.folder, "merged")

    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "merged")(TEXTS[0]).input_ids
    assert ids[0] == 260
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(run.folder)
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    logits = [model(torch.tensor([ids])).logits for model in (merged, adapted)]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)

    again = job.run(model_name_or_path=run.folder, add_special_tokens=None, max_steps=1)
    whole = job.run(model_name_or_path=tmp_path / "merged", add_special_tokens=None, max_steps=1)
    assert again.column("loss") == pytest.approx(whole.column("loss"), rel=1e-5)
    assert transformers.AutoTokenizer.from_pretrained(again.folder)(TEXTS[0]).input_ids == ids


def test_new_tokens_that_an_adapter_would_not_learn_show_in_the_plan(tmp_path):
    work = Workspace(tmp_path)
    plan = ["plan", "--cpu", *work.job(ROWS), "--use_peft", "--add_special_tokens", "<START_Q>"]
    for rows in 260, 270:
        make_model(work.built_in_model(), vocab_size=rows)
        assert "lora_modules_to_save" not in work.run(*plan).stderr
        tied_head = work.run(*plan, "--lora_target_modules", "lm_head", status=None)
        assert "add --lora_modules_to_save embed_tokens lm_head" in tied_head.stderr


def test_an_adapters_tokenizer_is_not_mixed_with_that_of_its_base(tmp_path):
    work = Workspace(tmp_path)
    folder = make_model(work.built_in_model(), vocab_size=260)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, eos_token="<|user|>")
    tokenizer.save_pretrained(tmp_path / "adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    peft.get_peft_model(base, peft.LoraConfig()).save_pretrained(tmp_path / "adapter")
    work.write("model/special_tokens_map.json", '{"eos_token": "<|end|>"}')

    assert work.examples([{"text": "a"}], model="adapter")[0]["input_ids"] == [97, 258]
    work.run("export", "--merge", "adapter", "merged")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "merged").eos_token_id == 258


def test_spare_rows_are_used_and_ids_follow_those_that_only_the_config_has(tmp_path):
    work = Workspace(tmp_path)
    folder = work.built_in_model()
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["added_tokens_decoder"] = {"260": {"content": "<old>", "special": True}}
    work.write("model/tokenizer_config.json", json.dumps(config))
    make_model(folder, vocab_size=270)
    job = [*work.job([{"text": "<b><old>[a]<|end|>"}]), "--add_special_tokens", "[a]", "<b>,<old>"]

    assert json.loads(work.run("preview", "--json", *job).stdout)["input_ids"] == [
        262,
        260,
        261,
        256,
    ]
    derived = work.run("fetch", *job).stdout.splitlines()[0].split(maxsplit=1)[1]
    assert transformers.AutoConfig.from_pretrained(derived).vocab_size == 270
    saved = transformers.AutoTokenizer.from_pretrained(derived)
    assert saved("<b><old>[a]").input_ids == [262, 260, 261]


def test_a_file_of_tokens_may_take_several_forms(tmp_path):
    work, rows = Workspace(tmp_path), [{"text": "<a b><c>"}]
    for name, content in {
        "a.json": '["<c>", "<a b>", "<c>"]',
        "b.json": '{"additional_special_tokens": ["<c>", "<a b>"]}'.encode("utf-8-sig"),
        "c.txt": "\ufeff<c> \r\n\r\n<a b>",
    }.items():
        [example] = work.examples(rows, "--special_tokens_path", work.write(name, content))
        assert example["input_ids"] == [261, 260, 256]
    for content in ('{"pad_token": "<p>"}', '[""]', "[]", "<a>"):
        flags = ["--special_token_path", work.write("bad.json", content)]
        assert "bad.json:" in work.refusal("preview", *work.job(rows), *flags)
    work.write("bad.json", "")
    assert "broken JSON (it is empty)" in work.refusal("preview", *work.job(rows), *flags)
