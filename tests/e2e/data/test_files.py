"""Data files as people save them, and the cache of examples."""

import json
import lzma
from pathlib import Path

import pytest
from support.preparing import Workspace

ROWS = [{"prompt": 'a "b", {c}\\', "completion": "é\n]😀"}, {"prompt": "d;e", "completion": "f"}]
TEXTS = [f"{row['prompt']}«{row['completion']}<|end|>»" for row in ROWS]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
CSV = 'prompt,completion\n"a ""b"", {c}\\","é\n]😀"\nd;e,f\n'


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


def test_ordinary_variations_give_the_clean_result(work):
    variations = {
        "blank.jsonl": "\n" + "\r\n \r\n".join(LINES),
        "joined.jsonl": "".join(f"\ufeff{line}\n" for line in LINES),
        "mac.jsonl": "\r".join(LINES),
        "commas.jsonl": ",\n".join(LINES) + ",\n",
        "windows.jsonl": "\r\n".join(LINES).encode("utf-8-sig"),
        "windows.json": json.dumps(ROWS, indent=2).encode("utf-8-sig"),
        "joined.json": "".join(f"\ufeff{json.dumps(row, indent=2)}\n" for row in ROWS),
        "python.jsonl": [row | {"score": float("nan"), "id": 10**30} for row in ROWS],
        "array.json": json.dumps(ROWS),
        "array.jsonl": json.dumps(ROWS, indent=2),
        "indented.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
        "plain.csv": CSV,
        "title.csv": "Our data\n\n" + CSV,
        "titles.csv": 'Prompt,\n"Exported on May 3, 2024",\nRows: 2, by me\n,\n' + CSV,
        "german_title.csv": "Daten, neu\n" + 'prompt;completion\na "b", {c}\\;"é\n]😀"\n"d;e";f',
        "joined.csv": CSV.replace("d;e", "\ufeffprompt,completion\nd;e"),
        "spaced.csv": CSV.replace(",c", ", c").replace('","', '", "').replace(",f", ", f"),
        "excel.CSV": "\ufeff" + CSV.replace("prompt,", " Prompt ,").replace("\n", "\r\n") + ",\r\n",
        "german.csv": 'sep=;\n;prompt;completion\n0;a "b", {c}\\;"é\n]😀"\n1;"d;e";f;\n',
        "tabs.tsv": 'prompt\tcompletion\na "b", {c}\\\t"é\n]😀"\nd;e\tf',
    }
    for name, content in variations.items():
        assert work.texts(work.write(name, content)) == TEXTS, name
    assert work.texts(work.write("a.txt", "a\r\n\r\n{b\n")) == ["«a<|end|>»", "«{b<|end|>»"]
    assert work.texts(work.write("a.txt", "padded\0\n")) == ["«padded\0<|end|>»"]


def test_a_title_is_told_from_a_header_with_any_columns(work):
    flag = '--column_templates={"text": "{{ q }}{{ a }}"}'
    for content in ("Quiz\nq,a\nx,y\n", "Quiz,\nq,a\nx,y\n", "q,a\nx,y\n", ",q,a\n0,x,y\n"):
        assert work.texts(work.write("a.csv", content), flag) == ["«xy<|end|>»"]
    assert len(work.texts(work.write("a.csv", "q,a\nx,y\ninput,text\n"), flag)) == 2
    for content in (
        "body\nAnswer\n",
        'body\n"a\ntext\nb"\n',
        'body,The id\n"a\ninput,text\nb",1\n',
    ):
        assert len(work.texts(work.write("a.csv", content), "--dataset_text_field=body")) == 1
    job = work.job(work.write("a.csv", "Notes\n\ntext\na\n"))
    assert (
        "line 1 is taken for a title, and line 3 for the header" in work.run("preview", *job).stderr
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "", "a.jsonl: holds no usable row"),
        ("a.jsonl", '{"text": "a"}\n{"text": "é"}'.encode("latin-1"), "a.jsonl:2: byte 0xE9"),
        ("a.json", '[\n{"text": "a"},\n{\n"text": a}]', "a.json:4:9: broken JSON"),
        ("a.json", '[\n{"text": "a"},\n', "a.json:3: the file ends before its array does"),
        ("a.json", '[{"text": "a"}]\n[{"text": "b"}]', "a.json:2: text follows the array"),
        ("a.jsonl.xz", lzma.compress(b"{}"), "is compressed with xz"),
        ("a.jsonl", b"PAR1", "is a Parquet file; give it the extension .parquet"),
        ("a.parquet", b"PAR1", "a.parquet: cannot be read as Parquet or Arrow ("),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        ("a.csv", "text\na\nb,c\n", "a.csv:3: the row has 2 cells and the header on line 1 has 1"),
        ("a.csv", 'text\n"a\nb\n', "a.csv:2: a quote is never closed"),
        ("a.csv", 'text\n"a" b\n', "a.csv:2: text follows a cell's closing quote"),
        ("a.csv", "text,text\na,b\n", 'two columns are named "text"'),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(work, name, content, message):
    assert message in work.refusal("preview", *work.job(work.write(name, content)))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.txt"])
