# All weights of a 1.1B chat model on two 24 GB cards, from a table with many columns.
recipe_version: 1

model_name_or_path: TinyLlama/TinyLlama-1.1B-Chat-v1.0
data_path: configs/cases/data/consults.json
output_dir: runs/consults

# Each record becomes a conversation, which the model's chat template then renders.
column_templates:
  system: >-
    Consult {{ CONSULTID }}. Age {{ AGE_AT_CONSULT }}, gender {{ GENDER }},
    diagnosis {{ DIAGNOSIS_CODE }}.
  user: "{{ PCP_MESSAGE }}"
  assistant: "{{ SR_MESSAGE }}"
completion_only_loss: false  # learn every token, not only the answer
max_length: 128
eval_fraction: 0.2
eval_strategy: epoch

mixed_precision: bf16
per_device_train_batch_size: 1
global_batch_size: 2  # so that one card and two give the same run
num_train_epochs: 3
learning_rate: 5.0e-5
lr_scheduler_type: linear
warmup_steps: 100
weight_decay: 0.01
max_grad_norm: 0  # no clipping
logging_steps: 1
