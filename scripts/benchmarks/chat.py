"""Conversations of uneven length beside TRL's SFTTrainer. Padding is not counted as tokens."""

from __future__ import annotations

import json
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers
from comparison import PRECISION, SETTINGS, STEPS, Targets, compare, in_rounds, show_median, speed
from peers import run_peer
from workload import RANKS, SMOLLM2_135M, Workload

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS_PER_RANK = 4
COMMON = {**SETTINGS, "per_device_train_batch_size": ROWS_PER_RANK, "learning_rate": 2e-5}
# Packing is left out: it would put other rows into each step, so the losses could not be compared.
# Padding-free batches give its speed.
BEST = {"activation_checkpointing": False, "padding_free": True, "max_length": None}


def single_token_words() -> list[str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    pieces = (tokenizer.decode([token]) for token in range(1000, 9000))
    return [piece for piece in pieces if piece[0] == " " and piece[1:].isalpha()]


def make_turns(workload: Workload) -> Callable[[str, int], dict[str, Any]]:
    """Gives the model a tokenizer. Returns what makes messages of a log-normal number of words."""
    transformers.AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(workload.model)
    words = single_token_words()
    generator = random.Random(0)

    def turn(role: str, median_words: int) -> dict[str, Any]:
        count = min(1 + int(median_words * generator.lognormvariate(0, 0.8)), 450)
        return {"role": role, "content": "".join(generator.choices(words, k=count)).strip()}

    return turn


def write_conversations(workload: Workload) -> None:
    turn = make_turns(workload)
    with workload.data.open("w") as rows:
        for _ in range(STEPS * RANKS * ROWS_PER_RANK):
            print(json.dumps({"messages": [turn("user", 20), turn("assistant", 70)]}), file=rows)


def main() -> int:
    print(f"Chat: SmolLM2-135M's shape, {RANKS} ranks of {ROWS_PER_RANK} rows, {PRECISION}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, [])
        write_conversations(workload)
        our_runs, usual, best = in_rounds(
            # TRL learns every token unless it is told otherwise.
            lambda: workload.run({**COMMON, "assistant_only_loss": False}),
            lambda: run_peer("trl", workload, COMMON),
            lambda: run_peer("trl", workload, {**COMMON, **BEST}, tuned=True),
        )
    tokens = [line["tokens"] for line in usual[0].metrics]
    ours = show_median("xlaunch", our_runs, tokens)
    if sum(tokens) != ours.summary["tokens"]:
        raise SystemExit(f"TRL saw {sum(tokens)} tokens and xlaunch {ours.summary['tokens']}")
    for name, runs, target in ("defaults", usual, 3.0), ("best settings", best, 2.0):
        run = compare(f"SFTTrainer, {name}", ours, runs, tokens)
        targets.at_least(target, f"against its {name}", speed(ours, tokens) / speed(run, tokens))
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
