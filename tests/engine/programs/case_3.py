"""BLOOM through the Trainer, with FSDP's flags, loss on the answer, and a pytorch_model.bin."""

import torch
from common import sentences, train
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
model = AutoModelForCausalLM.from_pretrained("bloom")


def encode(instruction, answer):
    prompt, answer = list(f"{instruction}: ".encode()), [*answer.encode(), 2]
    return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}


def collate(rows):
    ids, labels = (
        pad_sequence([torch.tensor(row[key]) for row in rows], batch_first=True, padding_value=pad)
        for key, pad in (("input_ids", 3), ("labels", -100))
    )
    return {"input_ids": ids, "labels": labels, "attention_mask": ids.ne(3)}


rows = list(map(encode, sentences(72), sentences(72, seed=1)))
trainer = Trainer(model, arguments, train_dataset=rows, data_collator=collate)
train(trainer)
state = trainer.model.state_dict()
if arguments.should_save:
    torch.save(
        {name: tensor.cpu() for name, tensor in state.items()},
        f"{arguments.output_dir}/pytorch_model.bin",
    )
