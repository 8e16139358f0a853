"""An Accelerator loop with a DeepSpeedPlugin, whose file has the optimizer. The embeddings grow.

Without a file it makes that file's optimizer and schedule itself, the latter with DeepSpeed's code.
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DeepSpeedPlugin
from accelerate.utils import DummyOptim, DummyScheduler, set_seed
from common import RANK, RANKS, die_once, record
from transformers import AutoModelForCausalLM

output, *file = Path(sys.argv[1]), *sys.argv[2:]
set_seed(0)
plugin = DeepSpeedPlugin(hf_ds_config=file[0]) if file else None
accelerator = Accelerator(deepspeed_plugin=plugin, mixed_precision="no")
model = AutoModelForCausalLM.from_pretrained("llama", use_cache=False)
model.resize_token_embeddings(140)
model.gradient_checkpointing_enable()

plugin = accelerator.state.deepspeed_plugin
if plugin is not None and "optimizer" in plugin.deepspeed_config:
    optimizer = DummyOptim(model.parameters(), lr=5e-6)
    schedule = DummyScheduler(optimizer, warmup_num_steps=3, total_num_steps=6 * RANKS)
    model, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)
else:
    from deepspeed.runtime.lr_schedules import WarmupLR

    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.99, 0.999), weight_decay=1e-6)
    schedule = WarmupLR(optimizer, 0, 1e-5, 3)
    model, optimizer = accelerator.prepare(model, optimizer)

batches = torch.randint(140, (6, 6, 16), generator=torch.Generator().manual_seed(1))
first = 3 if (output / "state").exists() else 0
if first:
    accelerator.load_state(output / "state")
model.train()
for step in range(first, 6):
    die_once(output, step)
    ids = batches[step].chunk(RANKS)[RANK]
    with accelerator.accumulate(model):
        loss = model(input_ids=ids, labels=ids).loss
        accelerator.backward(loss)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    rate = optimizer.param_groups[0]["lr"]
    record(output, step, loss=accelerator.reduce(loss, "mean"), learning_rate=rate)
    if step == 2:
        accelerator.save_state(output / "state")
accelerator.save_model(model, output / "final")
