# A recipe in axolotl's form, which xlaunch reads as it is: a LoRA adapter on the quick start's chats.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
datasets:
  - path: configs/quickstart/train.jsonl
    type: chat_template
test_datasets:
  - path: configs/quickstart/held_out.jsonl
    type: chat_template
output_dir: runs/lora

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

sequence_len: 1024
micro_batch_size: 4
num_epochs: 3
learning_rate: 0.001
evals_per_epoch: 1
flash_attention: true
