# LoRA on an 8-bit Falcon-7B, sharded over three nodes and offloaded, from a Hub data set.
recipe_version: 1

model_name_or_path: tiiuae/falcon-7b
dataset_name: yahma/alpaca-cleaned
output_dir: runs/falcon

# One text, so every token is learnt.
column_templates:
  text: "Task: {{ instruction }}\n{% if input %}Given: {{ input }}\n{% endif %}Answer: {{ output }}"

load_in_8bit: true
lora_r: 8
lora_alpha: 16
lora_dropout: 0.05
lora_target_modules: [query_key_value, dense, dense_h_to_4h, dense_4h_to_h]

strategy: zero3
offload_optimizer: cpu
offload_param: cpu
gradient_checkpointing: true
mixed_precision: "no"  # fp32, as reported; bf16 suits an A100 better

per_device_train_batch_size: 1
gradient_accumulation_steps: 3
max_steps: 40
learning_rate: 2.0e-4
lr_scheduler_type: WarmupLR
lr_scheduler_kwargs: {warmup_type: linear}
max_grad_norm: 0  # no clipping
logging_steps: 1
