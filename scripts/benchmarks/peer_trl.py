"""One rank of TRL's SFTTrainer: peer_trl.py MODEL DATA OUTPUT SETTINGS."""

from __future__ import annotations

import json
import sys

import datasets
import trl
from peer_record import Recorder, read_rows, trainer_arguments


def main(model: str, data: str, output: str, settings: str) -> None:
    trl.SFTTrainer(
        model=model,
        args=trl.SFTConfig(**trainer_arguments(output), **json.loads(settings)),
        train_dataset=datasets.Dataset.from_list(read_rows(data)),
        callbacks=[Recorder(output)],
    ).train()


if __name__ == "__main__":
    main(*sys.argv[1:])
