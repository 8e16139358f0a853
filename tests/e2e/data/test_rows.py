"""What each kind of row becomes. The built-in model has byte tokens, so examples read as text."""

import json

import pytest
from support.preparing import END, Workspace, chat
from support.product import shared

QA = "<|user|>Q<|end|><|assistant|>«A<|end|>»"
ALL_OF_QA = "«<|user|>Q<|end|><|assistant|>A<|end|>»"
SYSTEM = "<|system|>S<|end|>"
MESSAGES = {"messages": chat("Q", "A")}
LONG_PROMPT = {"prompt": chat("Q", "A", "Q"), "completion": chat("", "A")[1:]}


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


def test_each_format_is_recognised_without_flags(work):
    parts = [{"type": "text", "text": "A"}]
    cases = [
        ({"text": "a {{ 7 * 7 }}"}, "«a {{ 7 * 7 }}<|end|>»"),
        ({"Text": "a<|end|>", "messages": None}, "«a<|end|>»"),
        ({"prompt": "Q", "completion": 42}, "Q«42<|end|>»"),
        ({"prompt": "Q", "completion": ""}, "Q«<|end|>»"),
        (MESSAGES, QA),
        ({"messages": chat("{{ 1 }}", "{% x")}, QA.replace("Q", "{{ 1 }}").replace("A", "{% x")),
        ({"messages": chat("Q", parts), "system": "S"}, SYSTEM + QA),
        ({"messages": json.dumps(chat("Q", "A", "Q", "A"))}, QA + QA),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}, QA),
        (LONG_PROMPT, ALL_OF_QA[1:-1] + QA),
        ({"instruction": "Q", "input": None, "output": "A", "text": "unused"}, QA),
        ({"instruction": "Q", "input": "I", "output": "A"}, QA.replace("Q", "Q\n\nI")),
        ({"instruction": "Q", "output": "A", "history": [["Q", "A"]]}, QA + QA),
        ({"system": "S", "user": "Q", "assistant": "A"}, SYSTEM + QA),
        ({"query": "Q", "response": "A", "history": [["Q", "A"]]}, QA + QA),
        ({"conversation": [{"human": "Q", "assistant": "A"}], "system": "S"}, SYSTEM + QA),
        ({"segments": [{"label": b, "text": "a"} for b in (True, False, True)]}, "«a»a«a<|end|>»"),
        ({"input_ids": [97, 98]}, "«ab»"),
        ({"input_ids": [97, 98], "labels": [-100, 98]}, "a«b»"),
        ({"input_ids": [97, 98], "completion_mask": [0, 1]}, "a«b»"),
        ({"input_ids": [0, 97, 256, 256], "attention_mask": [0, 1, 1, 0]}, "«a<|end|>»"),
    ]
    rows, expected = map(list, zip(*cases))
    assert work.texts(rows) == expected


def test_alpaca_rows_get_alpacas_prompt_without_a_chat_template(work):
    (work.built_in_model() / "chat_template.jinja").unlink()
    [text] = work.texts([{"instruction": "Q", "input": "I", "output": "A"}])
    assert text.endswith("### Instruction:\nQ\n\n### Input:\nI\n\n### Response:\n«A<|end|>»")
    assert "name one with --chat_template" in work.refusal("preview", *work.job([MESSAGES]))


def test_the_switches_widen_the_loss(work):
    rows = [{"prompt": "Q", "completion": "A"}, MESSAGES, LONG_PROMPT]
    whole = ["«QA<|end|>»", ALL_OF_QA, ALL_OF_QA[:-1] + ALL_OF_QA[1:]]
    assert work.texts(rows, "--completion_only_loss=false") == whole
    assert work.texts(rows, "--assistant_only_loss=false")[:2] == ["Q«A<|end|>»", ALL_OF_QA]
    assert work.texts(rows, "--completion_only_loss=false", "--assistant_only_loss")[2] == QA + QA
    error = work.refusal("preview", *work.job([{"text": "a"}]), "--assistant_only_loss")
    assert "assistant_only_loss is set, but the row is plain text" in error


