"""Parquet files as pyarrow writes them, against the same rows in JSON Lines."""

import datetime
import decimal
import json
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.preparing import Workspace, chat
from support.product import BIN, ROOT

PAIRS = [{"prompt": f'{i} "é"\\\t\x01', "completion": "\n😀" * (i % 3)} for i in range(300)]


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


def write(work, table, name="rows.parquet", **options):
    pq.write_table(table, work.folder / name, **options)
    return name


def test_every_codec_and_string_type_gives_the_rows_in_order(work):
    table = pa.Table.from_pylist(PAIRS)
    kinds = [pa.string(), pa.large_string(), pa.string_view(), pa.binary()]
    kinds.append(pa.dictionary(pa.int32(), pa.string()))
    (work.folder / "data").mkdir()
    for i, codec in enumerate(["snappy", "zstd", "gzip", "brotli", "none"]):
        part = table.slice(60 * i, 60).cast(pa.schema(dict.fromkeys(PAIRS[0], kinds[i])))
        write(work, part, f"data/part-{i}.parquet", compression=codec, row_group_size=25)
    write(work, table.slice(0, 0), "data/empty.parquet")
    assert work.examples("data") == work.examples(PAIRS)


def test_nested_columns_give_what_json_gives(work):
    calls = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "extra": 1}]
    chats = [{"messages": chat("a", "b", "c", "d")}, {"messages": calls}]
    template = "{% for m in messages %}{{ m | tojson }}{{ eos_token }}{% endfor %}"
    flags = ["--chat_template", work.write("chat.jinja", template)]
    expected = work.examples(chats, *flags)
    assert work.examples(write(work, pa.Table.from_pylist(chats)), *flags) == expected
    texts = pa.array([json.dumps(row["messages"], indent=1) for row in chats], pa.json_())
    assert work.examples(write(work, pa.table({"messages": texts})), *flags) == expected

    ids = [{"input_ids": [1, 2, 3], "labels": [-100, 2, 3]}, {"input_ids": [4, 5, 6]}]
    schema = pa.schema({"input_ids": pa.list_(pa.uint16(), 3), "labels": pa.large_list(pa.int8())})
    assert work.examples(write(work, pa.Table.from_pylist(ids, schema))) == work.examples(ids)


def test_cells_print_in_templates_as_in_python(work):
    row = {"a": 2.0, "b": 1e-7, "c": True, "d": datetime.date(2024, 2, 29), "e": -(2**40)}
    row |= {"f": decimal.Decimal("1.50"), "g": float("nan"), "h": None, "image": b"\xff\xd8"}
    file = write(work, pa.Table.from_pylist([row]))
    flag = "--column_templates=" + json.dumps(
        {"text": "{{ [a, b, c, d, e, f, g, h] | join(' ') }}"}
    )
    assert work.texts(file, flag) == ["«2.0 1e-07 True 2024-02-29 -1099511627776 1.50  <|end|>»"]
    flag = '--column_templates={"text": "{{ image }}"}'
    assert "image" in work.refusal("preview", *work.job(file), flag)


def test_bytes_that_are_no_text_are_not_dropped_from_a_column_that_is_learnt(work):
    file = write(work, pa.table({"instruction": ["a"], "input": [b"caf\xe9"], "output": ["b"]}))
    assert "rows.parquet:1: input is" in work.refusal("preview", *work.job(file))


def test_many_files_are_read_by_one_process(work, monkeypatch):
    (work.folder / "data").mkdir()
    for i in range(200):
        write(work, pa.Table.from_pylist(PAIRS[i : i + 1]), f"data/{i}.parquet")
    expected = work.examples(PAIRS[:200])
    for name in ("xlaunch", "xlaunch-prepare"):
        shutil.copy(BIN / name, work.folder)
    work.write("xlaunch-parquet", f'#!/bin/sh\necho >> starts\nexec "{BIN}/xlaunch-parquet" "$@"\n')
    (work.folder / "xlaunch-parquet").chmod(0o755)
    monkeypatch.setattr("support.preparing.XLAUNCH", work.folder / "xlaunch")
    assert work.examples("data") == expected
    assert (work.folder / "starts").read_text() == "\n"


def test_a_bad_row_is_named_by_its_number_and_may_be_skipped(work):
    job = work.job(write(work, pa.table({"text": ["a"] * 70 + [None] + ["b"] * 50_000})))
    assert 'rows.parquet:71: the row has "text" (null)' in work.refusal("preview", *job)
    assert "bad rows skipped: 1" in work.run("preview", *job, "--skip_bad_rows").stderr
    job = work.job(write(work, pa.table({"text": ["a", "a" * 2**24]})))
    assert "rows.parquet:2: the row is larger than the limit" in work.refusal("preview", *job)


def test_damage_is_refused_and_never_skipped(work):
    file = work.folder / write(work, pa.Table.from_pylist(PAIRS), write_page_checksum=True)
    whole = file.read_bytes()
    for damaged in (whole[:-20], whole[:200] + bytes(50) + whole[250:], b""):
        file.write_bytes(damaged)
        error = work.refusal("preview", *work.job(file.name), "--skip_bad_rows")
        assert "rows.parquet: cannot be read as Parquet or Arrow (" in error


def test_a_build_without_libparquet_says_so(work, monkeypatch):
    job = work.job(write(work, pa.Table.from_pylist(PAIRS)))
    for name in ("xlaunch", "xlaunch-prepare"):
        shutil.copy(BIN / name, work.folder)
    shutil.copy(ROOT / "build/tests/without-parquet", work.folder / "xlaunch-parquet")
    monkeypatch.setattr("support.preparing.XLAUNCH", work.folder / "xlaunch")
    assert (
        "rows.parquet: is a Parquet or Arrow file, and this xlaunch was built without"
        in work.refusal("preview", *job)
    )


@pytest.mark.parametrize("program", ["xlaunch", "xlaunch-prepare", "xlaunch-worker"])
def test_no_other_program_loads_libparquet(program):
    libraries = subprocess.check_output(["ldd", BIN / program], text=True)
    assert "libc.so" in libraries
    assert "libparquet" not in libraries
    assert "libarrow" not in libraries
