"""Data parallelism in accelerate, which on a CPU refuses any backend's name but its own choice."""

import task
import torch
from accelerate import Accelerator, InitProcessGroupKwargs

accelerator = Accelerator(cpu=True, kwargs_handlers=[InitProcessGroupKwargs(backend="gloo")])
model = task.Model()
model, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), task.RATE),
    torch.utils.data.DataLoader(task.sequences(), task.BATCH),
)
losses = []
for tokens in loader:
    loss = model(tokens)
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    losses.append(accelerator.gather(loss.detach()).mean().item())
task.report(losses)
accelerator.end_training()
