"""An ordinary torchrun script: DDP, or FSDP2 with --fsdp, checked against one process."""

import copy
import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
if "--fail" in sys.argv and rank == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    raise ValueError("a bad batch")

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 6))
alone = copy.deepcopy(model)
batch = torch.randn(world_size, 4, 5)
if "--fsdp" in sys.argv:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    fully_shard(model, mesh=init_device_mesh("cpu", (world_size,)))
else:
    model = torch.nn.parallel.DistributedDataParallel(model)

model(batch[rank]).square().mean().backward()
alone(batch).square().mean().backward()
for ours, reference in zip(model.parameters(), alone.parameters()):
    gradient = ours.grad.full_tensor() if "--fsdp" in sys.argv else ours.grad
    torch.testing.assert_close(gradient, reference.grad)
dist.barrier()
dist.destroy_process_group()
print(f"matches one process on {world_size} ranks")
