# All weights of Llama-2-7b-chat on sixteen 24 GB cards, with special tokens of one's own.
recipe_version: 1

model_name_or_path: meta-llama/Llama-2-7b-chat-hf
data_path: configs/cases/data/marked.jsonl
eval_data_path: configs/cases/data/marked-held-out.jsonl
output_dir: runs/new-tokens

dataset_text_field: input
special_tokens_path: configs/cases/data/marks.json  # the embeddings grow for these
max_length: 512

strategy: zero3
offload_optimizer: cpu
gradient_checkpointing: true
mixed_precision: bf16

per_device_train_batch_size: 16
learning_rate: 5.0e-6
lr_scheduler_type: WarmupLR
warmup_steps: 100
adam_beta1: 0.99
weight_decay: 1.0e-6
weight_decay_all: true  # norms too, as DeepSpeed's AdamW does
eval_strategy: epoch
logging_steps: 1
