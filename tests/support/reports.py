"""The five cases' settings as their reports give them, but for the model and the data."""

import shlex

from support.product import shared

LORA = "--lora_r 8 --lora_alpha 16 --lora_dropout 0.05 --gradient_checkpointing"


def consults():
    return [
        "--bf16 --learning_rate 5e-5 --weight_decay 0.01 --max_grad_norm 0 --warmup_steps 100",
        "--lr_scheduler_type linear --num_train_epochs 3 --per_device_train_batch_size 1",
        "--max_length 128 --completion_only_loss false --eval_fraction 0.2 --eval_strategy epoch",
    ]


def qlora():
    return [
        f"{LORA} --load_in_4bit --bnb_4bit_quant_type nf4 --bnb_4bit_use_double_quant --bf16 True",
        "--bnb_4bit_compute_dtype float16 --optim paged_adamw_32bit",
        "--per_device_train_batch_size 1 --gradient_accumulation_steps 64 --learning_rate 2e-4",
        "--lr_scheduler_type cosine --max_steps 250 --num_train_epochs 3 --save_strategy epoch",
        "--dataset_text_field text --max_seq_length 1024 --packing False --eval_fraction 0.2",
    ]


def instructions():
    words = shlex.split(shared("cases/README.md").read_text().split("```")[1].removeprefix("text"))
    for name in "--model_name_or_path", "--data_path", "--output_dir":
        del words[words.index(name) : words.index(name) + 2]
    return [words]


def lora_offload():
    return [
        f"{LORA} --load_in_8bit --per_device_train_batch_size 1 --fp16 False --bf16 False",
        "--lora_target_modules query_key_value dense dense_h_to_4h dense_4h_to_h",
        "--gradient_accumulation_steps 3 --learning_rate 2e-4 --max_steps 40 --deepspeed",
        shared("cases/4-zero3_offload.json"),
    ]


def new_tokens():
    return [
        "--learning_rate 5e-6 --warmup_steps 100 --max_length 512 --gradient_checkpointing",
        "--dataset_text_field input --special_token_path configs/cases/data/marks.json --deepspeed",
        shared("cases/4-zero3_bf16.json"),
    ]


def mesh(**sizes):
    return [
        "--fp16 --max_length 128 --fsdp no_shard --fsdp_config",
        shared("cases/5-fsdp_config.json"),
        "--parallelism_config",
        {"dp_replicate_size": 2, "dp_shard_size": 2, "tp_size": 2} | sizes,
    ]
