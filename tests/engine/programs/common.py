"""What the users' scripts share. None of them knows of xlaunch."""

import json
import os
import random
import signal
import time
from pathlib import Path

import torch
import transformers

transformers.logging.disable_progress_bar()
RANK = int(os.environ.get("RANK", 0))
RANKS = int(os.environ.get("WORLD_SIZE", 1))
# An update has the same rows on any number of ranks.
ROWS = 6 // RANKS
QUIET = {"report_to": "none", "disable_tqdm": True, "logging_steps": 1, "use_cpu": True}


def sentences(count, seed=0):
    draw = random.Random(seed)
    words = ["red", "fox", "runs", "home", "and", "sleeps", "there", "again"]
    return [" ".join(draw.choices(words, k=draw.randint(2, 7))) for _ in range(count)]


def die_once(folder, step):
    """The last rank is killed at the step DIE_AT, the first time that this folder's job gets there.

    It waits there for the file DIE_AFTER, if one is named.
    """
    mark = Path(folder, "died")
    if RANK == RANKS - 1 and os.environ.get("DIE_AT") == str(step) and not mark.exists():
        while (wait := os.environ.get("DIE_AFTER")) and not Path(wait).exists():
            time.sleep(0.05)
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


class Mortal(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        die_once(args.output_dir, state.global_step)


def unfinished(jobs):
    """Yields the jobs that no earlier launch in this folder has brought to their end."""
    log = Path("finished.txt")
    finished = log.read_text().splitlines() if log.exists() else []
    for job in jobs:
        if job not in finished:
            yield job
            if RANK == 0:
                with log.open("a") as file:
                    print(job, file=file)


def record(folder, step, **figures):
    if RANK == 0:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with Path(folder, "figures.jsonl").open("a") as file:
            print(
                json.dumps(
                    {"step": step}
                    | {k: torch.as_tensor(v, dtype=torch.double).item() for k, v in figures.items()}
                ),
                file=file,
            )


def train(trainer, names=("loss", "grad_norm", "learning_rate", "eval_loss")):
    """Resumes if there is a checkpoint, and saves the result in the folder `final`."""
    folder = trainer.args.output_dir
    os.makedirs(folder, exist_ok=True)
    trainer.add_callback(Mortal)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=transformers.trainer_utils.get_last_checkpoint(folder))
    for entry in trainer.state.log_history:
        record(folder, entry["step"], **{name: entry[name] for name in names if name in entry})
    trainer.save_model(f"{folder}/final")
