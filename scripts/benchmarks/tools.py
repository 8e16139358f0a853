"""Published tool-calling chats, as they are, beside TRL on the same tokens."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from chat import BEST, make_turns
from comparison import PRECISION, SETTINGS, compare, in_rounds, show_median, speed
from peers import run_peer
from workload import RANKS, SMOLLM2_135M, XLAUNCH, Workload

CORPUS = Path(__file__).resolve().parents[3] / "shared/corpus/newer"
FILES = ["glaive_toolcall_en_demo.json", "reason_tool_use_demo_50.jsonl"]
# It writes tools, calls and reasoning, in SmolLM2's own special tokens.
TEMPLATE = CORPUS / "templates/huggingface-trl--qwen3_5_think.jinja"
ROWS_PER_RANK = 2
COMMON = SETTINGS | {
    "per_device_train_batch_size": ROWS_PER_RANK,
    "dataloader_drop_last": True,
    "learning_rate": 2e-5,
}


def main() -> int:
    print(f"Tool calls: SmolLM2-135M's shape, {RANKS} ranks of {ROWS_PER_RANK} rows, {PRECISION}")
    if not CORPUS.is_dir():
        print(f"  skipped: it needs LLaMA-Factory's demonstration chats in {CORPUS}")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(Path(folder), SMOLLM2_135M | {"max_position_embeddings": 8192}, [])
        make_turns(workload)
        chats = Path(folder, "chats")
        chats.mkdir()
        for name in FILES:
            (chats / name).symlink_to(CORPUS / f"data/hiyouga-LLaMA-Factory--{name}")
        data = {"data_path": chats, "chat_template": TEMPLATE, "max_length": 4096}
        # TRL reads neither file's form, so it gets the examples that xlaunch makes of them.
        flags = [f"--{name}={value}" for name, value in data.items()]
        preview = [str(XLAUNCH), "preview", "--json", f"--model_name_or_path={workload.model}"]
        workload.data.write_bytes(subprocess.check_output([*preview, *flags]))
        our_runs, their_runs = in_rounds(
            lambda: workload.run(COMMON | data),
            lambda: run_peer("trl", workload, COMMON | BEST, tuned=True),
        )
    tokens = [line["tokens"] for line in their_runs[0].metrics]
    ours = show_median("xlaunch", our_runs, tokens)
    theirs = compare("SFTTrainer, best settings", ours, their_runs, tokens)
    ratio = speed(ours, tokens) / speed(theirs, tokens)
    print(f"  => {ratio:.2f} times TRL, with {ours.summary['prefix_saving']:.0%} of tokens shared")
    return 0


if __name__ == "__main__":
    sys.exit(main())
