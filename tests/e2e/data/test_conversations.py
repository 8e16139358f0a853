"""Reasoning, tool calls, roles and marks under real chat templates."""

import json
import re

import pytest
from support.preparing import Workspace, chat
from support.product import shared

R1 = "templates/ikawrakow-ik_llama.cpp--deepseek-ai-DeepSeek-R1-Distill-Llama-8B"
NEMO = "templates/ikawrakow-ik_llama.cpp--mistralai-Mistral-Nemo-Instruct-2407"
QWEN2 = "templates/huggingface-trl--qwen2_5"
QWEN3 = "templates/huggingface-trl--qwen3"
QWEN3_5 = "newer/templates/huggingface-trl--qwen3_5_think"
LLAMA = "newer/templates/huggingface-trl--llama3_1"
GPT_OSS = "newer/templates/huggingface-trl--gptoss"
QUESTION = chat("2+2?")
END = "<｜end▁of▁sentence｜>"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("conversations"))


def under(template):
    flags = ["--chat_template", shared(f"corpus/{template}.jinja")] if template else []
    return [*flags, "--max_length=none"]


def texts(work, template, messages, *flags, **columns):
    return work.texts([{"messages": messages, **columns}], *under(template), *flags)


def learnt(texts):
    return re.findall("«(.*?)»", "".join(texts), re.DOTALL)


def answer(content="", **fields):
    return {"role": "assistant", "content": content, **fields}


def call(arguments, name="add"):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("message", "written"),
    [
        (answer("<think>add</think>4"), "add</think>4"),
        (answer("add\n</think>\n\n4"), "add\n</think>\n\n4"),
        (answer("4", reasoning_content="add"), "add\n</think>\n\n4"),
    ],
)
def test_reasoning_follows_the_prompt_that_opens_it(work, message, written):
    assert texts(work, R1, [*QUESTION, message]) == [
        f"<｜User｜>2+2?<｜Assistant｜><think>\n«{written}{END}»"
    ]


def test_each_reasoning_turn_is_learnt_after_the_prompt_that_it_is_served(work):
    messages = chat("Q1", "<think>R1</think>A1", "Q2", "<think>R2</think>A2")
    first = "<|im_start|>user\nQ1<|im_end|>\n<|im_start|>assistant\n"
    second = first + "A1<|im_end|>\n<|im_start|>user\nQ2<|im_end|>\n<|im_start|>assistant\n"
    assert texts(work, QWEN3, messages) == [
        first + "«<think>\nR1\n</think>\n\nA1<|im_end|>»\n",
        second + "«<think>\nR2\n</think>\n\nA2<|im_end|>»\n",
    ]
    everything = learnt(texts(work, QWEN3, messages, "--assistant_only_loss=false"))
    assert re.findall(r"[QRA]\d", "".join(everything)) == ["Q1", "R1", "A1", "Q2", "R2", "A2"]


def test_every_answer_ends_as_a_last_one_does_and_has_its_system_message(work):
    messages = [{"role": "system", "content": "S"}, *chat("Q1", "A1", "Q2", "A2")]
    final = "<|channel|>final<|message|>{}<|return|>"
    assert learnt(texts(work, GPT_OSS, messages)) == [final.format("A1"), final.format("A2")]
    assert texts(work, NEMO, messages) == [
        "[INST]S\n\nQ1[/INST]«A1<|end|>»",
        "[INST]Q1[/INST]A1<|end|>[INST]S\n\nQ2[/INST]«A2<|end|>»",
    ]


def test_a_role_that_the_template_lacks_is_mapped(work):
    developer = {"role": "developer", "content": "Be brief."}
    [text] = texts(work, QWEN2, [developer, *chat("Q", "A")])
    assert text.startswith("<|im_start|>system\nBe brief.<|im_end|>")
    result = {"role": "function", "content": "four"}
    [text] = texts(work, QWEN2, [*QUESTION, answer(tool_calls=[call({})]), result, answer("4")])
    assert "<tool_response>\nfour\n</tool_response>" in text


@pytest.mark.parametrize("template", [QWEN2, GPT_OSS, QWEN3_5, LLAMA, R1])
def test_each_spelling_of_a_call_gives_the_same_example(work, template):
    arguments = {"a": "Köln"}
    flat = {"name": "add", "arguments": arguments}
    spellings = [
        answer(tool_calls=[call(arguments)]),
        answer(None, tool_calls=[call(json.dumps(arguments))]),
        answer(None, function_call=flat),
        answer(tool_calls=json.dumps([flat])),
        answer([{"type": "tool_call", "value": json.dumps(flat)}]),
        {"from": "function_call", "value": json.dumps(flat)},
        {"role": "tool_call", "content": json.dumps(flat)},
    ]
    rows = [{"messages": [*QUESTION, message]} for message in spellings]
    [text] = set(work.texts(rows, *under(template)))
    assert re.search('"a": "Köln"|<parameter=a>\nKöln\n', learnt([text])[0])


