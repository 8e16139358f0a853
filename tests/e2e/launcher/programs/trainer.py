"""An ordinary script around transformers' Trainer."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.arange(128).reshape(16, 8) % 32]
arguments = TrainingArguments(
    "out", use_cpu=True, per_device_train_batch_size=2, num_train_epochs=1, save_strategy="no"
)
trainer = Trainer(LlamaForCausalLM(config), arguments, train_dataset=rows)
print(f"took {trainer.train().global_step} steps on {arguments.world_size} ranks")
torch.distributed.destroy_process_group()
