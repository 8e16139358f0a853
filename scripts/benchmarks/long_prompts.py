"""DPO and GRPO on prompts three times as long as their answers, beside TRL's best settings."""

from __future__ import annotations

import random
import sys
import tempfile
from pathlib import Path

from chat import make_turns, single_token_words
from comparison import PRECISION, Targets
from objectives import COMPLETION_LENGTH, race_dpo, race_grpo
from workload import RANKS, SMOLLM2_135M, Workload

PROMPT_LENGTH = 3 * COMPLETION_LENGTH


def main() -> int:
    print(
        f"Long prompts: SmolLM2-135M's shape, {RANKS} ranks, prompts of {PROMPT_LENGTH} tokens and "
        f"answers of {COMPLETION_LENGTH}, {PRECISION}"
    )
    targets = Targets()
    generator = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M, [])
        make_turns(workload)
        words = single_token_words()

        def text(tokens: int) -> str:
            return "".join(generator.choices(words, k=tokens))

        ratio = race_dpo(
            workload,
            lambda: {
                "prompt": text(PROMPT_LENGTH),
                # Each gets an end-of-text token.
                "chosen": text(COMPLETION_LENGTH - 1),
                "rejected": text(COMPLETION_LENGTH - 1),
            },
            with_defaults=False,
        )
        targets.at_least(4.0, "against TRL's best settings", ratio)
        ratio = race_grpo(workload, lambda: {"prompt": text(PROMPT_LENGTH)}, with_defaults=False)
        targets.at_least(4.0, "against TRL's best settings", ratio)
    return targets.status


if __name__ == "__main__":
    sys.exit(main())
