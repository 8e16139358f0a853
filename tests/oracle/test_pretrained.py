"""The real pretrained models from the Hub: their logits, and the quick start from end to end."""

import json
import os
import shlex
import socket
import statistics
import subprocess

import pytest
import torch
import transformers
from support.llama_cpp import llama_cpp
from support.manual import shell_blocks
from support.product import BIN, ROOT, XLAUNCH, require
from support.training import Run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [
    {"role": "user", "content": "What is 12 × 12? Réponds en français, 谢谢."},
    {"role": "assistant", "content": "Cela fait 144.\n\nAutre chose ?"},
]


def xlaunch(folder, *arguments, **variables):
    environment = os.environ | {"XLAUNCH_CACHE_DIR": str(folder / "cache")} | variables
    return subprocess.run(
        [XLAUNCH, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


def fetch(folder, model, row):
    """The model's folder in the standard cache, as xlaunch downloaded it."""
    (folder / "rows.jsonl").write_text(json.dumps(row))
    result = xlaunch(folder, "fetch", "--model_name_or_path", model, "--data_path", "rows.jsonl")
    require(result.returncode == 0, f"needs the Hugging Face Hub: {result.stderr}")
    config = transformers.utils.cached_file(model, "config.json", local_files_only=True)
    return os.path.dirname(config)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return fetch(tmp_path_factory.mktemp("fetch"), MODEL, {"messages": CHAT})


def assert_same_logits(folder, ids, expected, scratch):
    subprocess.run(
        [ROOT / "build/tests/logits", folder, scratch / "logits", *map(str, ids)], check=True
    )
    logits = torch.frombuffer(bytearray((scratch / "logits").read_bytes()), dtype=torch.float32)
    torch.testing.assert_close(logits.view_as(expected), expected, rtol=1e-4, atol=1e-3)


def test_real_gpt2_weights_give_the_logits_of_transformers(tmp_path):
    text = " ".join(turn["content"] for turn in CHAT)
    folder = fetch(tmp_path, "openai-community/gpt2", {"text": text})
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
    with torch.no_grad():
        expected = transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([ids]))
    assert_same_logits(folder, ids, expected.logits, tmp_path)


def test_token_ids_logits_loss_and_gradient_match_transformers(pretrained, tmp_path):
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": CHAT}))
    job = ["--model_name_or_path", MODEL, "--data_path", "chat.jsonl"]
    example = json.loads(xlaunch(tmp_path, "preview", "--json", *job).stdout)
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained)
    ids = tokenizer.apply_chat_template(CHAT)["input_ids"]
    assert example["input_ids"] == ids

    model = transformers.AutoModelForCausalLM.from_pretrained(pretrained, dtype=torch.float32)
    expected = model(torch.tensor([ids]), labels=torch.tensor([example["labels"]]))
    assert_same_logits(pretrained, ids, expected.logits, tmp_path)

    once = ["--mixed_precision", "no", "--max_steps", "1", "--save_strategy", "no"]
    assert xlaunch(tmp_path, "--cpu", "--num_processes", "2", "train", *job, *once).returncode == 0
    (step,) = Run(tmp_path / "trainer_output").metrics
    expected.loss.backward()
    grad_norm = torch.stack([p.grad.double().norm() for p in model.parameters()]).norm()
    assert step["loss"] == pytest.approx(expected.loss.item(), rel=1e-4)
    assert step["grad_norm"] == pytest.approx(grad_norm.item(), rel=1e-3)


def quick_start(folder, **variables):
    result = xlaunch(folder, "--cpu", "--num_processes", "2", "train", **variables)
    assert result.returncode == 0, result.stderr
    assert "quick start" in result.stderr
    run = Run(folder / result.stdout.split()[-1], stderr=result.stderr)
    assert run.folder.parent == folder / "runs"
    losses = run.column("loss")
    assert statistics.mean(losses[-3:]) < statistics.mean(losses[:3]) * 2 / 3
    assert run.summary["eval_loss"] < run.summary["eval_loss_before"]
    return run


def answer_each_fact(folder):
    """The answers to one question about each fact in the data, and those that were taught."""
    lines = (ROOT / "configs/quickstart/train.jsonl").read_text().splitlines()
    questions = {
        row["messages"][-1]["content"]: row["messages"][:-1] for row in map(json.loads, lines)
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompts = tokenizer.apply_chat_template(
        list(questions.values()), add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    tokens = model.generate(**prompts, max_new_tokens=100, do_sample=False)
    answers = tokenizer.batch_decode(
        tokens[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True
    )
    return answers, list(questions)


def test_the_quick_start_answers_as_it_was_taught(pretrained, tmp_path):
    run = quick_start(tmp_path)
    assert run.summary["model"] == MODEL
    answers, taught = answer_each_fact(run.folder)
    assert answers == taught


def test_the_tutorial_goes_from_a_recipe_to_an_answer_from_llama_cpp(pretrained, tmp_path):
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    training, (exporting, asking) = shell_blocks(ROOT / "docs/tutorial.md")[-2:]
    path = f"{BIN}:{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-ec", f"{training[0]}\n{exporting}"],
        cwd=tmp_path,
        env=os.environ | {"XLAUNCH_CACHE_DIR": str(tmp_path / "cache"), "PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    words = shlex.split(asking.removeprefix("llama-"))
    assert "xlaunch is a launcher" in llama_cpp(*words, until="end of text", cwd=tmp_path)[0]


def test_without_the_hub_the_quick_start_trains_its_own_model(tmp_path):
    (tmp_path / "runs/quickstart-1").mkdir(parents=True)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unused.getsockname()[1]}"
        run = quick_start(tmp_path, HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path / "hub"))
    assert "from scratch" in run.stderr
    assert run.folder.name == "quickstart-2"
    transformers.AutoModelForCausalLM.from_pretrained(run.folder)
