"""Real chat templates against transformers, and what is learnt from their output."""

import json
import re
import shutil

import pytest
from support.generated_text import generate
from support.preparing import Workspace, chat, decode, marked
from support.product import SHARED, shared
from transformers import AutoTokenizer

TEMPLATES = sorted(path.name for path in SHARED.glob("corpus/templates/*.jinja")) or [
    "chatml.jinja"
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Today's weather <in °C>",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
        },
    }
]
SYSTEM = [{"role": "system", "content": " Be brief.\n"}]


def tool_use(arguments):
    call = {"id": "abcdefghi", "type": "function"}
    call["function"] = {"name": "weather", "arguments": arguments}
    return [
        *chat("Is it cold in Köln?"),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "abcdefghi", "content": '{"celsius": 3}'},
        {"role": "assistant", "content": "Yes."},
    ]


def conversations():
    """Those that every template writes whole. test_chat_invariant.py has the others."""
    questions = generate(20, 3, ["{{ 7 * 7 }}", "{% raw %}", "</think>", "<think>"])
    answers = generate(20, 4, ["{{ 7 * 7 }}", "{% raw %}"])
    for i in range(0, 20, 2):
        yield {"messages": chat(questions[i], answers[i], questions[i + 1], answers[i + 1])}
    yield {"messages": chat("Hi", " Hello \n\n", "Bye", "Bye")}
    yield {"messages": chat("Hi", "Hello", "Still there?")}
    yield {"messages": chat("Hi", "Hello")[::-1]}
    yield {"messages": chat("Hi", "Hello"), "chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("templates"))
    file = work.built_in_model() / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"bos_token": "<|system|>"}))
    return work


@pytest.mark.parametrize("name", TEMPLATES)
def test_text_equals_transformers(work, name):
    template = shared(f"corpus/templates/{name}")
    tokenizer = AutoTokenizer.from_pretrained(work.built_in_model())
    rows, expected = list(conversations()), []
    for row in rows:
        try:
            text = tokenizer.apply_chat_template(
                row["messages"],
                tools=row.get("tools"),
                chat_template=template.read_text(),
                tokenize=False,
                **row.get("chat_template_kwargs", {}),
            )
        except Exception:  # the row must then be skipped here too
            continue
        # Falcon's template has no end token, so the tokenizer's follows the last answer.
        if "falcon" in name:
            text = re.sub(r"User: Still there\?\s*$", "", text).rstrip() + "<|end|>"
        expected.append(text)

    flags = ["--chat_template", template, "--max_length=9000", "--skip_bad_rows"]
    assert len(expected) >= 12
    assert [decode(example["input_ids"]) for example in work.examples(rows, *flags)] == expected


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_answers_and_their_end_are_learnt_and_nothing_else(work, name):
    template = shared(f"corpus/templates/{name}")
    rows = [{"messages": chat("Q1", "A1", "Q2", "A1", "A1", "A3")}]
    [text] = work.texts(rows, "--chat_template", template, "--max_length=9000")

    # SmolLM3's generation blocks include the header, and Qwen3 thinks before its last answer.
    start = r"(<\|im_start\|>assistant\n)?(<think>\n\n</think>\n\n)?\s*"
    end = r"(<\|end\|>)?" if "falcon" in name else r"\s*<[^<>]+>\s*(<\|end\|>)?"
    spans = re.findall("«(.*?)»", text, re.DOTALL)
    assert len(spans) == 3
    for span, answer in zip(spans, ["A1", "A1", "A3"]):
        assert re.fullmatch(start + answer + end, span), text


@pytest.mark.parametrize("name", ["huggingface-trl--llama3_training.jinja"])
def test_generation_blocks_give_transformers_mask(work, name):
    template = shared(f"corpus/templates/{name}")
    messages = SYSTEM + chat("Hi", "Hello", "Bye", "See you")
    expected = AutoTokenizer.from_pretrained(work.built_in_model()).apply_chat_template(
        messages, chat_template=template.read_text(), return_assistant_tokens_mask=True
    )
    [example] = work.examples([{"messages": messages}], "--chat_template", template)
    assert example["input_ids"] == expected["input_ids"]
    assert [int(label != -100) for label in example["labels"]] == expected["assistant_masks"]


def test_tool_calls_are_learnt_and_their_results_are_not(work):
    template = shared("corpus/templates/huggingface-trl--qwen2_5.jinja")
    rows = [{"messages": tool_use({"city": "Köln"})}]
    [example] = work.examples(rows, "--chat_template", template)
    assert re.findall("«(.*?)»", marked(example), re.DOTALL) == [
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Köln"}}\n</tool_call><|im_end|>',
        "Yes.<|im_end|>",
    ]