@pytest.mark.parametrize(
    "loop",
    [
        "{% for i in range(messages | length) %}{% set m = messages[i] %}BODY{% endfor %}",
        "{% set all %}{% for m in messages %}BODY{% endfor %}{% endset %}{{ all }}",
        "{% macro turn(m) %}BODY{% endmacro %}{% for m in messages %}{{ turn(m) }}{% endfor %}",
    ],
)
def test_answers_are_found_however_the_template_loops(work, loop):
    source = loop.replace("BODY", "<|{{ m.role }}|>{{ m.content }}<|end|>")
    work.write("own.jinja", source + "{{ '<|assistant|>' if add_generation_prompt }}")
    assert work.texts([{"messages": chat("Q", "A", "Q", "A")}], "--chat_template=own.jinja") == [
        QA * 2
    ]


def test_a_template_that_hides_the_answers_is_refused(work):
    job = [*work.job([MESSAGES]), "--chat_template=own.jinja"]
    work.write("own.jinja", "{{ messages | map(attribute='content') | reverse | join(eos_token) }}")
    assert "does not show where the answer in message 1 lies" in work.refusal("preview", *job)


def test_an_answer_always_ends_in_a_token_that_generation_can_stop_at(work):
    loop = "--chat_template={% for m in messages %}{{ m.content }}END {% endfor %}"
    assert work.texts([MESSAGES], loop.replace("END", "")) == ["Q «A<|end|>»"]
    job = [*work.job([MESSAGES]), loop.replace("END", "<done>")]
    assert 'ends an answer with "<done>", which is no token' in work.refusal("fetch", *job)
    work.run("fetch", *job, "--add_special_tokens=<done>")


def test_a_recipe_may_hold_the_template_itself(work):
    source = "{% for m in messages %}[{{ m.content }}]{{ eos_token }}{% endfor %}" + "{# #}" * 99
    work.write("job.yaml", f"chat_template: {json.dumps(source)}\n")
    assert work.texts([MESSAGES], "job.yaml") == ["[Q]<|end|>«[A]<|end|>»"]
    assert work.texts([MESSAGES], "--chat_template=tokenizer_default") == [QA]
    for command in ("plan", "preview"):
        error = work.refusal(command, *work.job([MESSAGES]), "--chat_template=chatlm")
        assert 'chat_template "chatlm" is no file and no known name' in error


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ({"system": "S", "context": "C", "prompt": "Q", "completion": " A"}, "system"),
        ({"Context": "C", "prompt": "Q", "completion": " A"}, "Context"),
        ({"instruction": "Q", "input": "I", "context": "C", "output": "A"}, "context"),
        ({"user": "Q", "assistant": "A", "reasoning": "R"}, "reasoning"),
        ({"messages": chat("Q"), "response": "A"}, "response"),
        ({"messages": [{"role": "system", "content": "T"}], "system": "S"}, "system"),
        ({"prompt": "Q", "text": "A"}, "prompt"),
        ({"text": "Q", "answer": "A"}, "answer"),
        ({"messages": chat("Q", "A", "Q"), "response": "B"}, "response"),
    ],
)
def test_a_column_that_is_plainly_content_is_never_dropped_unasked(work, row, column):
    error = work.refusal("preview", *work.job([row]))
    assert f'the column "{column}" has no place beside' in error
    assert error.endswith(f"--ignore_columns {column}\n")


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        (MESSAGES | {"label": False}, []),
        (MESSAGES | {"weight": 0}, []),
        ({"prompt": "Q", "completion": "A", "label": 0}, []),
        ({"input_ids": [1, 2], "label": False}, []),
        ({"q": "Q", "label": False}, ['--column_templates={"user": "{{ q }}", "assistant": "A"}']),
    ],
)
def test_an_answer_to_avoid_is_never_learnt(work, row, flags):
    assert "with an answer to avoid" in work.refusal("preview", *work.job([row]), *flags)


def test_a_tables_cells_mean_what_they_would_in_json(work):
    prompt, completion = (json.dumps([m]).replace('"', '""') for m in chat("Q", "A"))
    table = f'prompt,completion,text,label\n"{prompt}","{completion}",,\n,,T,false\n'
    assert work.texts(work.write("a.csv", table)) == [QA, "«T<|end|>»"]
    unanswered = work.write("b.csv", "prompt,completion\nQ,\n")
    assert '"completion" (null)' in work.refusal("preview", *work.job(unanswered))
    table = work.write("c.csv", "Sample ID,kind,content\ns1,code,a\ns2,text,b\n")
    assert work.texts(table, "--dataset_text_field=content") == ["«a<|end|>»", "«b<|end|>»"]


