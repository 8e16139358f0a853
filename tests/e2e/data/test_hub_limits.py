"""A Hub that limits requests, lets logins expire, lists files by the page, or stops answering."""

import configparser
import email.utils
import gzip
import io
import json
import subprocess
import sys
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi
from support.mock_hub import REPO, MockHub
from support.preparing import Workspace, decode

JOB = ["fetch", "--model_name_or_path", REPO, "--data_path", "rows.jsonl"]
TEMPLATE = "chat_template.jinja"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("model")).built_in_model()


@pytest.fixture
def hub(model):
    hub = MockHub({path.name: path.read_bytes() for path in model.iterdir()})
    yield hub
    hub.stop()


@pytest.fixture
def work(tmp_path, hub):
    work = Workspace(tmp_path)
    work.variables |= {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.endpoint}
    work.write("rows.jsonl", [{"text": "Hello"}])
    return work


@pytest.mark.parametrize("request_", [("HEAD", "config.json"), ("GET", "model.safetensors")])
def test_a_used_up_quota_is_waited_out(work, hub, request_):
    hub.faults[request_] = [(429, {"RateLimit": '"pages";r=9;t=200, "api";r=0;t=1'})]
    start = time.monotonic()
    assert "(HTTP 429); waiting 2" in work.run(*JOB).stderr
    assert time.monotonic() - start >= 2


def test_a_wait_too_long_for_a_job_is_named(work, hub):
    later = email.utils.formatdate(time.time() + 7230, usegmt=True)
    for headers in ({"RateLimit": '"api"; r=0; t=7200'}, {"Retry-After": later}):
        hub.faults["HEAD", "config.json"] = [(429, headers)]
        assert "(HTTP 429); try again in 2 h" in work.refusal(*JOB)


def log_in(work, seconds_left):
    """As `hf auth login` stores a login that came through a browser."""
    logins = configparser.ConfigParser(interpolation=None)
    logins["other"] = {"hf_token": "hf_other"}
    logins["oauth-é.x"] = {
        "hf_token": "hf_old",
        "refresh_token": "hf_a+b%=",
        "expires_at": str(int(time.time()) + seconds_left),
    }
    text = io.StringIO()
    logins.write(text)
    work.write("hf/stored_tokens", text.getvalue())
    work.write("hf/token", "hf_old")


def tokens_sent(hub):
    return {r.headers.get("Authorization") for r in hub.requests if r.at_hub and r.name != "oauth"}


