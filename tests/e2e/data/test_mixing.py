"""Several sources with weights, caps and slices; Arrow files; and a held-out loss for each."""

import json
import random
from collections import Counter

import datasets
import pyarrow
import pyarrow.feather
import pytest
from support.mock_hub import REPO, MockHub
from support.preparing import Workspace, decode
from support.training import Job, make_rows, write_rows


@pytest.fixture
def work(tmp_path):
    space = Workspace(tmp_path)
    for name, count in ("a", 10), ("b", 37):
        space.write(f"{name}.jsonl", numbered(name, count))
    return space


def numbered(name, count):
    return [{"text": f"{name}{i}"} for i in range(count)]


def preview(work, *flags):
    return "preview", "--json", "--model_name_or_path", work.built_in_model(), *flags


def names(work, *flags):
    lines = work.run(*preview(work, *flags)).stdout.splitlines()
    return [decode(json.loads(line)["input_ids"][:-1]) for line in lines]


def mixed(work, *sources, flags=()):
    return names(work, "--datasets", json.dumps(sources), *flags)


def test_several_paths_in_every_spelling(work):
    both = [row["text"] for row in numbered("a", 10) + numbered("b", 37)]
    assert names(work, "--data_path", "a.jsonl", "b.jsonl") == both
    assert names(work, "--data_path", "a.jsonl,b.jsonl") == both
    assert names(work, work.write("job.yaml", "data_path: [a.jsonl, b.jsonl]")) == both
    assert mixed(work, "a.jsonl", {"path": "b.jsonl"}) == both
    assert names(work, "--data_path", work.write("a.jsonl b.jsonl", numbered("c", 1))) == ["c0"]


def test_a_weight_is_how_often_a_row_is_in_an_epoch(work):
    rows = mixed(work, {"path": "a.jsonl", "weight": 2.5}, {"path": "b.jsonl", "weight": 0.25})
    counts = Counter(rows)
    assert sorted(counts[f"a{i}"] for i in range(10)) == [2] * 5 + [3] * 5
    some = [name for name in rows if name[0] == "b"]
    assert len(set(some)) == len(some) == 9 and some != [f"b{i}" for i in range(9)]
    assert len(mixed(work, {"path": "a.jsonl", "rows": 23}, {"path": "b.jsonl", "rows": 4})) == 27


def test_a_cap_takes_the_first_rows_and_reads_no_others(work):
    work.write("a.jsonl", '{"text": "a0"}\n{"text": "a1"}\n{"broken\n')
    assert mixed(work, {"path": "a.jsonl", "max_rows": 2}) == ["a0", "a1"]
    assert mixed(work, "a.jsonl", "b.jsonl", flags=["--max_train_samples", 1]) == ["a0", "b0"]


def test_slices_are_those_of_the_datasets_library(work):
    generator = random.Random(0)
    for _ in range(12):
        unit, most = generator.choice([("%", 100), ("", 37)])
        first, end = (
            generator.choice(["", f"{generator.randint(-most, most)}{unit}"]) for _ in "ab"
        )
        split = f"train[{first}:{end}]"
        (part,) = datasets.ReadInstruction.from_spec(split).to_absolute({"train": 37})
        expected = [f"b{i}" for i in range(part.from_, part.to)]
        source = {"path": "b.jsonl", "split": split}
        if expected:
            assert mixed(work, source) == expected, split
        else:
            assert "in its slice" in work.refusal(
                *preview(work, "--datasets", json.dumps([source]))
            )


def test_a_slice_of_a_hub_split_downloads_only_the_files_that_hold_it(work):
    shards = {f"train-{i}.json": json.dumps(numbered("xyz"[i], 3)).encode() for i in range(3)}
    hub = MockHub(shards, "dataset")
    work.built_in_model()
    work.variables |= {"HF_ENDPOINT": hub.endpoint, "HF_HUB_OFFLINE": "0"}
    try:
        flags = ["--dataset_name", REPO, "--dataset_train_split", "train[2:4]"]
        assert names(work, *flags) == ["x2", "y0"]
        assert "train-2.json" not in {request.name for request in hub.requests}
        assert mixed(work, {"path": REPO, "data_files": "*2.json", "max_rows": 1}, "a.jsonl")[
            :2
        ] == ["z0", "a0"]
    finally:
        hub.stop()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            {"path": "a.jsonl", "wieght": 2},
            'entry 1 has the unknown key "wieght"; did you mean weight?',
        ),
        ({"path": "a.jsonl", "weight": 0}, "use a number above 0"),
        ({"path": "a.jsonl", "split": "train[1]"}, "one slice"),
        ({"weight": 1}, "has no path"),
        (
            {"path": "a.jsonl", "columns": {"text": "text", "id": "nr"}},
            'no row has the column "nr"',
        ),
        ("c.jsonl", "c.jsonl: no such data file"),
    ],
)
def test_a_bad_source_is_refused(work, source, message):
    assert message in work.refusal(*preview(work, "--datasets", json.dumps([source])))