@pytest.mark.parametrize(
    ("template", "row", "cause"),
    [
        (LLAMA, [answer("4", reasoning_content="4")], "the reasoning_content of messages[1]"),
        (None, [answer(tool_calls=[call({})])], "tool_calls[0] of messages[1]"),
        (GPT_OSS, [answer(tool_calls=[call({}), call({})])], "tool_calls[1] of messages[1]"),
        (LLAMA, [answer("add", tool_calls=[call({})])], "the content of messages[1]"),
        (R1, [answer("Well. <think>add</think>4")], "the content of messages[1]"),
        (QWEN2, [answer(function_calls="add(a=2)")], "the function_calls of messages[1]"),
        (GPT_OSS, [answer("add", channel="analysis")], "the channel of messages[1]"),
        (
            LLAMA,
            [answer("PIN", tool_calls=[call({})], weight=0), answer("4")],
            "the content of messages[1]",
        ),
        (GPT_OSS, [{"role": "system", "content": "2"}, answer("4")], "the content of messages[1]"),
        (None, {"tools": [{"name": "add"}]}, "tools[0]"),
        (QWEN2, {"documents": [{"title": "T", "text": "Sums."}]}, "documents[0]"),
    ],
)
def test_a_part_that_the_template_drops_is_refused_by_name(work, template, row, cause):
    is_column = isinstance(row, dict)
    row = {"messages": chat("2+2?", "4"), **row} if is_column else {"messages": QUESTION + row}
    error = work.refusal("preview", *work.job([row]), *under(template))
    assert f"{template or 'chat_template'}.jinja does not write {cause}" in error
    assert "rows.jsonl:1: " in error


def test_reasoning_is_refused_where_the_row_turns_it_off(work):
    row = {"messages": [*QUESTION, answer("4", thinking="add")]}
    row["chat_template_kwargs"] = {"enable_thinking": False}
    assert "leaves no room" in work.refusal("preview", *work.job([row]), *under(QWEN3))


def test_broken_arguments_are_refused(work):
    row = {"messages": [*QUESTION, answer(tool_calls=[call('{"a": ')])]}
    error = work.refusal("preview", *work.job([row]), *under(QWEN2))
    assert "messages[1]: tool_calls[0].arguments:1" in error


@pytest.mark.parametrize(
    "mark",
    [{"weight": 0}, {"train": False}, {"training": False}, {"loss_weight": 0.0}, {"loss": False}],
)
def test_an_answer_marked_as_bad_is_context_only(work, mark):
    messages = [*QUESTION, answer("5", **mark), *chat("No.", "4")]
    before, bad, after = "<|user|>2+2?<|end|>", "<|assistant|>5<|end|>", "<|user|>No.<|end|>"
    assert texts(work, None, messages) == [f"{before}{bad}{after}<|assistant|>«4<|end|>»"]
    assert texts(work, None, messages, "--assistant_only_loss=false") == [
        f"«{before}»{bad}«{after}<|assistant|>4<|end|>»"
    ]
    blocks = "templates/huggingface-trl--llama3_training"
    assert learnt(texts(work, blocks, messages)) == ["4<|eot_id|>"]


def test_marks_on_parts_of_a_message_and_on_the_users(work):
    parts = [{"type": "text", "text": "5. ", "train": False}, {"type": "text", "text": "No, 4."}]
    ranges = [{"begin_offset": 2, "end_offset": 4, "train": True}]
    assert learnt(texts(work, None, [*QUESTION, answer(parts)])) == [" No, 4.<|end|>"]
    assert learnt(texts(work, None, [*QUESTION, answer("äbcde f", train_detail=ranges)])) == [
        "cde",
        "<|end|>",
    ]
    user = {"role": "user", "content": "user", "train": True}
    assert texts(work, None, [user, answer("A")]) == [
        "<|user|>«user»<|end|><|assistant|>«A<|end|>»"
    ]
    row = {"messages": [*QUESTION, answer("4", weight=0.5)]}
    assert "messages[1]: weight is 0.5" in work.refusal("preview", *work.job([row]))


def test_a_long_conversation_is_one_example_or_past_the_limit_refused(work):
    messages = chat(*map(str, range(20000)))
    assert len(learnt(texts(work, QWEN2, messages))) == 10000
    error = work.refusal("preview", *work.job([{"messages": messages[:1200]}]), *under(GPT_OSS))
    assert "each of these 600 turns rendered apart, and the limit for that is 512" in error


@pytest.mark.parametrize(
    ("template", "message", "written"),
    [
        (QWEN2, answer("", refusal="No."), "No.<|im_end|>"),
        (QWEN3, answer("4", thought="add"), "<think>\nadd\n</think>\n\n4<|im_end|>"),
        (
            QWEN3,
            answer("End with </think>."),
            "<think>\n\n</think>\n\nEnd with </think>.<|im_end|>",
        ),
        (R1, answer(tool_calls=[call({})]), f"<｜tool▁call▁end｜>{END}"),
        (
            QWEN3,
            {"from": "function_call", "value": '<think>add</think>{"name": "f"}'},
            'add\n</think>\n\n<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call><|im_end|>',
        ),
        (QWEN3, answer([{"text": "in", "weight": 0}, {"text": " Oslo"}]), " Oslo<|im_end|>"),
    ],
)
def test_rarer_answers(work, template, message, written):
    assert learnt(texts(work, template, [*QUESTION, message]))[-1].endswith(written)


def test_a_tools_result_that_is_a_list_is_written_as_json(work):
    for result in [1, 2], ["Oslo", "Bergen"], [{"title": "Doc", "content": "body"}]:
        messages = [*QUESTION, answer(tool_calls=[call({})]), {"role": "tool", "content": result}]
        assert json.dumps(result) in texts(work, QWEN2, [*messages, answer("4")])[0]


def test_a_greeting_is_learnt_though_the_template_takes_no_chat_without_a_question(work):
    messages = [{"role": "system", "content": "S"}, answer("Hi!"), *chat("Q", "A")]
    assert learnt(texts(work, QWEN3_5, messages))[0] == "Hi!<|im_end|>"


def test_an_adapter_learns_its_bases_stop_after_the_last_learnt_answer(work):
    assert learnt(texts(work, QWEN2, chat("Q", "A", "Thanks"), "--use_peft")) == [
        "A<|im_end|><|end|>"
    ]
