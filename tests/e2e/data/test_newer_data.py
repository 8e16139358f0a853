"""The data sets that come with axolotl, LLaMA-Factory and ms-swift."""

import json
import re

import pytest
from support.preparing import Workspace
from support.product import shared

FACTORY = "hiyouga-LLaMA-Factory--"
SWIFT = "modelscope-ms-swift--"
LEARNT = [
    "axolotl-ai-cloud-axolotl--conversation.json",
    FACTORY + "alpaca_en_demo.json",
    FACTORY + "glaive_toolcall_en_demo.json",
    FACTORY + "reason_tool_use_demo_50.jsonl",
    FACTORY + "v1_sft_demo.jsonl",
    SWIFT + "chatml.jsonl",
    SWIFT + "sharegpt.jsonl",
    SWIFT + "swift_multi.jsonl",
]
REFUSED = {
    FACTORY + "dpo_en_demo.json": 'the column "rejected" makes this preference data',
    FACTORY + "kto_en_demo.json": "label is false, which makes this preference data",
    FACTORY + "mllm_demo.json": "has images, and xlaunch trains on text alone",
}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("newer"))


def rows_of(path):
    text = path.read_text()
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in text.splitlines() if line]
    return json.loads(text) if text[0] == "[" else [json.loads(text)]


def parts_of(row):
    """Each text of a row, and whether the assistant says it."""
    for question, answer in row.get("history", []):
        yield from [(question, False), (answer, True)]
    for key in ("system", "instruction", "input", "query", "output", "response"):
        yield row.get(key) or "", key in ("output", "response")
    for message in row.get("messages") or row.get("conversations") or row.get("conversation", []):
        if "human" in message:
            yield from [(message["human"], False), (message["assistant"], True)]
            continue
        role = message.get("role") or message["from"]
        content = message.get("content") or message["value"]
        for part in content if isinstance(content, list) else [{"type": role, "value": content}]:
            text = part["value"]
            if part["type"] in ("tool_call", "function_call"):
                text = json.dumps(json.loads(text), ensure_ascii=False)
            yield text, role in ("assistant", "gpt", "function_call")


def test_every_file_is_listed_here():
    names = {path.name for path in shared("corpus/newer/data").iterdir()}
    assert names == {*LEARNT, *REFUSED}


@pytest.mark.parametrize("name", LEARNT)
def test_the_answers_are_learnt_and_the_rest_is_their_context(work, name):
    path = shared(f"corpus/newer/data/{name}")
    template = shared("corpus/templates/huggingface-trl--qwen3.jinja")
    text = "".join(work.texts(path, "--chat_template", template, "--max_length=none"))
    learnt = "\0".join(re.findall("«(.*?)»", text, re.DOTALL))
    context = re.sub("«.*?»", "\0", text, flags=re.DOTALL)
    for row in rows_of(path):
        for part, is_answer in parts_of(row):
            assert part.strip() in (learnt if is_answer else context)
        for tool in json.loads(row.get("tools") or "[]"):
            assert json.dumps(tool.get("function", tool), ensure_ascii=False) in context
    assert "<|im_start|>" not in learnt


@pytest.mark.parametrize("name", REFUSED)
def test_the_others_are_refused_with_their_cause(work, name):
    job = work.job(shared(f"corpus/newer/data/{name}"))
    assert REFUSED[name] in work.refusal("preview", *job)


def test_the_good_answers_of_labelled_rows_can_be_learnt(work):
    path = shared(f"corpus/newer/data/{FACTORY}kto_en_demo.json")
    good = [row for row in rows_of(path) if row["label"]]
    assert work.texts(path, "--skip_bad_rows", "--max_length=none") == work.texts(
        [{"messages": row["messages"]} for row in good], "--max_length=none"
    )
