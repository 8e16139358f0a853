"""Models and adapters of real sizes with random weights, written as fast as the disk takes them."""

import json

import torch
import transformers
from safetensors.torch import save_file

SHARD_ELEMENTS = 2**28


class RandomValues:
    """Goes round one pool, since drawing billions takes minutes. Its size is prime, so no two rows
    of a matrix begin at the same place."""

    def __init__(self):
        generator = torch.Generator().manual_seed(0)
        self.pool = torch.randn(4_194_301, generator=generator).mul_(0.02).to(torch.bfloat16)
        self.place = 0

    def take(self, shape):
        values = torch.empty(shape, dtype=torch.bfloat16)
        rest = values.view(-1)
        while len(rest) > 0:
            piece = self.pool[self.place : self.place + len(rest)]
            rest[: len(piece)] = piece
            rest, self.place = rest[len(piece) :], (self.place + len(piece)) % len(self.pool)
        return values


def outline(config):
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


def write_model(folder, settings):
    config = transformers.AutoConfig.for_model(**settings, dtype="bfloat16")
    config.save_pretrained(folder)
    shards = [{}]
    for name, parameter in outline(config).named_parameters():
        if sum(shape.numel() for shape in shards[-1].values()) > SHARD_ELEMENTS:
            shards.append({})
        shards[-1][name] = parameter.shape
    values, weight_map = RandomValues(), {}
    for index, shapes in enumerate(shards, 1):
        file = f"model-{index:05}-of-{len(shards):05}.safetensors"
        tensors = {
            name: values.take(shape) + 1 if "norm" in name else values.take(shape)
            for name, shape in shapes.items()
        }
        save_file(tensors, folder / file, {"format": "pt"})
        weight_map |= dict.fromkeys(shapes, file)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def write_adapter(folder, model, rank):
    """On every projection. Without dropout, whose draws could not be the same in two trainers."""
    import peft

    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
    )
    adapted = peft.get_peft_model(outline(transformers.AutoConfig.from_pretrained(model)), lora)
    adapted.peft_config["default"].save_pretrained(folder)
    values = RandomValues()
    tensors = {
        name: values.take(tensor.shape).float() * ("lora_A" in name)
        for name, tensor in peft.get_peft_model_state_dict(adapted).items()
    }
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    return folder
