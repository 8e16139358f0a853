"""Hub data sets, from a Hub on loopback, against the datasets library; packing against TRL."""

import io
import json
import random
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from huggingface_hub import HfApi, hf_hub_download, scan_cache_dir
from support.mock_hub import REPO, MockHub
from support.preparing import Workspace, decode
from trl.data_utils import pack_dataset

SHARDS = [f"data/{name}.parquet" for name in ("train-00001-of-00002", "train-00000-of-00002")]
SHARDS += ["data/test-00000-of-00001.parquet", "data/test_sft-00000-of-00001.parquet"]
CONFIGS = [
    {"config_name": "plain", "data_files": ["b/*.csv", "a/**/*.csv"]},
    {"config_name": "folder", "data_dir": "c"},
    {
        "config_name": "parts",
        "default": True,
        "data_files": [{"split": "x", "path": "a/*.csv"}, {"split": "train", "path": ["b/2*"]}],
    },
]
# A data set's files, and its card.
LAYOUTS = {
    "one file": (["alpaca data é.json", "LICENSE.txt", "dataset_infos.json"], {}),
    "shards": ([*SHARDS, "train.json"], {}),
    "folders": (["train/b.jsonl", "train/a/z.jsonl", "my_dev/train.jsonl", "latest/a.jsonl"], {}),
    "names": (["en/a_train.csv", "training1.csv", "val.csv", "contest.csv", ".x/test.csv"], {}),
    "configs": (
        ["a/1.csv", "a/d/2.csv", "b/1.csv", "b/2.csv", "c/train.csv", "c/test.csv", "train.csv"],
        {"configs": CONFIGS},
    ),
}


def content_of(path):
    """One row, whose text is the path."""
    if path.endswith(".parquet"):
        buffer = io.BytesIO()
        pq.write_table(pa.table({"text": [path]}), buffer)
        return buffer.getvalue()
    if path == "dataset_infos.json":
        return b"{}"
    return (f"text\n{path}\n" if path.endswith(".csv") else json.dumps({"text": path})).encode()


@pytest.fixture
def hub():
    hub = MockHub({path: content_of(path) for path in SHARDS}, "dataset")
    yield hub
    hub.stop()


@pytest.fixture
def work(tmp_path, hub):
    work = Workspace(tmp_path)
    work.variables |= {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.endpoint}
    return work


def job(work, *flags):
    return ["--model_name_or_path", work.built_in_model(), "--dataset_name", REPO, *flags]