def test_a_chat_and_its_beginning_stay_on_one_side(work):
    long = [chat(f"Q{i}", f"A{i}", "More?", "No.") for i in range(10)]
    rows = [{"messages": messages} for whole in long for messages in (whole[:2], whole)]
    questions = [text[:10] for text in work.texts(rows, "--eval_fraction=0.4")]
    assert len(questions) == 12
    assert all(questions.count(question) == 2 for question in questions)
    held_out = ["--eval_data_path", work.write("short.jsonl", rows[:6:2])]
    work.run("--cpu", "train", *work.job(rows[1::2]), *held_out, "--max_steps=1", "--output_dir=o")
    assert json.loads((work.folder / "o/summary.json").read_text())["held_out_overlap"] == 3


def test_notes_copies_and_ignored_columns_change_nothing(work):
    rows = [
        MESSAGES | {"id": 3, "source": "web", "label": 0, "images": [], "context": " "},
        MESSAGES | {"prompt": "Q?", "answer": "a", "reasoning": "A", "label": True},
        MESSAGES | {"chosen": MESSAGES["messages"], "rejected": chat("Q", "B")},
        MESSAGES | {"Image": "cat.png"},
        {"instruction": "Q", "output": "A", "prompt": "### Task: Q", "context": None},
        MESSAGES | {"context": "2048", "rejected": "0"},
    ]
    assert work.texts(rows, "--ignore_columns", "image") == [QA] * 6
    assert "rows.jsonl:4: has image" in work.refusal("preview", *work.job(rows))


def test_any_table_becomes_rows_through_templates(work):
    rows = [
        {"q": "{{ q }}", "the answer": "A", "hint": None},
        {"q": "Q", "the answer": 1, "hint": "H"},
    ]
    recipe = """
column_templates:
  prompt: |
    {{ q }}{% if hint %} ({{ hint }}){% endif %}
  completion: '{{ row["the answer"] }}'
"""
    work.write("job.yaml", recipe)
    assert work.texts(rows, "job.yaml") == ["{{ q }}\n«A<|end|>»", "Q (H)\n«1<|end|>»"]
    assert work.texts(rows, "--dataset_text_field=q")[1] == "«Q<|end|>»"
    error = work.refusal(
        "preview", *work.job(rows), '--column_templates={"text": "{{ Q | trim }}"}'
    )
    assert 'rows.jsonl:1: column_templates.text:1: Q is not defined; the row has "q"' in error
    error = work.refusal("preview", *work.job(rows), '--column_templates={"user": "{{ q }}"}')
    assert "column_templates has only user; use text, or " in error


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"text": "a"', "broken JSON"),
        ('{"text": "a\\ud800"}', "broken JSON"),
        ("{'text': 'a'}", "broken JSON"),
        ("hello", '"hello" is not a JSON object'),
        ('{"a": ' * 99 + "1" + "}" * 99, "nested deeper than the limit of 64"),
        ('{"body": "a", "text": null}', 'the row has "body", "text" (null)'),
        ('{"text": ["a"]}', "text is a list; it must be a string"),
        ('{"messages": [{"role": "asistant", "content": "a"}]}', 'the role "asistant" is unknown'),
        ('{"messages": [{"role": "user"}]}', 'messages[0]: has "role"; it needs role and content'),
        ('{"input_ids": [1, 260]}', "input_ids[1] is 260, outside the model's vocabulary of 260"),
        ('{"input_ids": [1, 2], "labels": [1, -1]}', "labels[1] is -1, outside"),
        ('{"input_ids": [1, 2], "labels": [1]}', "labels has 1 entries and input_ids has 2"),
        ('{"input_ids": [1.5]}', "input_ids[0] is 1.5; it must be a whole number"),
    ],
)
def test_a_bad_row_gives_file_line_and_cause_or_is_skipped_on_request(work, row, cause):
    job = work.job(work.write("bad.jsonl", f'{{"text": "a"}}\n\n{row}\n{{"text": "b"}}\n'))
    error = work.refusal("preview", *job)
    assert error.startswith("xlaunch: bad.jsonl:3:")
    assert cause in error
    for _ in ("fresh", "cached"):
        result = work.run("preview", "--json", *job, "--skip_bad_rows")
        assert len(result.stdout.splitlines()) == 2
        assert "bad rows skipped: 1" in result.stderr


