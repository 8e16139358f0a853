"""The ranks of the job, and the process groups that the engine has among them."""

from __future__ import annotations

import datetime
import os
import socket
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from xlaunch import _library
from xlaunch._refusal import Refusal

# A depot waits for questions as long as the job runs.
FOREVER = datetime.timedelta(days=3650)


def usual_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


class World:
    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise Refusal(f"the native engine runs on the CPU or on CUDA, not on {device}")
        if device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            device = torch.device("cuda", index)
            torch.cuda.set_device(device)
        else:
            device = torch.device("cpu")
        self.device = device
        # Before the groups are made, whose timeouts a compilation could outlast.
        _library.load()
        if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        self.size: int = dist.get_world_size() if dist.is_initialized() else 1
        self.rank: int = dist.get_rank() if self.size > 1 else 0
        self.groups: dict[str, Any] = {}
        names = ["", ""]
        if self.size > 1:
            self.everyone = dist.group.WORLD
            self.control = dist.new_group(backend="gloo", group_desc="xlaunch_control")
            self.depot = dist.new_group(backend="gloo", timeout=FOREVER, group_desc="xlaunch_depot")
            names = [self.control.group_name, self.depot.group_name]
        node = zlib.crc32(f"{socket.gethostname()} {os.environ.get('GROUP_RANK')}".encode())
        capability = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0
        _library.function("open_world")(*names, node, str(device), capability)
        self.most = _library.function("most")

    @property
    def has_parted(self) -> bool:
        """Whether the script has destroyed its process group. Ranks can still read each other."""
        return self.size > 1 and dist.group.WORLD is not self.everyone

    def card_bytes(self) -> int:
        if self.device.type == "cpu":
            return 0
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(self.device)[0])

    def group_names(self, wanted: Mapping[str, Sequence[int]]) -> dict[str, str]:
        """Collective. Makes the groups that are new, and names those that have this rank."""
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        for key, ranks in wanted.items():
            if key not in self.groups:
                self.groups[key] = dist.new_group(
                    list(ranks), backend=backend, group_desc="xlaunch"
                )
        return {key: self.groups[key].group_name for key in wanted if self.rank in wanted[key]}

    def from_first_rank(self, tensor: torch.Tensor) -> torch.Tensor:
        """Collective. Rank 0's values, on the device. They may be written over `tensor`."""
        tensor = tensor.to(self.device).contiguous()
        if self.size > 1 and tensor.numel() > 0:
            group = self.control if self.device.type == "cpu" else None
            dist.broadcast(tensor.view(-1).view(torch.uint8), 0, group=group)
        return tensor

    def share(self, tensors: Sequence[torch.Tensor]) -> None:
        """Collective. Writes rank 0's values over each, in few transfers."""
        if self.size > 1 and tensors:
            group = self.control if self.device.type == "cpu" else self.everyone
            dist._broadcast_coalesced(group, [one.detach() for one in tensors], 1 << 28, 0)

    def agrees(self, text: str) -> bool:
        """Collective. Whether all ranks give the same text."""
        digest = zlib.crc32(text.encode())
        return bool(self.most([digest, -digest]) == [digest, -digest]) if self.size > 1 else True

    def barrier(self) -> None:
        self.most([0])


_world: World | None = None


def world(device: torch.device | None = None) -> World:
    """Collective the first time, which decides the device."""
    global _world
    if _world is None:
        _world = World(device or usual_device())
    if device is not None and device.type != _world.device.type:
        raise Refusal(f"the engine is on {_world.device} already, and cannot also use {device}")
    return _world
