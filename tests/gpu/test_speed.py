"""The benchmark: tokens/s on one GPU in bf16, the plan against the peak, and the peers' speed.

All of xlaunch's own figures come before the peers', which take longer.
"""

import dataclasses
import functools
import json
import os
import random
import re
import sys

import pytest
from comparison import require_same_work, speed
from support.large_models import write_adapter, write_model
from support.on_gpus import CARD, require_bf16, run_on_gpus, run_together
from support.product import ROOT
from support.training import Job, Run, write_rows
from workload import Run as Record

GIB = 2**30
# Two warm up, and the last is traced, so it is not timed either.
STEPS = 8
LORA_RANK = 16
SIZES = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "tie_word_embeddings"),
)
MODELS = {
    "Qwen2.5-0.5B": ("qwen2", 151936, 896, 4864, 24, 14, 2, 64, True),
    "Qwen2.5-1.5B": ("qwen2", 151936, 1536, 8960, 28, 12, 2, 128, True),
    "Qwen3-0.6B": ("qwen3", 151936, 1024, 3072, 28, 16, 8, 128, True),
    "Qwen2.5-7B": ("qwen2", 152064, 3584, 18944, 28, 28, 4, 128, False),
}
ON_THE_CPU = dict(zip(SIZES, (1000, 64, 160, 2, 4, 2, 16)))


@dataclasses.dataclass(frozen=True)
class Case:
    model: str
    method: str
    # The rows of an update, and the tokens of a row.
    rows: int
    length: int
    # The rows that xlaunch and the peer hold at once in 80 GB.
    held: tuple[int, int]
    # The smallest card on which the peer holds one row.
    least_gib: int
    # Tokens/s on an H100, just above the best that are published.
    target: int
    # Over the peer, on any card.
    lead: float = 1.5

    def __str__(self):
        return f"{self.model}-{self.method}"


CASES = [
    Case("Qwen2.5-0.5B", "full", 32, 1024, held=(32, 8), least_gib=15, target=150_000, lead=2),
    Case("Qwen3-0.6B", "LoRA", 2, 2048, held=(2, 2), least_gib=20, target=55_000),
    Case("Qwen2.5-1.5B", "full", 32, 1024, held=(16, 4), least_gib=44, target=60_000),
    Case("Qwen2.5-7B", "LoRA", 2, 4096, held=(2, 1), least_gib=77, target=15_000),
]


class Work:
    """A case's model, rows and settings, which xlaunch and its peer share."""

    def __init__(self, case, folder):
        require_bf16("bf16")
        if CARD.memory_bytes < case.least_gib * GIB:
            pytest.skip(f"needs a card with {case.least_gib} GiB")
        self.case, self.ours = case, None
        family, *sizes = MODELS[case.model]
        config = {"model_type": family, **dict(zip(SIZES, sizes))}
        config |= {} if CARD.is_gpu else ON_THE_CPU
        self.model = write_model(folder / "model", config)
        self.length = case.length if CARD.is_gpu else case.length // 64
        generator, ids = random.Random(0), range(config["vocab_size"])
        self.rows = [
            {"input_ids": generator.choices(ids, k=self.length)} for _ in range(STEPS * case.rows)
        ]
        self.common = {"bf16": True, "learning_rate": 5e-5, "max_steps": STEPS}
        if case.method == "LoRA":
            adapter = write_adapter(folder / "adapter", self.model, LORA_RANK)
            self.common["adapter_name_or_path"] = str(adapter)

    def settings(self, rows_in_80_gb):
        # Beside the model's state, a smaller card has room for less than its share of the rows.
        share = 1 if CARD.memory_bytes > 77 * GIB else CARD.memory_bytes / (160 * GIB)
        rows = 2 ** (max(int(rows_in_80_gb * share), 1).bit_length() - 1)
        return self.common | {
            "per_device_train_batch_size": rows,
            "gradient_accumulation_steps": self.case.rows // rows,
            "save_strategy": "no",
        }

    def run_xlaunch(self, folder):
        job = Job(folder, self.rows, self.model, mixed_precision=None, global_batch_size=None)
        job.settings |= self.settings(self.case.held[0])
        trace = {"profile": True, "profile_from": STEPS, "profile_steps": 1}
        run = run_on_gpus(job, shuffle=False, max_length=self.length, **trace)
        assert (run.folder / "trace.json").exists()
        self.ours = Record(run.metrics[:-1], run.summary["peak_memory_bytes"], run.summary)
        return self.ours

    def run_peer(self, folder):
        run = Run(folder / "peer")
        data = write_rows(folder / "rows.jsonl", self.rows)
        words = [sys.executable, ROOT / "scripts/benchmarks/peer_trainer.py", self.model, data]
        words += [run.folder, json.dumps(self.settings(self.case.held[1]))]
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": first_gpu}
        run_together([(words, environment)], [folder / "peer.log"])
        return Record(run.metrics[:-1], run.metrics[-1]["peak_memory_bytes"])


@pytest.fixture(scope="module")
def work_of(tmp_path_factory):
    return functools.cache(lambda case: Work(case, tmp_path_factory.mktemp("work")))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_speed(folder, work_of, case, record_property, expect_of_a_gpu):
    ours = work_of(case).run_xlaunch(folder)
    rate, peak, planned = speed(ours), ours.peak_bytes, ours.summary["planned_memory_bytes"]
    memory = f"peak {peak / GIB:.1f} GiB, planned {planned / GIB:.1f}"
    record_property("figures", f"{rate:,.0f} tokens/s; {memory}")
    assert ours.summary["tokens"] >= STEPS * case.rows * (work_of(case).length - 1)
    expect_of_a_gpu("a plan within 10% of the peak", abs(planned / peak - 1) <= 0.1, memory)
    is_met = rate >= case.target or not re.search(r"H100.*HBM3|H200", CARD.name)
    expect_of_a_gpu(f"{case.target:,} tokens/s of an H100", is_met, f"{rate:,.0f}")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_beside_the_trainer(folder, work_of, case, record_property, expect_of_a_gpu):
    work = work_of(case)
    ours, theirs = work.ours or work.run_xlaunch(folder), work.run_peer(folder)
    lead = speed(ours) / speed(theirs)
    peer = f"{speed(theirs):,.0f} tokens/s in {theirs.peak_bytes / GIB:.1f} GiB"
    record_property("figures", f"{speed(ours):,.0f} against its {peer}: {lead:.2f} times")
    require_same_work(ours, theirs)
    expect_of_a_gpu(f"{case.lead} times its speed", lead >= case.lead, f"{lead:.2f}")
