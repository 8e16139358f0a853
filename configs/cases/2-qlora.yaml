# QLoRA of a 7B model on one to four V100s, from a column of plain text.
recipe_version: 1

model_name_or_path: mistralai/Mistral-7B-v0.1
data_path: configs/cases/data/notes.jsonl
output_dir: runs/qlora

dataset_text_field: text
max_length: 1024
eval_fraction: 0.2

load_in_4bit: true
bnb_4bit_quant_type: nf4
bnb_4bit_compute_dtype: float16
bnb_4bit_use_double_quant: true
lora_r: 8
lora_alpha: 16
lora_dropout: 0.05

mixed_precision: fp16  # a V100 has no bf16
gradient_checkpointing: true
per_device_train_batch_size: 1
# Not 64 for each GPU: this way more GPUs share the same work, and the run ends sooner.
global_batch_size: 64
max_steps: 250
learning_rate: 2.0e-4
lr_scheduler_type: cosine
logging_steps: 1
save_strategy: epoch