def test_rows_keep_their_place_when_cut_or_empty(work):
    rows = [{"prompt": "a", "completion": "bcdef"}, {"prompt": "abcd", "completion": "e"}]
    rows += [{"text": ""}, {"text": "ab"}]
    assert work.texts(rows, "--max_length=3") == ["a«bc»", "abc", "\0", "«ab<|end|>»"]
    result = work.run("preview", *work.job(rows), "--max_length=3")
    assert "of 4 examples, 2 truncated to max_length=3 and 2 with nothing to learn" in result.stderr
    assert "Example 1: 3 tokens (truncated), 2 learnt\na⟦bc⟧\n" in result.stdout
    assert "3-4         3 ####" in result.stdout
    assert "losing 7 tokens, 6 of them from 2 answers" in result.stdout
    error = work.refusal("preview", *work.job(rows[1:3]), "--max_length=3")
    assert "no row has anything to learn within --max_length 3; raise it" in error


def test_a_long_text_is_split_and_loses_nothing(work):
    examples = work.examples([{"text": "ok " * 5000}])
    assert [len(example["input_ids"]) for example in examples] == [1024] * 14 + [665]
    assert [i for example in examples for i in example["labels"]] == [*b"ok " * 5000, END]
    assert work.texts([{"text": "abcdef"}], "--max_length=3") == ["«abc»", "«de»", "«f<|end|>»"]


def test_the_default_length_may_not_cut_off_more_than_a_tenth(work):
    rows = [{"messages": chat("Q", "a" * 1500, "Q", "A")}]
    error = work.refusal("preview", *work.job(rows))
    assert "max_length=1024 (default) would cut off 32% of the tokens to be learnt" in error
    assert len(work.examples(rows, "--max_length=1024")[0]["input_ids"]) == 1024
    work.write("job.yaml", "max_length: null\n")
    assert len(work.examples(rows, "job.yaml")[0]["input_ids"]) == 1511
    assert "needs the length of a row" in work.refusal(
        "preview", "job.yaml", *work.job(rows), "--packing"
    )

    rows += [{"messages": chat("Q", "a" * 1000)}] * 4
    result = work.run("--cpu", "train", *work.job(rows), "--max_steps=1", "--output_dir=o")
    assert "cut to max_length, losing 487 tokens, 483 of them from 2 answers" in result.stderr
    summary = json.loads((work.folder / "o/summary.json").read_text())
    fields = ("truncated_examples", "lost_tokens", "lost_target_tokens", "cut_answers")
    assert [summary[field] for field in fields] == [1, 487, 483, 2]


def test_rows_of_ids_need_no_tokenizer_and_preview_needs_no_weights(work):
    for name in ("tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (work.built_in_model() / name).unlink()
    assert " 5⟦ 6 7⟧" in work.run("preview", *work.job([{"input_ids": [5, 6, 7]}])).stdout
    assert "has no tokenizer.json" in work.refusal("preview", *work.job([{"text": "a"}]))


@pytest.mark.parametrize(
    "name",
    [
        "foundation-model-stack-fms-hf-tuning--multi_turn_chat.jsonl",
        "hiyouga-LLaMA-Factory--identity.json",
        "lm-sys-FastChat--dummy_conversation.json",
    ],
)
def test_real_data_sets_teach_their_last_answer(work, name):
    path = shared(f"corpus/data/{name}")
    text = path.read_text()
    rows = json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))
    texts = work.texts(path, "--max_length=99999")
    assert len(texts) == len(rows)
    for row, text in zip(rows, texts):
        last = (row.get("messages") or row.get("conversations") or [{"value": row["output"]}])[-1]
        assert text.endswith(f"«{last.get('content') or last['value']}<|end|>»")
