"""Finds a module's repeated blocks, and describes the module to the engine's planner."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from xlaunch._refusal import Refusal

TYPE_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
# transformers' newer and older word.
RECOMPUTING = ("activation_checkpointing", "gradient_checkpointing")


@dataclass(frozen=True)
class Usage:
    """How the script is going to use a module, as far as that is known."""

    trains: bool = True
    autocast: torch.dtype | None = None
    # In one call on one rank, or 0.
    tokens: int = 0
    accumulates: bool = False
    shares_buffers: bool = True


def has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def repeats(module: nn.Module) -> bool:
    kinds = Counter(type(child) for child in module.children() if has_parameters(child))
    if isinstance(module, nn.ModuleDict):
        return len(kinds) == 1 and len(module) > 1
    if isinstance(module, nn.Sequential):
        return max(kinds.values(), default=0) > 1
    return isinstance(module, nn.ModuleList)


def is_called(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward


def blocks_in(module: nn.Module, is_repeated: bool = False) -> Iterator[nn.Module]:
    """The outermost modules that lie in a list. A list in a list stands for its own members."""
    is_repeated = is_repeated or repeats(module)
    for child in filter(has_parameters, module.children()):
        if is_repeated and is_called(child):
            yield child
        else:
            yield from blocks_in(child, is_repeated)


class Outline:
    def __init__(self, module: nn.Module, usage: Usage) -> None:
        self.module = module
        self.usage = usage
        self.blocks = list(dict.fromkeys(blocks_in(module)))
        self.parameters = [(name, p) for name, p in module.named_parameters() if p.numel() > 0]
        self.buffers = [(name, b) for name, b in module.named_buffers() if b.numel() > 0]
        self.entries: list[nn.Module] = []
        self._users: dict[int, set[int | None]] = {}
        self._visit(module, None, {block: number for number, block in enumerate(self.blocks)})
        if module not in self.entries:
            self.entries.append(module)

    def _visit(self, module: nn.Module, block: int | None, numbers: dict[nn.Module, int]) -> bool:
        """Notes who uses each parameter, and the modules through which a call leads to a block."""
        block = numbers.get(module, block)
        for parameter in module.parameters(recurse=False):
            self._users.setdefault(id(parameter), set()).add(block)
        leads = sum(self._visit(child, block, numbers) for child in module.children()) > 0
        if leads and block is None and is_called(module) and module not in self.entries:
            self.entries.append(module)
        return leads or module in numbers

    def block_of(self, parameter: torch.Tensor) -> int | None:
        users = self._users.get(id(parameter), set())
        return next(iter(users)) if len(users) == 1 else None

    def is_trained(self, parameter: torch.Tensor) -> bool:
        return self.usage.trains and bool(parameter.requires_grad)

    def recomputes(self) -> bool:
        return any(vars(block).get(flag) is True for block in self.blocks for flag in RECOMPUTING)

    def _tensor(self, name: str, tensor: torch.Tensor, is_buffer: bool) -> dict[str, Any]:
        if tensor.is_meta:
            raise Refusal(f"{name} is on the meta device and has no values; load or initialise it")
        if tensor.layout != torch.strided or hasattr(tensor, "__tensor_flatten__"):
            raise Refusal(
                f"{name} is a {type(tensor).__name__}, which the engine cannot shard; prepare the "
                "model with ordinary or bitsandbytes weights, and not sharded by anything else"
            )
        quantised = getattr(tensor, "quant_state", None)
        return {
            "name": name,
            "shape": list(getattr(quantised, "shape", None) or tensor.shape),
            "bytes": math.prod(tensor.shape) * tensor.dtype.itemsize,
            "dtype": TYPE_NAMES.get(tensor.dtype, str(tensor.dtype)),
            "trained": not is_buffer and self.is_trained(tensor),
            "buffer": is_buffer,
            "block": self.block_of(tensor),
        }

    def tensors(self) -> list[dict[str, Any]]:
        parameters = [self._tensor(name, tensor, False) for name, tensor in self.parameters]
        return parameters + [self._tensor(name, tensor, True) for name, tensor in self.buffers]

    def to_json(self, why_not_native: str) -> str:
        config = {} if why_not_native else json.loads(self.module.config.to_json_string(False))
        if config:
            # The Trainer changes the config's token, and the embedding keeps the one that it had.
            config["pad_token_id"] = self.module.get_input_embeddings().padding_idx
        return json.dumps(
            {
                "name": type(self.module).__name__,
                "blocks": len(self.blocks),
                "why_not_native": why_not_native,
                "config": config,
                "autocast": TYPE_NAMES.get(self.usage.autocast, ""),
                "tokens": self.usage.tokens,
                "recomputes": self.recomputes(),
                "accumulates": self.usage.accumulates,
                "tensors": self.tensors(),
            }
        )
