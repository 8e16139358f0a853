# All weights of BLOOMZ-1b1, fully sharded over four GPUs, from Chinese instructions.
recipe_version: 1

model_name_or_path: bigscience/bloomz-1b1
data_path: configs/cases/data/instructions-zh.json
output_dir: runs/instructions

# A row without an input gets the shorter prompt. Only the answer and its end token are learnt.
column_templates:
  prompt: "指令：{{ instruction }}\n{% if input %}输入：{{ input }}\n{% endif %}回答：\n"
  completion: "{{ output }}"
max_length: 512

strategy: zero3
mixed_precision: fp16
per_device_train_batch_size: 1
per_device_eval_batch_size: 1
gradient_accumulation_steps: 32
num_train_epochs: 1
learning_rate: 2.0e-5
lr_scheduler_type: cosine
warmup_ratio: 0.03

logging_steps: 1
report_to: tensorboard
save_steps: 2000
save_total_limit: 1
