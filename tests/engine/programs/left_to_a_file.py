"""A loop that leaves accumulation, clipping, the optimizer and its schedule to a DeepSpeed file.

Without one it does them itself, with an FSDP plugin if it has several ranks.
"""

import sys

import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from common import RANK, RANKS, record
from transformers import AutoModelForCausalLM

output, *kind = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained("llama").train()
if kind:
    from accelerate.utils import DummyOptim, DummyScheduler

    accelerator = Accelerator()
    assert "scheduler" in accelerator.state.deepspeed_plugin.deepspeed_config
    optimizer = DummyOptim(model.parameters(), lr=3e-3)
    model, optimizer, schedule = accelerator.prepare(model, optimizer, DummyScheduler(optimizer))
else:
    from deepspeed.runtime.lr_schedules import WarmupDecayLR

    plugin = FullyShardedDataParallelPlugin(fsdp_version=2) if RANKS > 1 else None
    accelerator = Accelerator(gradient_accumulation_steps=2, fsdp_plugin=plugin)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0)
    schedule = WarmupDecayLR(optimizer, 6, 0, 3e-3, 2)
    model, optimizer = accelerator.prepare(model, optimizer)

for step, ids in enumerate(
    torch.randint(131, (10, 2, 9), generator=torch.Generator().manual_seed(0))
):
    with accelerator.accumulate(model):
        ids = ids.chunk(RANKS)[RANK]
        loss = model(ids, labels=ids).loss
        accelerator.backward(loss)
        if accelerator.sync_gradients:
            if not kind:
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
            record(output, step, grad_norm=norm, learning_rate=optimizer.param_groups[0]["lr"])
            schedule.step()
            optimizer.zero_grad()
    record(output, step, loss=accelerator.reduce(loss, "mean"))
accelerator.save_model(model, f"{output}/final")
