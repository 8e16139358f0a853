"""The Trainer on a mesh of replicas, shards and tensor parallelism, beside FSDP's no_shard."""

import sys

from accelerate import ParallelismConfig
from common import QUIET, sentences, train
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

output, *mesh = sys.argv[1:]
replicas, shards, splits = map(int, mesh[1:]) if mesh else (1, 1, 1)
layout, splitting = {}, {}
if mesh:
    sizes = ParallelismConfig(dp_replicate_size=replicas, dp_shard_size=shards, tp_size=splits)
    layout = {"parallelism_config": sizes, "fsdp": "no_shard", "fsdp_config": mesh[0]}
    splitting = {"tp_plan": "auto", "tp_size": splits} if splits > 1 else {}
rows = 6 // (replicas * shards)
arguments = TrainingArguments(
    output,
    per_device_train_batch_size=rows,
    learning_rate=2e-3,
    max_steps=6,
    save_steps=3,
    **layout,
    **QUIET,
)
tokenizer = AutoTokenizer.from_pretrained("chat", pad_token="<|end|>")
model = AutoModelForCausalLM.from_pretrained("chat", **splitting)
data = [tokenizer(text) for text in sentences(18)]
train(Trainer(model, arguments, DataCollatorForLanguageModeling(tokenizer, mlm=False), data))