def test_there_is_one_start_token_whoever_writes_it(tmp_path):
    work = Workspace(tmp_path)
    model = shared("corpus/tokenizers/triton-inference-server-triton_distributed--TinyLlama_v1.1")
    template = shared("corpus/templates/axolotl-ai-cloud-axolotl--mistral_v1.jinja")
    rows = [{"messages": chat("Hi", "Hello")}, {"text": "Hi"}, {"text": "<s>Hi</s>"}]
    for example in work.examples(rows, "--chat_template", template, model=model):
        ids = example["input_ids"]
        assert (ids[0], ids.count(1), ids[-1], ids.count(2)) == (1, 1, 2, 1)


def test_the_end_token_is_learnt_when_it_is_also_the_pad_token(tmp_path):
    work = Workspace(tmp_path)
    model = shared("corpus/tokenizers/microsoft-onnxruntime-extensions--phi-3-mini")
    rows = [{"prompt": f"Say {10**i}.", "completion": f" {10**i}"} for i in range(8)]
    rows += [{"messages": chat("Hi", "Hello")}]
    examples = work.examples(rows, model=model)
    assert [example["labels"][-1] for example in examples] == [32000] * 9

    shutil.copytree(model, tmp_path / "other", copy_function=shutil.copyfile)
    file = tmp_path / "other/tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"pad_token": "<unk>"}))
    assert work.examples(rows, model="other") == examples


def test_transformers_finds_the_users_template_in_the_prepared_folder(work):
    source = "{% for m in messages %}[{{ m.content }}]{{ eos_token }}{% endfor %}"
    flags = ["--chat_template", work.write("own.jinja", source)]
    output = work.run("fetch", *work.job([{"messages": chat("a", "b")}]), *flags).stdout
    folder = output.splitlines()[0].split(maxsplit=1)[1]
    assert AutoTokenizer.from_pretrained(folder).chat_template == source
    assert AutoTokenizer.from_pretrained(work.built_in_model()).chat_template != source


def test_rows_with_tools_get_the_template_for_them_and_it_is_saved(tmp_path):
    work = Workspace(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(work.built_in_model())
    usual = tokenizer.chat_template
    tokenizer.chat_template = {
        "default": usual,
        "tool_use": "{{ tools[0].function.name }}:" + usual,
        "rag": "Documents:" + usual,
    }
    rows = [{"messages": chat("a", "b")}, {"messages": chat("a", "b"), "tools": TOOLS}]
    expected = [
        tokenizer.apply_chat_template(r["messages"], r.get("tools")).input_ids for r in rows
    ]
    for as_files in (False, True):
        tokenizer.save_pretrained(work.built_in_model(), save_jinja_files=as_files)
        if not as_files:
            (work.built_in_model() / "chat_template.jinja").unlink()
        assert [example["input_ids"] for example in work.examples(rows)] == expected

    train = ["--cpu", "train", *work.job(rows), "--max_steps=1", "--save_steps=1"]
    work.run(*train, "--output_dir=o")
    work.run("export", "o/checkpoint-1", "exported")
    for result in ("o", "exported"):
        saved = AutoTokenizer.from_pretrained(tmp_path / result).chat_template
        assert saved == tokenizer.chat_template
    work.run(*train[:2], *work.job(rows[:1]), "--output_dir=p", "--chat_template", usual + " ")
    assert AutoTokenizer.from_pretrained(tmp_path / "p").chat_template == usual + " "


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("chatml", "axolotl-ai-cloud-axolotl--chatml"),
        ("gemma", "huggingface-trl--gemma"),
        ("llama3", "huggingface-trl--llama3"),
    ],
)
def test_a_named_template_writes_what_its_original_does_with_tokens_of_its_own(work, name, file):
    messages = chat(" Hi ", "Hello\n", "Bye", "See you")
    job = [*work.job([{"messages": messages}]), "--chat_template", name]
    folder = work.run("fetch", *job).stdout.splitlines()[0].split(maxsplit=1)[1]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    original = shared(f"corpus/templates/{file}.jinja").read_text()
    for prompt in (True, False):
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=prompt).input_ids
        theirs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=prompt, chat_template=original
        )
        assert ids == theirs.input_ids
    example = json.loads(work.run("preview", "--json", *job).stdout)
    assert example["input_ids"] == ids
    assert max(example["labels"]) >= 260