def test_an_expiring_login_is_renewed_once_and_stored_for_huggingface_hub(work, hub):
    log_in(work, -5)
    hub.logins["hf_a+b%="] = {
        "access_token": "hf_new",
        "refresh_token": "hf_2",
        "expires_in": 10**6,
    }
    said = [job.communicate(timeout=60)[1] for job in [work.start(*JOB) for _ in range(3)]]
    assert tokens_sent(hub) == {"Bearer hf_new"}
    assert [r.name for r in hub.requests].count("oauth") == 1
    assert "hf_" not in "".join(said)
    for name in ("token", "stored_tokens"):
        assert (work.folder / "hf" / name).stat().st_mode & 0o77 == 0

    program = (
        "import json, huggingface_hub.utils._auth as auth;"
        "print(json.dumps([auth.get_token(), auth._read_stored_tokens_full()]))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], env=work.variables)
    token, logins = json.loads(output)
    assert int(logins["oauth-é.x"].pop("expires_at")) == pytest.approx(time.time() + 10**6, abs=300)
    assert token == "hf_new"
    assert logins == {
        "other": {"hf_token": "hf_other"},
        "oauth-é.x": {"hf_token": "hf_new", "refresh_token": "hf_2"},
    }


@pytest.mark.parametrize(
    ("seconds_left", "asks", "sent"),
    [(10**6, False, "Bearer hf_old"), (600, True, "Bearer hf_old"), (-5, True, None)],
)
def test_a_login_that_is_not_renewed_serves_while_it_lasts(work, hub, seconds_left, asks, sent):
    log_in(work, seconds_left)
    before = (work.folder / "hf/stored_tokens").read_bytes()
    assert ("cannot be renewed (HTTP 400); run `hf auth login`" in work.run(*JOB).stderr) == asks
    assert tokens_sent(hub) == {sent}
    assert (work.folder / "hf/stored_tokens").read_bytes() == before


def cached(work, hub, name):
    return work.folder / "hf/hub/models--acme--tiny/snapshots" / hub.commit / name


def test_a_companion_file_is_not_skipped_after_a_timeout(work, hub):
    work.run(*JOB)
    cached(work, hub, TEMPLATE).unlink()
    never = threading.Event()
    work.variables["HF_HUB_ETAG_TIMEOUT"] = "0.5"
    hub.faults["HEAD", "config.json"] = [never]
    assert "using the cached copy" in work.run(*JOB).stderr
    never.set()
    assert cached(work, hub, TEMPLATE).read_bytes() == hub.files[TEMPLATE]

    cached(work, hub, TEMPLATE).unlink()
    hub.stop()
    assert f"does not show whether it has a {TEMPLATE}" in work.run(*JOB, status=2).stderr


def test_a_mirror_that_is_down_is_remembered_to_lack_a_file(work, hub):
    hub.faults["HEAD", "added_tokens.json"] = [(404, {})]
    online = work.run(*JOB).stdout
    hub.stop()
    assert work.run(*JOB).stdout == online


def test_offline_a_companion_that_huggingface_hub_listed_must_be_there(work, hub):
    work.run(*JOB)
    cached(work, hub, TEMPLATE).unlink()
    tree = {name: {"size": len(body), "blob_id": "0" * 40} for name, body in hub.files.items()}
    name = f"hf/hub/models--acme--tiny/trees/{hub.commit}.json"
    work.write(name, json.dumps({"format_version": 1, "files": tree}))
    assert f"{TEMPLATE} is not in the cache" in work.refusal(*JOB, "--local_files_only")


def serve_data(hub, paths):
    """Each file has one row, whose text is its path."""
    hub.page, hub.files = f"datasets/{REPO}", {}
    for path in paths:
        body = json.dumps({"text": path}).encode()
        if path.endswith(".parquet"):
            buffer = io.BytesIO()
            pq.write_table(pa.table({"text": [path]}), buffer)
            body = buffer.getvalue()
        hub.files[path] = gzip.compress(body) if path.endswith(".gz") else body


def preview(work, model, *flags, status=0):
    job = ["--model_name_or_path", model, "--dataset_name", REPO, *flags]
    result = work.run("preview", "--json", *job, status=status)
    rows = [decode(json.loads(line)["input_ids"][:-1]) for line in result.stdout.splitlines()]
    return rows, result.stderr


def test_a_large_data_set_is_listed_to_its_last_page(work, hub, model):
    paths = [f"data/train-{i:05}-of-00008.jsonl" for i in range(8)]
    serve_data(hub, paths)
    hub.most_siblings = 2
    api = HfApi(hub.endpoint, token=False)
    assert api.list_repo_files(REPO, repo_type="dataset") == paths

    hub.faults["GET", "tree"] = [None, (403, {})]
    assert "HTTP 403" in preview(work, model, status=2)[1]
    hub.faults["GET", "tree"] = [None, (503, {})]
    assert preview(work, model)[0] == paths
    hub.requests.clear()
    assert preview(work, model)[0] == preview(work, model, "--local_files_only")[0] == paths
    assert [request.name for request in hub.requests] == ["listing"]


def test_a_mirror_without_trees_serves_a_small_data_set(work, hub, model):
    serve_data(hub, ["a.jsonl"])
    hub.faults["GET", "tree"] = [(404, {})]
    assert preview(work, model)[0] == ["a.jsonl"]


def test_every_shard_is_read_whatever_its_format_and_other_files_are_named(work, hub, model):
    shards = ["train-0.jsonl", "train-1.jsonl.gz", "train-2.parquet", "train-3.json.gz"]
    others = ["train-0.parquet", "train_stats.csv", "extra.jsonl"]
    serve_data(hub, shards + others)
    rows, said = preview(work, model)
    assert rows == shards
    assert all(name in said for name in others)
    hub.commit = "2" * 40
    serve_data(hub, [*shards, "train-4.jsonl.xz"])
    assert "train-4.jsonl.xz is in a format that is not read" in preview(work, model, status=2)[1]


def test_a_held_out_file_of_the_hub_is_not_trained_on(work, hub, model):
    serve_data(hub, ["training_data/train.jsonl", "training_data/test.jsonl"])
    assert preview(work, model)[0] == ["training_data/train.jsonl"]
    assert preview(work, model, "--dataset_split=test")[0] == ["training_data/test.jsonl"]

    hub.commit = "2" * 40
    serve_data(hub, ["a.jsonl", "b.jsonl"])
    splits = [{"split": "train", "path": "*.jsonl"}, {"split": "test", "path": "b.jsonl"}]
    hub.card = {"configs": [{"config_name": "default", "data_files": splits}]}
    assert preview(work, model, "--eval_strategy=epoch")[0] == ["a.jsonl"]