def test_long_rows_are_cut_dropped_or_refused(work):
    rows = [{"prompt": "p", "completion": "x" * length} for length in (1, 50, 2)]
    flags = ["--max_length", 10, "--excess_length_strategy"]
    assert len(work.texts(rows, *flags, "truncate")) == 3
    assert work.texts(rows, *flags, "drop") == ["p«x<|end|>»", "p«xx<|end|>»"]
    assert "rows.jsonl:2: the row is longer" in work.refusal(
        "preview", *work.job(rows), *flags, "raise"
    )


def test_packing_in_order_joins_neighbours(work):
    rows = [{"text": "x" * length} for length in (2, 5, 4, 1, 1)]
    packs = work.examples(rows, "--packing", "--packing_in_order", "--max_length", 9)
    assert [pack["seq_lengths"] for pack in packs] == [[3, 6], [5, 2, 2]]


def test_arrow_files_and_saved_folders(work):
    rows = numbered("r", 2500)
    expected = [row["text"] for row in rows]
    table = datasets.Dataset.from_list(rows)
    table.save_to_disk(work.folder / "saved", num_shards=2)
    datasets.load_from_disk(work.folder / "saved").map(lambda row: {"text": "changed"})
    assert list((work.folder / "saved").glob("cache-*.arrow"))
    assert names(work, "--data_path", "saved") == expected

    pyarrow.feather.write_feather(pyarrow.Table.from_pylist(rows), work.folder / "rows.feather")
    assert names(work, "--data_path", "rows.feather") == expected

    parts = datasets.DatasetDict(train=table.select(range(3)), test=table.select(range(3, 5)))
    parts.save_to_disk(work.folder / "parts")
    assert names(work, "--data_path", "parts") == expected[:3]
    assert mixed(work, {"path": "parts", "split": "test"}) == expected[3:5]

    whole = next((work.folder / "saved").glob("data-*.arrow")).read_bytes()
    cut = work.write("cut.arrow", whole[: len(whole) // 2])
    assert "cut.arrow: cannot be read" in work.refusal(*preview(work, "--data_path", cut))


@pytest.mark.parametrize("objective", ["sft", "dpo"])
def test_each_source_has_its_held_out_loss(tmp_path, objective):
    def rows(count, seed):
        made = make_rows(count, seed)
        if objective == "sft":
            return made
        return [
            {"prompt_ids": [seed], "chosen_ids": row["input_ids"], "rejected_ids": [1, 2]}
            for row in made
        ]

    job = Job(tmp_path, rows(9, 0), max_steps=2, objective=objective)
    files = [
        str(write_rows(tmp_path / f"{name}.jsonl", rows(n, n))) for name, n in (("a", 3), ("b", 7))
    ]
    both = job.run(2, eval_datasets=json.dumps([files[0], {"path": files[1], "label": "mine"}]))
    alone = [job.run(eval_data_path=file).summary["eval_loss"] for file in files]
    last = both.metrics[-1]
    assert [last["eval_a_loss"], last["eval_mine_loss"]] == pytest.approx(alone, rel=1e-4)
    joined = write_rows(tmp_path / "joined.jsonl", rows(3, 3) + rows(7, 7))
    assert last["eval_loss"] == pytest.approx(
        job.run(eval_data_path=joined).summary["eval_loss"], rel=1e-4
    )
    assert "mine " in both.stdout


def test_rows_are_held_out_before_they_are_repeated(tmp_path):
    job = Job(tmp_path, max_steps=1, data_path=None)
    rows = [{"input_ids": [i, 1, 2]} for i in range(60)]
    files = [
        write_rows(tmp_path / f"{i}.jsonl", part) for i, part in enumerate((rows[:20], rows[20:]))
    ]
    sources = json.dumps([{"path": str(files[0]), "weight": 3}, str(files[1])])
    summary = job.run(datasets=sources, test_split_size=6).summary
    assert (summary["examples"], summary["held_out_examples"]) == (18 * 3 + 36, 6)
    assert summary["held_out_overlap"] == 0
    assert {"0_loss", "1_loss"} <= summary["last_evaluation"].keys()
    assert "leaves none" in job.refusal(datasets=sources, test_split_size=60)


def test_splits_and_files_of_a_folder(work):
    work.write("set/train.jsonl", numbered("r", 1))
    work.write("set/test.jsonl", numbered("t", 1))
    work.write("set/a.jsonl", numbered("own", 1))
    assert mixed(work, {"path": "set", "split": "test"}) == ["t0"]
    assert mixed(work, {"path": "set", "data_files": "a.jsonl"}) == ["own0"]
    for source, message in [
        ({"path": "a.jsonl", "split": "test"}, 'have no split "test"'),
        ({"path": "set", "split": "dev"}, 'no folder or file called "dev"'),
        ({"path": "a.jsonl", "columns": {"text": ["text", "inptu"]}}, 'the column "inptu"'),
    ]:
        assert message in work.refusal(*preview(work, "--datasets", json.dumps([source])))
