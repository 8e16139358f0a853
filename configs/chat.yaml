# A full fine-tune on conversations. Run it from the repository's root:
#   xlaunch --num_processes 2 train configs/chat.yaml
recipe_version: 1

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
data_path: configs/quickstart/train.jsonl
eval_data_path: configs/quickstart/held_out.jsonl
output_dir: runs/chat

global_batch_size: 8
num_train_epochs: 3
learning_rate: 3.0e-4
lr_scheduler_type: cosine
warmup_ratio: 0.1

logging_steps: 1
eval_strategy: epoch
save_strategy: epoch
save_total_limit: 2
resume_from_checkpoint: auto
