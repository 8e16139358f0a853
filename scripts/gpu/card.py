"""What the check runs on. The check asks once, and hands the answer to its tests."""

from __future__ import annotations

import dataclasses
import json
import os

VARIABLE = "XLAUNCH_CHECK_CARD"


@dataclasses.dataclass(frozen=True)
class Card:
    """The first GPU, and how many there are."""

    # As in summary.json.
    name: str
    count: int
    # The compute capability without its point.
    architecture: int
    memory_bytes: int

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    def as_environment(self) -> dict[str, str]:
        described = {VARIABLE: json.dumps(dataclasses.asdict(self))}
        return described if self.is_gpu else described | {"CUDA_VISIBLE_DEVICES": ""}


# The CPU plays one H100, so that the tests take the branches that they would take there.
STAND_IN = Card("cpu", count=1, architecture=90, memory_bytes=80 * 2**30)


def find_card() -> Card | None:
    """Makes no CUDA context, whose memory the benchmark would count as xlaunch's."""
    import torch

    if not torch.cuda.is_available():
        return None
    first = torch.cuda.get_device_properties(0)
    architecture = 10 * first.major + first.minor
    return Card(first.name, torch.cuda.device_count(), architecture, first.total_memory)


def card_of_check() -> Card:
    if VARIABLE not in os.environ:
        raise RuntimeError("these tests run under scripts/gpu-check, or build-pack/check")
    return Card(**json.loads(os.environ[VARIABLE]))
