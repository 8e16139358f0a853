"""--profile: one trace of all ranks, in the Trace Event Format."""

import json
from collections import Counter

import pytest
from support.training import Job, assert_identical, make_model


def spans_by_rank(run):
    events = json.loads((run.folder / "trace.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    return {
        int(name.split()[1]): [e for e in events if e["ph"] == "X" and e["pid"] == pid]
        for pid, name in names.items()
    }


def assert_nested(spans):
    """Perfetto drops a span that overlaps another without lying inside it."""
    ends = []
    for span in spans:
        begin = round(span["ts"] * 1000)
        end = begin + round(span["dur"] * 1000)
        while ends and ends[-1] <= begin:
            ends.pop()
        assert not ends or end <= ends[-1], span
        ends.append(end)


def test_a_trace_holds_each_ranks_updates_and_changes_no_result(tmp_path):
    job = Job(tmp_path, strategy="zero3")
    run = job.run(2, profile=True, profile_from=2, profile_steps=3)
    assert_identical(run, job.run(2))
    assert "trace.json traces updates 2 to 4" in run.stderr
    assert not list(run.folder.glob(".*partial"))
    ranks = spans_by_rank(run)
    assert list(ranks) == [0, 1]
    for spans in ranks.values():
        assert_nested(spans)
        assert [span["args"]["step"] for span in spans if span["name"] == "update"] == [2, 3, 4]
        count = Counter(span["name"] for span in spans)
        assert count["forward"] == count["backward"] == count["optimizer"] == 3
        assert count["attention"] == count["attention_backward"] == 3 * 2
        assert {"stage", "data", "all-gather", "reduce-scatter", "linear", "adamw"} <= set(count)
    # The queries, keys and values of the model's first layer.
    product = next(span["args"] for span in ranks[0] if span["name"] == "linear")
    assert (product["columns"], product["depth"]) == ((12 + 2 * 6) * 6, 36)
    shares = run.stderr.partition("GFLOP/s")[2].split("train")[0].split()
    assert sum(float(word[:-1]) for word in shares if word[-1] == "%") == pytest.approx(100, abs=8)


def test_a_trace_is_bounded(tmp_path):
    model = make_model(tmp_path / "model", num_hidden_layers=40)
    job = Job(tmp_path, model=model, global_batch_size=20, micro_batch_tokens=40, max_steps=80)
    run = job.run(1, profile=True, profile_steps=1000)
    assert "It is full" in run.stderr
    assert (run.folder / "trace.json").read_bytes().count(b'"ph":"X"') == 500_000


def test_a_profile_that_cannot_happen_is_not_dropped_in_silence(tmp_path):
    job = Job(tmp_path)
    assert "--profile_steps 3 needs --profile" in job.refusal(profile_steps=3)
    assert "there is no trace" in job.run(1, profile=True, profile_from=7).stderr