def texts(work, *flags):
    lines = work.run("preview", "--json", *job(work, *flags)).stdout.splitlines()
    return [decode(json.loads(line)["input_ids"][:-1]) for line in lines]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_has_the_rows_that_datasets_gives_it(work, hub, layout, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    paths, hub.card = LAYOUTS[layout]
    hub.files = {path: content_of(path) for path in paths}
    hub.files["README.md"] = f"---\n{yaml.dump(hub.card | {'license': 'mit'})}---\n".encode()
    for path, content in hub.files.items():
        work.write(f"copy/{path}", content)

    for config in [None, *(each["config_name"] for each in hub.card.get("configs", []))]:
        splits = datasets.load_dataset(str(work.folder / "copy"), config, cache_dir=work.folder)
        flags = ["--dataset_config", config] if config else []
        for split, rows in splits.items():
            assert texts(work, *flags, "--dataset_train_split", split) == list(rows["text"])
        error = work.refusal("preview", *job(work, *flags, "--dataset_split=other"))
        assert f"--dataset_train_split with one of {json.dumps(sorted(splits))}" in error


@pytest.mark.parametrize(
    "paths",
    [
        ["train.jsonl", "test.jsonl", "extra.jsonl"],
        ["train.jsonl", "valid-1.jsonl", "test.jsonl", "contest.jsonl"],
        ["train/a.jsonl", "train/b/eval_c.jsonl", "my_dev/train.jsonl", "latest/a.jsonl"],
        ["data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"],
        ["a.csv", "latest/b.csv"],
    ],
)
def test_a_folder_is_trained_on_as_datasets_splits_it(work, paths, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for path in paths:
        work.write(f"d/{path}", content_of(path))
    train = datasets.load_dataset(
        str(work.folder / "d"), split="train", cache_dir=work.folder / "c"
    )
    assert [decode(each["input_ids"][:-1]) for each in work.examples("d")] == list(train["text"])


def test_fetch_takes_only_the_splits_into_a_cache_that_works_offline(work, hub):
    assert HfApi(hub.endpoint, token=False).dataset_info(REPO, revision="main").sha == hub.commit
    hub.faults["GET", "listing"] = [(503, {})]
    flags = job(work, "--eval_strategy=epoch")
    online = work.run("fetch", *flags).stdout
    assert "held out" in online
    assert [len(hub.downloads(path)) for path in SHARDS] == [1, 1, 1, 0]

    cache = work.folder / "hf/hub"
    path = hf_hub_download(
        REPO, SHARDS[0], repo_type="dataset", cache_dir=cache, local_files_only=True
    )
    assert Path(path).read_bytes() == hub.files[SHARDS[0]]
    assert not scan_cache_dir(cache).warnings

    hub.faults["GET", "listing"] = [(503, {})]
    assert "using the cached copy" in work.run("fetch", *flags).stderr
    hub.requests.clear()
    work.variables["HF_HUB_OFFLINE"] = "1"
    assert work.run("fetch", *flags).stdout == online
    Path(path).unlink()
    assert f"{SHARDS[0]} is not in the cache" in work.refusal("fetch", *flags)
    assert hub.requests == []


def test_a_revision_keeps_its_rows_when_the_data_set_moves_on(work, hub):
    old, rows = (
        hub.commit,
        texts(work, "--dataset_revision=refs/pr/1", "--dataset_split=test+train"),
    )
    assert rows == [SHARDS[2], SHARDS[1], SHARDS[0]]
    hub.commit, hub.files = "2" * 40, {"new.csv": content_of("new.csv")}
    assert texts(work) == ["new.csv"]
    assert texts(work, "--dataset_revision", old, "--local_files_only") == rows[1:]


def test_what_cannot_be_used_is_refused_before_any_download(work, hub):
    shards = hub.files
    for files, card, flags, message in [
        (shards, {}, ["--dataset_revision=v9"], 'no revision "v9" of it; check dataset_revision'),
        (shards, {}, ["--dataset_test_split=dev"], 'no split "dev"; give --dataset_test_split'),
        (shards, {}, ["--dataset_split=train[5]"], "one split with one slice"),
        (shards, {}, ["--dataset_config=en"], 'has no config "en"'),
        (shards, {}, ["--data_path=model"], "exclude each other"),
        (shards, {"configs": CONFIGS[:2]}, [], 'config with one of ["plain", "folder"]'),
        (shards, {"configs": [{"config_name": "a", "field": "b"}]}, [], 'sets "field"'),
        (shards, {"configs": [{"data_files": 5}]}, [], "is malformed"),
        ({"tiny.py": b""}, {}, [], "loading scripts are not run"),
        ({"a.json.xz": b""}, {}, [], "a.json.xz is in a format that is not read"),
        ({"a/../../b.json": b""}, {}, [], "has no data files"),
    ]:
        hub.files, hub.card, hub.commit = files, card, f"{int(hub.commit) + 1}"
        assert message in work.refusal("fetch", *job(work, *flags))
    assert {request.name for request in hub.requests} == {"listing", "tree"}
    other = ["fetch", "--model_name_or_path=model", "--dataset_name"]
    assert "has no such data set" in work.refusal(*other, "acme/other")
    for path in ("./rows.json", "model"):
        assert "give your own files with --data_path" in work.refusal(*other, path)


def test_packs_are_trls(work):
    generator, rows = random.Random(0), []
    for _ in range(2100):
        ids = [generator.randrange(256) for _ in range(int(generator.expovariate(0.1)) + 2)]
        rows.append({"input_ids": ids, "labels": [-100, *ids[1:]]})
    flags = ["--packing", "--max_length=37"]
    expected = pack_dataset(datasets.Dataset.from_list(rows), 37).to_list()
    assert work.examples(rows, *flags) == expected
    shown = work.run("preview", *work.job(rows), *flags)
    assert "\n2100 examples" in shown.stdout
    assert f"2100 examples packed into {len(expected)} rows" in shown.stderr
