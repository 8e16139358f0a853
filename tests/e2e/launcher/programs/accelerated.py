"""An ordinary `accelerate launch` script."""

import torch
from accelerate import Accelerator

accelerator = Accelerator()
model = torch.nn.Linear(1, 1)
model, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), lr=0.01),
    torch.utils.data.DataLoader(torch.arange(8.0).unsqueeze(1), batch_size=2),
)
rows = 0
for batch in loader:
    accelerator.backward(model(batch).square().mean())
    optimizer.step()
    rows += len(batch)
weights = accelerator.gather(next(model.parameters()).detach())
assert (weights == weights[0]).all()
print(
    accelerator.distributed_type.value, accelerator.num_processes, accelerator.mixed_precision, rows
)
accelerator.end_training()