def test_another_encoding_is_refused_as_a_whole(work, name, encoding):
    job = work.job(work.write(name, 'text\n{"text": "a"}\n'.encode(encoding)))
    message = work.refusal("preview", *job, "--skip_bad_rows")
    assert f"{name}:1: has a zero byte, as UTF-16 and binary files do; save the file" in message


def test_a_row_past_the_limit_is_refused(work):
    job = work.job([{"text": "a"}, {"text": "a" * 2**24}])
    assert "rows.jsonl:2: the row is larger than the limit of 16.0 MiB" in work.refusal(
        "preview", *job
    )


def test_folders_and_globs_are_read_in_natural_order(work):
    for name in ("part-10.jsonl", "part-2.jsonl", "sub/x.json", ".hidden/y.jsonl", "README.md"):
        work.write(f"data/{name}", [{"text": name}])
    names = ["part-2.jsonl", "part-10.jsonl", "sub/x.json"]
    assert work.texts("data") == [f"«{name}<|end|>»" for name in names]
    assert work.texts("data/part-*") == work.texts("data")[:2]
    assert "reading 3 files" in work.run("preview", *work.job("data")).stderr
    assert "matches no file" in work.refusal("preview", *work.job("data/*.csv"))
    assert "did you mean data/part-2.jsonl?" in work.refusal(
        "preview", *work.job("data/part-2.json")
    )


def test_many_rows_keep_their_order_and_the_first_bad_one_is_reported(work):
    rows = [{"text": f"{i:020}"} for i in range(20_000)]
    assert [bytes(e["input_ids"][:-1]).decode() for e in work.examples(rows)] == [
        r["text"] for r in rows
    ]
    rows[9_000:] = [{}] * 11_000
    assert "rows.jsonl:9001: " in work.refusal("preview", *work.job(rows))


def cached_file(work, *arguments):
    return Path(work.run("fetch", *arguments).stdout.splitlines()[1].split(maxsplit=1)[1])


def test_the_cache_is_keyed_by_content_tokenizer_template_and_settings(work):
    job = work.job(ROWS)
    first = cached_file(work, *job)
    made = first.stat().st_mtime_ns
    assert cached_file(work, *work.job(work.write("copy.jsonl", ROWS)), "--seed=1") == first
    assert first.stat().st_mtime_ns == made

    files = {first, cached_file(work, *job, "--max_length=20")}
    files.add(cached_file(work, *job, "--completion_only_loss=false"))
    for name in ("model/tokenizer.json", "model/chat_template.jinja", "rows.jsonl"):
        work.write(name, (work.folder / name).read_text() + " ")
        files.add(cached_file(work, *job))
    assert len(files) == 6


def test_a_damaged_cache_is_made_again_and_jobs_may_start_together(work):
    job = work.job([{"text": str(i)} for i in range(5000)])
    file = cached_file(work, *job)
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    processes = [work.start("fetch", *job) for _ in range(4)]
    assert all(str(file) in process.communicate(timeout=60)[0] for process in processes)
    assert file.read_bytes() == whole
    assert sorted(path.suffix for path in file.parent.iterdir()) == ["", ".lock"]


def test_a_cache_that_cannot_be_made_names_its_variable(work):
    job = work.job(ROWS)
    work.variables["XLAUNCH_CACHE_DIR"] = "rows.jsonl"
    assert "set XLAUNCH_CACHE_DIR" in work.refusal("preview", *job)


def test_a_held_out_fraction_is_spread_out_and_independent_of_the_seed(work):
    rows = [{"input_ids": [i, i]} for i in range(100)]
    kept = [e["input_ids"][0] for e in work.examples(rows, "--eval_fraction=0.2")]
    assert kept == [e["input_ids"][0] for e in work.examples(rows, "--val_size=0.2", "--seed=7")]
    assert kept == sorted(set(kept))
    assert len(kept) == 80
    assert 30 < sum(i < 50 for i in kept) < 50

    output = work.run("fetch", *work.job(rows), "--eval_fraction=0.2").stdout
    held = [row for i, row in enumerate(rows) if i not in kept]
    held_out_file = Path(output.splitlines()[2].removeprefix("held out").strip())
    assert held_out_file.read_bytes() == cached_file(work, *work.job(held)).read_bytes()
    assert "has one row" in work.refusal("preview", *work.job(rows[:1]), "--eval_fraction=0.2")
    both = ["--eval_fraction=0.2", "--eval_data_path=rows.jsonl"]
    assert "exclude each other" in work.refusal("preview", *work.job(rows), *both)
