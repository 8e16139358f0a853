# Llama-3.2-1B on eight ranks: two replicas, each in two shards, with each layer split in two.
recipe_version: 1

model_name_or_path: meta-llama/Llama-3.2-1B
data_path: configs/cases/data/four-rows.jsonl
output_dir: runs/mesh
max_length: 128

dp_replicate_size: 2
dp_shard_size: 2
tp_size: 2
strategy: zero3  # where dp_shard_size is above 1

mixed_precision: fp16
logging_steps: 1
