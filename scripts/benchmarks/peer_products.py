"""A step's matrix products and nothing else, in ATen: peer_products.py MODEL DATA OUTPUT SETTINGS.

They are those of the linear layers, three for each, into memory that is already there.
"""

from __future__ import annotations

import json
import sys

import torch
import torch.distributed as dist
import transformers
from peer_record import Recorder, read_rows


def main(folder: str, data: str, output: str, given: str) -> None:
    settings = json.loads(given)
    dtype = torch.bfloat16 if settings["bf16"] else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    weights = [each.weight.detach() for each in model.modules() if type(each) is torch.nn.Linear]
    tokens = settings["per_device_train_batch_size"] * len(read_rows(data)[0]["input_ids"])
    widths = {width for weight in weights for width in weight.shape}
    values = {width: torch.randn(tokens, width).to(dtype) for width in widths}
    results = {width: torch.zeros(tokens, width, dtype=dtype) for width in widths}
    gradients = {weight.shape: torch.zeros_like(weight) for weight in weights}

    dist.init_process_group("gloo")
    recorder = Recorder(output, tokens * dist.get_world_size())
    for _ in range(settings["max_steps"]):
        for weight in weights:
            outputs, inputs = weight.shape
            torch.mm(values[inputs], weight.T, out=results[outputs])
            torch.mm(values[outputs], weight, out=results[inputs])
            torch.mm(values[outputs].T, values[inputs], out=gradients[weight.shape])
        dist.barrier()
        recorder.end_step(loss=0, grad_norm=0)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
