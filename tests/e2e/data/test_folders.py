"""Which files of a folder or glob are read: compressed and linked ones, and never the job's own."""

import bz2
import gzip
import json
import lzma
import random
import shutil
import tarfile

import pyarrow as pa
import pytest
from support.preparing import Workspace, decode

CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


def line(text):
    return (json.dumps({"text": text}) + "\n").encode()


def read(work, path, *flags):
    """The texts that are trained on, and what the job says of its files."""
    result = work.run("preview", "--json", *work.job(path), *flags)
    rows = [decode(json.loads(row)["input_ids"][:-1]) for row in result.stdout.splitlines()]
    return rows, result.stderr


def test_compressed_files_text_and_links_are_all_read(work):
    work.write("d/a.jsonl", line("a"))
    work.write("d/b.jsonl.gz", gzip.compress(line("b")))
    work.write("d/c.txt", "c\n")
    work.write("elsewhere/d.csv.bz2", bz2.compress("text\nd\n".encode("utf-8-sig")))
    work.write("e.jsonl", line("e"))
    (work.folder / "d/linked").symlink_to("../elsewhere")
    (work.folder / "d/more.jsonl").symlink_to("../e.jsonl")
    assert read(work, "d")[0] == ["a", "b", "c", "d", "e"]


@pytest.mark.parametrize("extension", CODECS)
def test_a_compressed_file_gives_the_rows_of_the_plain_one_or_is_refused(work, extension):
    generator = random.Random(0)
    rows = [json.dumps({"text": str(i), "x": generator.randbytes(900).hex()}) for i in range(700)]
    plain = "\n".join(rows).encode()
    # Joined with cat, in the middle of a row.
    packed = CODECS[extension](plain[:1000]) + CODECS[extension](plain[1000:])
    assert len(packed) > 2**19
    name = f"a.jsonl.{extension}"
    assert read(work, work.write(name, packed + bytes(9)))[0] == [str(i) for i in range(700)]
    for damaged in (packed[:-1], packed[: len(packed) // 2], packed + b"and some more text"):
        job = work.job(work.write(name, damaged))
        assert f"{name}: cannot be unpacked" in work.refusal("preview", *job, "--skip_bad_rows")


def test_the_cache_tells_formats_apart_under_one_compression(work):
    packed = gzip.compress(b"text\na\n")
    assert read(work, work.write("a.csv.gz", packed))[0] == ["a"]
    assert read(work, work.write("a.txt.gz", packed))[0] == ["text", "a"]


@pytest.mark.parametrize("name", ["b.jsonl.xz", "b.zip", "b.tar.gz", "b.avro", "sub/b.xlsx"])
def test_data_that_cannot_be_read_is_refused_by_name(work, name):
    work.write("d/a.jsonl", line("a"))
    work.write(f"d/{name}", lzma.compress(line("b")))
    assert f"d/{name}: is in a format that is not read" in work.refusal("preview", *work.job("d"))


def test_an_archive_is_not_taken_for_text(work):
    with tarfile.open(work.folder / "a.txt.gz", "w:gz") as archive:
        archive.add(work.folder / work.write("b.txt", "b"), "b.txt")
    assert "is a tar archive" in work.refusal("preview", *work.job("a.txt.gz"))


def test_every_file_that_is_left_out_is_named(work):
    others = ["README.txt", "LICENSE.txt", "a.jsonl.bak", "part-0", ".b.jsonl", "dataset_info.json"]
    for name in ["a.jsonl", *others, "__MACOSX/a.jsonl"]:
        work.write(f"d/{name}", line(name))
    work.write("d/a.jsonl.gz", gzip.compress(line("a.jsonl")))
    work.write("d/a.jsonl.bz2", bz2.compress(line("no copy")))
    rows, said = read(work, "d")
    assert rows == ["a.jsonl", "no copy"]
    left_out = " ".join(each for each in said.splitlines() if "left out" in each).split()
    assert {f"d/{name}" for name in [*others, "__MACOSX", "a.jsonl.gz"]} <= set(left_out)


def test_links_that_circle_or_repeat_give_each_file_once(work):
    for name in ("d/x/a", "d/y/b", "outside"):
        work.write(f"{name}.jsonl", line(name))
    links = {"x/up": "..", "x/y": "../y", "y/x": "../x", "top": "..", "z.jsonl": "x/a.jsonl"}
    for name, target in links.items():
        (work.folder / "d" / name).symlink_to(target)
    for path in ("d", "d/**/*.jsonl", work.folder / "d"):
        assert read(work, path)[0] == ["d/x/a", "d/y/b"]


@pytest.mark.parametrize("name", ["b.jsonl", "unmounted"])
def test_a_broken_link_is_refused(work, name):
    work.write("d/a.jsonl", line("a"))
    (work.folder / "d" / name).symlink_to("nowhere")
    assert f"d/{name}: No such file" in work.refusal("preview", *work.job("d"))


def test_two_stars_reach_every_depth(work):
    for name in ("a", "b/b", "b/c[1]/c"):
        work.write(f"d/{name}.jsonl", line(name))
    assert read(work, "d/**/*.jsonl")[0] == ["a", "b/b", "b/c[1]/c"]


@pytest.mark.parametrize(
    ("data", "output"), [("d", "d/out"), ("d/**/*.json*", "d/x/out"), ("d", "d"), (".", "out")]
)
def test_a_run_resumes_with_its_output_and_cache_among_its_data(work, data, output):
    work.write("d/a.jsonl", line("one") + line("two"))
    work.variables["XLAUNCH_CACHE_DIR"] = str(work.folder / "d/cache")
    job = [*work.job(data), "--output_dir", output, "--save_steps=1", "--add_special_tokens=<x>"]
    shutil.rmtree(work.folder / "fallback")
    work.run("--cpu", "--num_processes=1", "train", *job, "--max_steps=1")
    assert read(work, data, "--output_dir", output)[0] == ["one", "two"]
    assert read(work, data, "--output_dir", "another")[0] == ["one", "two"]
    if output == "d/out":
        again = ["--max_steps=2", "--resume_from_checkpoint=auto"]
        work.run("--cpu", "--num_processes=1", "train", *job, *again)
        summary = json.loads((work.folder / output / "summary.json").read_text())
        assert (summary["resumed_from_step"], summary["examples"]) == (1, 2)
