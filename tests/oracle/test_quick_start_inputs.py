"""The quick start's model, data and stand-in, against transformers."""

import json
import os
from pathlib import Path

import torch
from huggingface_hub import constants
from support.generated_text import generate
from support.preparing import Workspace
from support.product import ROOT, require
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def conversations(name):
    lines = (ROOT / f"configs/quickstart/{name}.jsonl").read_text().splitlines()
    return [json.loads(line)["messages"] for line in lines]


def assert_equals_transformers(preview, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    examples = [json.loads(line) for line in preview.splitlines()]
    assert len(examples) == len(conversations("train"))
    for messages, example in zip(conversations("train"), examples):
        assert example["input_ids"] == tokenizer.apply_chat_template(messages)["input_ids"]
        learnt = tokenizer.decode([label for label in example["labels"] if label != -100])
        assert learnt == messages[-1]["content"] + tokenizer.eos_token
    return examples


def test_held_out_questions_are_new_and_their_answers_are_taught():
    train, held_out = conversations("train"), conversations("held_out")
    questions = [question["content"] for question, _ in train + held_out]
    assert len(set(questions)) == len(questions)
    assert {answer["content"] for _, answer in held_out} == {
        answer["content"] for _, answer in train
    }


def test_transformers_loads_the_built_in_model(tmp_path):
    work = Workspace(tmp_path)
    [example, *_] = assert_equals_transformers(
        work.run("preview", "--json").stdout, work.built_in_model()
    )
    model, report = AutoModelForCausalLM.from_pretrained(
        work.built_in_model(), output_loading_info=True
    )
    assert not any(report.values())
    ids = torch.tensor([example["input_ids"]])
    uniform_loss = torch.tensor(float(model.config.vocab_size)).log()
    assert abs(model(ids, labels=ids).loss - uniform_loss) < 0.5


def test_the_real_model_comes_from_the_hub_and_tokenizes_as_it_should(tmp_path):
    work = Workspace(tmp_path)
    del work.variables["HF_HUB_OFFLINE"], work.variables["no_proxy"]
    work.variables |= {k: v for k, v in os.environ.items() if k.startswith(("HF_", "no_proxy"))}
    work.variables["HF_HUB_CACHE"] = constants.HF_HUB_CACHE
    result = work.run("fetch", status=None)
    require(result.returncode == 0, f"needs {MODEL} from the Hub: {result.stderr}")
    folder = Path(result.stdout.splitlines()[0].split(maxsplit=1)[1])

    examples = assert_equals_transformers(work.run("preview", "--json").stdout, folder)
    assert sum(len(example["input_ids"]) for example in examples) <= 5000

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    count = int(os.environ.get("XLAUNCH_TEST_STRINGS", "2000"))
    strings = [text + "." for text in generate(count, 4, ["<|im_end|>", "<|im_start|>"])]
    examples = work.examples([{"text": text} for text in strings], model=folder)
    assert [e["input_ids"][:-1] for e in examples] == [
        e.ids for e in tokenizer.encode_batch(strings)
    ]
