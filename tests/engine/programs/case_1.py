"""An Accelerator loop over chats made from wide records, with loss on every token."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from common import ROWS, die_once, record, sentences
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

output = Path(sys.argv[1])
accelerator = Accelerator()
tokenizer = AutoTokenizer.from_pretrained("chat", pad_token="<|endoftext|>")
model = AutoModelForCausalLM.from_pretrained("chat")


def collate(records):
    chats = [
        [
            {"role": role, "content": row[key]}
            for role, key in (("user", "PCP_MESSAGE"), ("assistant", "SR_MESSAGE"))
        ]
        for row in records
    ]
    texts = tokenizer.apply_chat_template(chats, tokenize=False)
    batch = tokenizer(
        texts, padding="max_length", truncation=True, max_length=48, return_tensors="pt"
    )
    return dict(batch, labels=batch["input_ids"])


records = [{"PCP_MESSAGE": text, "SR_MESSAGE": text[::-1]} for text in sentences(24)]
training, held_out = (
    DataLoader(rows, ROWS, collate_fn=collate) for rows in (records[:18], records[18:])
)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, weight_decay=0.01)
ranks = accelerator.num_processes
schedule = get_linear_schedule_with_warmup(optimizer, 2 * ranks, 6 * ranks)
model, optimizer, training, held_out, schedule = accelerator.prepare(
    model, optimizer, training, held_out, schedule
)

first = 0
if (output / "epoch").exists():
    first = int((output / "epoch").read_text())
    accelerator.load_state(output / "state")
for epoch in range(first, 2):
    model.train()
    for step, batch in enumerate(training, 3 * epoch):
        die_once(output, step)
        loss = model(**batch).loss
        accelerator.backward(loss)
        norm = accelerator.clip_grad_norm_(model.parameters(), float("inf"))
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        record(output, step, loss=accelerator.reduce(loss, "mean"), grad_norm=norm)
    model.eval()
    with torch.no_grad():
        losses = [accelerator.gather(model(**batch).loss) for batch in held_out]
    record(output, step, eval_loss=torch.stack(losses).mean())
    if accelerator.is_main_process:
        accelerator.save_state(output / "state")
        (output / "epoch").write_text(str(epoch + 1))

accelerator.unwrap_model(model).save_pretrained(
    output / "final",
    is_main_process=accelerator.is_main_process,
    save_function=accelerator.save,
    state_dict=accelerator.get_state_dict(model),
)
accelerator.end_training()
