"""What `plan --json` foretells is what the run then does."""

import json
import subprocess

from support.preparing import Workspace, chat
from support.training import Job, make_rows, write_rows

DECIDED = [
    "world_size",
    "strategy",
    "dp_replicate_size",
    "dp_shard_size",
    "tp_size",
    "ep_size",
    "cp_size",
    "offload_activations",
    "remake_activations",
    "precision",
    "global_batch_size",
    "micro_batch_tokens",
    "total_steps",
    "resumed_from_step",
    "trained_parameters",
]


def plan(job, ranks, **settings):
    command, _ = job.command(ranks, output_dir=job.folder / "run", **settings)
    command[command.index("train")] = "plan"
    result = subprocess.run(
        [*command, "--json"], env=job.environment, capture_output=True, text=True, check=True
    )
    return json.loads(result.stdout), result.stderr


def agreed(job, ranks, **settings):
    """Plans and runs one command, and returns what both decided."""
    foretold, _ = plan(job, ranks, **settings)
    done = job.run(ranks, output_dir=job.folder / "run", **settings).summary
    assert {name: foretold[name] for name in DECIDED} == {name: done[name] for name in DECIDED}
    assert foretold["memory_bytes"] == done["planned_memory_bytes"]
    return done["resumed_from_step"], done["global_batch_size"], done["total_steps"]


def test_a_fresh_run_and_its_resumptions_do_as_planned(tmp_path):
    job = Job(
        tmp_path,
        mixed_precision=None,
        global_batch_size=None,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        max_steps=None,
        save_steps=4,
    )
    # 23 rows make six updates an epoch.
    assert agreed(job, 2, num_train_epochs=1) == (0, 4, 6)

    job.settings["resume_from_checkpoint"] = "auto"
    (tmp_path / "run/checkpoint-6/manifest.xxh3").write_text("0" * 16)
    assert agreed(job, 3, num_train_epochs=1.5) == (4, 4, 9)

    # Only its fingerprint tells this data from the first.
    write_rows(tmp_path / "rows.jsonl", make_rows(23, seed=1))
    foretold, stderr = plan(job, 1, num_train_epochs=1)
    assert foretold["inputs_refused"]
    assert job.refusal(1, output_dir=tmp_path / "run", num_train_epochs=1) in stderr
    assert agreed(job, 1, num_train_epochs=1, ignore_data_skip=True) == (9, 4, 9 + 6)


def test_the_plan_counts_the_rows_of_added_tokens(tmp_path):
    work = Workspace(tmp_path)
    job = [*work.job([{"messages": chat("a", "b")}]), "--add_special_tokens", "<new>"]
    foretold = json.loads(work.run("plan", "--json", *job).stdout)
    work.run("train", *job)
    done = json.loads((tmp_path / "trainer_output/summary.json").read_text())
    assert foretold["parameters"] == done["parameters"]
