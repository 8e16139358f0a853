"""LoRA on an 8-bit Falcon through the Trainer, with a DeepSpeed file that is mostly "auto".

Without a file it makes that file's optimizer and schedule itself, the latter with DeepSpeed's code.
"""

import sys

import torch
from common import QUIET, ROWS, sentences, train
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import (
    AutoModelForCausalLM,
    BitsAndBytesConfig,
    Trainer,
    TrainingArguments,
    set_seed,
)

output, *file = sys.argv[1:]
set_seed(0)
arguments = TrainingArguments(
    output,
    deepspeed=file[0] if file else None,
    per_device_train_batch_size=1,
    gradient_accumulation_steps=ROWS,
    learning_rate=2e-3,
    weight_decay=0.1,
    warmup_steps=3,
    max_steps=6,
    save_steps=3,
    gradient_checkpointing=True,
    **QUIET | ({} if file else {"max_grad_norm": 0}),
)
quantised = BitsAndBytesConfig(load_in_8bit=True)
model = AutoModelForCausalLM.from_pretrained(
    "falcon-7b", quantization_config=quantised, device_map={"": "cpu"}
)
targets = ["query_key_value", "dense", "dense_h_to_4h", "dense_4h_to_h"]
adapter = LoraConfig(r=8, lora_alpha=16, target_modules=targets, task_type="CAUSAL_LM")
model = get_peft_model(prepare_model_for_kbit_training(model), adapter)

optimizers = None, None
if not file:
    from deepspeed.runtime.lr_schedules import WarmupLR

    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], weight_decay=0.1
    )
    optimizers = optimizer, WarmupLR(optimizer, 0, 2e-3, 3, warmup_type="linear")
texts = [list(text.ljust(20)[:20].encode()) for text in sentences(36)]
rows = [{"input_ids": ids, "labels": ids} for ids in texts]
train(
    Trainer(model, arguments, train_dataset=rows, optimizers=optimizers),
    names=("loss", "grad_norm"),
)
