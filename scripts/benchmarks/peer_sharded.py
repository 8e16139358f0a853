"""One rank of FSDP2 or DeepSpeed ZeRO-2: peer_sharded.py MODEL DATA OUTPUT SETTINGS.

The Trainer offers neither on a CPU, so this is a plain loop with the Trainer's defaults.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import transformers
from peer_record import Recorder, read_rows

# Trains on a batch, and returns this rank's loss and the gradient's norm.
Step = Callable[[torch.Tensor], tuple[torch.Tensor, float]]
MAX_GRAD_NORM = 1.0


def make_optimizer(model: Any, settings: dict[str, Any]) -> tuple[Any, Any]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0, fused=True)
    steps = settings["max_steps"]
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)


def fsdp2(model: Any, settings: dict[str, Any]) -> Step:
    from torch.distributed import fsdp

    mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
    dtype = torch.bfloat16 if settings["bf16"] else None
    policy = fsdp.MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
    for module in *model.model.layers, model:
        fsdp.fully_shard(module, mesh=mesh, mp_policy=policy)
    optimizer, schedule = make_optimizer(model, settings)

    def step(ids: torch.Tensor) -> tuple[torch.Tensor, float]:
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        return loss, float(norm.full_tensor())

    return step


def zero2(model: Any, settings: dict[str, Any]) -> Step:
    import deepspeed

    optimizer, schedule = make_optimizer(model, settings)
    config = {
        "train_micro_batch_size_per_gpu": settings["per_device_train_batch_size"],
        "gradient_clipping": MAX_GRAD_NORM,
        "bf16": {"enabled": settings["bf16"]},
        # The default buckets of 5e8 elements are larger than the model.
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 3e7, "allgather_bucket_size": 3e7},
    }
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=schedule, config=config
    )

    def step(ids: torch.Tensor) -> tuple[torch.Tensor, float]:
        loss = engine(input_ids=ids, labels=ids, use_cache=False).loss
        engine.backward(loss)
        engine.step()
        return loss, float(engine.get_global_grad_norm())

    return step


def main(folder: str, data: str, output: str, given: str) -> None:
    settings = json.loads(given)
    dist.init_process_group("gloo")
    ranks = dist.get_world_size()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).train()
    step = {"fsdp2": fsdp2, "zero2": zero2}[settings["engine"]](model, settings)
    ids = torch.tensor([row["input_ids"] for row in read_rows(data)])
    batches = ids.view(-1, ranks, settings["per_device_train_batch_size"], ids.size(1))
    recorder = Recorder(output, batches[0].numel())
    for batch in batches[: settings["max_steps"]]:
        loss, norm = step(batch[dist.get_rank()])
        total = loss.detach().float().clone()
        dist.all_reduce(total)
        recorder.end_step(float(total) / ranks, norm)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
