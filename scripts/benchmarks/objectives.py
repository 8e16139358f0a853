"""An update of DPO, and one of GRPO with its sampling, beside TRL. Padding is not counted."""

from __future__ import annotations

import json
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chat import make_turns
from comparison import PRECISION, SETTINGS, STEPS, Targets, in_rounds, show_median, speed
from peers import run_peer
from workload import RANKS, SMOLLM2_135M, Run, Workload

PAIRS_PER_RANK = 2
COMPLETIONS_PER_RANK, GROUP, COMPLETION_LENGTH = 8, 8, 64
# It differs within every group, so that no completion can be left out of an update.
REWARD = "def reward(completion_ids, **_):\n    return [sum(ids) % 997 for ids in completion_ids]\n"

MakeRow = Callable[[], dict[str, Any]]


def write_rows(workload: Workload, count: int, make: MakeRow) -> None:
    workload.data.write_text("".join(json.dumps(make()) + "\n" for _ in range(count)))


def race(
    workload: Workload,
    common: dict[str, Any],
    best: dict[str, Any],
    tolerances: dict[str, float],
    with_defaults: bool,
) -> float:
    """Our speed over that of TRL's best settings. Every step must agree within the tolerances."""
    peers = {"best settings": lambda: run_peer("trl", workload, common | best, tuned=True)}
    if with_defaults:
        peers["defaults"] = lambda: run_peer("trl", workload, common)
    our_runs, *their_runs = in_rounds(lambda: workload.run(common), *peers.values())
    totals = [0, *(int(line["num_tokens"]) for line in our_runs[0].metrics)]
    tokens = [after - before for before, after in zip(totals, totals[1:])]
    ours = show_median("xlaunch", our_runs, tokens)
    steps = [line | {"tokens": count} for line, count in zip(ours.metrics, tokens)]

    def require_same_work(run: Run) -> None:
        for name, tolerance in tolerances.items():
            first, second = ([line[name] for line in lines] for lines in (steps, run.metrics))
            pairs = zip(first, second, strict=True)
            if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
                raise SystemExit(f"{name} differs from the peer's: {first} against {second}")

    speeds = []
    for name, runs in zip(peers, their_runs):
        for run in runs:
            require_same_work(run)
        speeds.append(speed(show_median(f"TRL, {name}", runs, tokens), tokens))
    return speed(ours, tokens) / max(speeds)


def race_dpo(workload: Workload, make_pair: MakeRow, with_defaults: bool = True) -> float:
    print(f"DPO: {RANKS} ranks of {PAIRS_PER_RANK} pairs")
    write_rows(workload, STEPS * RANKS * PAIRS_PER_RANK, make_pair)
    dpo = SETTINGS | {"objective": "dpo", "per_device_train_batch_size": PAIRS_PER_RANK}
    best = {"activation_checkpointing": False, "precompute_ref_log_probs": True}
    # The loss is a small difference of sums over whole answers, which magnifies their rounding.
    return race(workload, dpo, best, {"tokens": 0, "loss": 2e-2, "grad_norm": 2e-2}, with_defaults)


def race_grpo(workload: Workload, make_prompt: MakeRow, with_defaults: bool = True) -> float:
    print(f"GRPO: {RANKS} ranks of {COMPLETIONS_PER_RANK} x {COMPLETION_LENGTH} sampled tokens")
    write_rows(workload, STEPS * RANKS * COMPLETIONS_PER_RANK // GROUP, make_prompt)
    (workload.folder / "reward.py").write_text(REWARD)
    grpo = SETTINGS | {
        "objective": "grpo",
        "reward_funcs": f"{workload.folder}/reward.py:reward",
        "per_device_train_batch_size": COMPLETIONS_PER_RANK,
        "num_generations": GROUP,
        "max_completion_length": COMPLETION_LENGTH,
        "shuffle_dataset": False,
    }
    # The samples differ, and now and then one ends early.
    best = {"activation_checkpointing": False}
    return race(workload, grpo, best, {"tokens": 0.05}, with_defaults)


def main() -> int:
    print(f"Objectives: SmolLM2-135M's shape, {PRECISION}")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, [])
        turn = make_turns(workload)
        ratio = race_dpo(
            workload,
            lambda: {
                "prompt": [turn("user", 20)],
                "chosen": [turn("assistant", 70)],
                "rejected": [turn("assistant", 70)],
            },
        )
        targets.at_least(2.5, "against TRL's best settings", ratio)
        ratio = race_grpo(workload, lambda: {"prompt": [turn("user", 20)]})
        targets.at_least(3.0, "against TRL's best settings", ratio)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
