"""Who can read the cache, and what a killed job leaves in it."""

import fcntl
import os
import socket

import pytest
from support.preparing import Workspace
from support.product import require


@pytest.fixture
def work(tmp_path):
    usual = os.umask(0o022)
    yield Workspace(tmp_path)
    os.umask(usual)


def modes(folder):
    return {path.stat().st_mode & 0o77 for path in folder.rglob("*") if not path.is_symlink()}


def test_the_cache_is_private_and_an_open_one_is_closed(work):
    job = [*work.job([{"text": "secret"}]), "--add_special_tokens=<x>"]
    cache = work.folder / "cache"
    (work.folder / "model/model.safetensors").chmod(0o644)
    work.run("fetch", *job)
    assert {path.name for path in cache.iterdir()} == {"examples", "models"}
    assert modes(cache) == {0}

    for path in cache.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    work.run("preview", *job[:-1])
    assert modes(cache) == {0}
    assert (work.folder / "model/model.safetensors").stat().st_mode & 0o77 == 0o44


def test_users_who_share_a_cache_get_a_folder_each(work):
    require(os.geteuid() == 0, "needs root to make another user's folder")
    job = work.job([{"text": "secret"}])
    theirs = work.folder / "cache/examples"
    theirs.mkdir(parents=True)
    os.chown(theirs, 12345, 12345)
    assert "/cache/user-0/examples/" in work.run("fetch", *job).stdout
    assert list(theirs.iterdir()) == []
    assert modes(work.folder / "cache/user-0") == {0}


def test_the_drafts_of_killed_jobs_are_removed_and_those_in_use_are_kept(work):
    job = work.job([{"text": "a"}])
    host = socket.gethostname()
    killed = [f"examples/1.{host}.draft", f"models/2.{host}.draft/a", "examples/3.gone.draft"]
    killed.append(f"quickstart/.4.jsonl.{host}.draft.0a1b2c3d.tmp")
    in_use = [f"examples/5.{host}.draft", "examples/6.busy.draft"]
    for name in killed + in_use:
        work.write(f"cache/{name}", "half")
    cache = work.folder / "cache"
    os.utime(cache / "examples/3.gone.draft", (0, 0))
    with open(cache / "examples/5.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        work.run("preview", *job)
    assert sorted(str(path.relative_to(cache)) for path in cache.glob("*/*.draft*")) == in_use
