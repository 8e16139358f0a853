"""The model card, and uploads to a server that huggingface_hub's own client accepts too."""

import os
import subprocess
import sys

import pytest
from huggingface_hub import ModelCard
from support.product import XLAUNCH
from support.training import Job, export, make_rows, write_rows
from support.upload_hub import READER, WRITER, UploadHub

RESULT = {"README.md", "config.json", "generation_config.json", "model.safetensors"}


@pytest.fixture
def hub():
    server = UploadHub()
    yield server
    server.stop()


@pytest.fixture
def job(tmp_path, hub):
    job = Job(tmp_path, save_steps=3)
    job.environment |= {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": WRITER, "HF_HUB_OFFLINE": "0"}
    job.environment |= {"HF_HOME": str(tmp_path / "hf"), "no_proxy": "127.0.0.1"}
    return job


def contents(folder, names=RESULT):
    return {".gitattributes": b""} | {name: (folder / name).read_bytes() for name in names}


def push(job, *words, status=0):
    result = subprocess.run(
        [XLAUNCH, "push", *words], env=job.environment, capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr
    return result


def test_the_real_client_uploads_to_this_server(job, hub):
    script = """
import sys, huggingface_hub as hub
assert hub.whoami()["name"] == "me"
hub.create_repo("me/theirs", private=True)
hub.auth_check("me/theirs", write=True)
hub.create_branch("me/theirs", branch="v1")
added = [hub.CommitOperationAdd(name, f"{sys.argv[1]}/{name}") for name in sys.argv[2:]]
hub.create_commit("me/theirs", added, commit_message="Add", revision="v1")
assert hub.model_info("me/theirs", revision="v1").private
"""
    run = job.run()
    environment = job.environment | {"HF_HUB_DISABLE_XET": "1"}
    subprocess.run([sys.executable, "-c", script, run.folder, *RESULT], env=environment, check=True)
    assert hub.branches["me/theirs", "v1"] == contents(run.folder)


def test_the_result_alone_is_uploaded_privately(job, hub):
    run = job.run(2, push_to_hub=True)
    assert run.checkpoints and hub.private == {"me/run1": True}
    assert hub.branches["me/run1", "main"] == contents(run.folder)
    assert f"uploaded the result to {hub.endpoint}/me/run1" in run.stderr
    assert not [path for path in run.folder.rglob("*.*") if WRITER.encode() in path.read_bytes()]


def test_an_adapter_replaces_a_whole_model_on_its_branch(job, hub):
    settings = {"push_to_hub": True, "hub_model_id": "org/name", "hub_revision": "v/1"}
    job.run(**settings)
    hub.branches["org/name", "v/1"]["LICENSE"] = b"mine"
    job.run(use_peft=True, **settings)
    names = set(hub.branches["org/name", "v/1"])
    assert {"LICENSE", "adapter_model.safetensors"} <= names
    assert not {"model.safetensors", "config.json"} & names
    assert set(hub.branches["org/name", "main"]) == {".gitattributes"}


def test_the_permission_is_checked_before_training(job, hub):
    for token, message in ("", "needs a token"), ("hf_wrong", "HTTP 401"), (READER, "No rights"):
        job.environment["HF_TOKEN"] = token
        refusal = job.refusal(push_to_hub=True)
        assert message in refusal and "hf_" not in refusal
    assert not list(job.folder.glob("run*"))


def test_a_public_repository_is_written_only_on_request(job, hub):
    job.run(push_to_hub=True, hub_model_id="open", hub_private_repo=False)
    assert hub.private == {"me/open": False}
    assert "is public" in job.refusal(push_to_hub=True, hub_model_id="open")


def test_a_broken_upload_goes_on(job, hub):
    hub.faults = {"/storage/": [None, 503], "/api/models/me/run1/commit": [400]}
    run = job.run(push_to_hub=True, status=1)
    assert f"`xlaunch push {run.folder}`" in run.stderr
    sent = list(hub.uploads)
    assert len(sent) > 2 and len(set(map(tuple, sent))) == len(sent)
    assert push(job, run.folder).stdout == f"{hub.endpoint}/me/run1\n"
    assert hub.uploads == sent and hub.branches["me/run1", "main"] == contents(run.folder)


def test_the_card_has_the_base_data_settings_and_figures_and_no_local_folder(job):
    held_out = write_rows(job.folder / "held|`out.jsonl", make_rows(3, seed=5))
    run = job.run(eval_data_path=held_out)
    text = (run.folder / "README.md").read_text()
    assert ModelCard(text).data.library_name == "transformers"
    assert "A fine-tune of `model`, trained on `rows.jsonl`" in text
    assert f"| Held-out loss | {run.summary['eval_loss']:.4f} |" in text
    assert "| learning_rate | `0.01` |" in text and "`held\\|'out.jsonl`" in text
    assert str(job.folder.parent) not in text

    export(run.folder / "checkpoint-3", job.folder / "early")
    assert "| Updates | 3 |" in (job.folder / "early/README.md").read_text()


def test_a_readme_of_the_users_own_stays(job):
    folder = job.folder / "mine"
    os.mkdir(folder)
    (folder / "README.md").write_text("Mine.")
    assert "is your own" in job.run(output_dir=folder).stderr
    job.run(output_dir=folder, overwrite_output_dir=True)
    assert (folder / "README.md").read_text() == "Mine."


def test_a_relative_path_is_never_taken_for_a_hub_id(job, monkeypatch):
    (job.folder / "client").mkdir()
    (job.folder / "client/base").symlink_to(job.model)
    write_rows(job.folder / "client/rows.jsonl", make_rows(8))
    monkeypatch.chdir(job.folder)
    sources = '[{"path": "client/*.jsonl", "weight": 0.5}]'
    run = job.run(model_name_or_path="client/base", data_path=None, datasets=sources)
    monkeypatch.chdir(run.folder)
    export(run.folder / "checkpoint-3", job.folder / "early")
    for folder in run.folder, job.folder / "early":
        card = (folder / "README.md").read_text()
        assert "client" not in card and '"weight":0.5' in card


def test_an_upload_names_no_local_folder(job, hub):
    job.run(use_peft=True, push_to_hub=True)
    files = hub.branches["me/run1", "main"]
    assert not [name for name, content in files.items() if bytes(job.folder) in content]


def test_another_repository_is_private_whatever_the_runs_own_was(job, hub):
    run = job.run(push_to_hub=True, hub_private_repo=False, hub_revision="v1")
    assert "the repository is public" in run.stderr
    assert push(job, run.folder, "--hub_model_id", "other").stdout.endswith("/me/other\n")
    assert hub.private == {"me/run1": False, "me/other": True}


def test_a_refused_job_makes_no_repository(job, hub):
    job.refusal(push_to_hub=True, data_path="missing.jsonl")
    assert hub.private == {}
