"""QLoRA through TRL's SFTTrainer."""

import sys

import torch
from common import QUIET, ROWS, sentences, train
from datasets import Dataset
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, set_seed
from trl import SFTConfig, SFTTrainer

set_seed(0)
quantised = BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type="nf4",
    bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype=torch.float32,
)
model = AutoModelForCausalLM.from_pretrained(
    "wide", quantization_config=quantised, device_map={"": "cpu"}
)
model = get_peft_model(
    prepare_model_for_kbit_training(model), LoraConfig(r=8, lora_alpha=16, task_type="CAUSAL_LM")
)
arguments = SFTConfig(
    sys.argv[1],
    per_device_train_batch_size=1,
    gradient_accumulation_steps=ROWS,
    optim="paged_adamw_32bit",
    learning_rate=2e-3,
    lr_scheduler_type="cosine",
    max_steps=6,
    num_train_epochs=3,
    save_strategy="epoch",
    max_length=32,
    bf16=False,
    **QUIET,
)
rows = Dataset.from_dict({"text": sentences(18)})
train(
    SFTTrainer(
        model, arguments, train_dataset=rows, processing_class=AutoTokenizer.from_pretrained("chat")
    )
)
