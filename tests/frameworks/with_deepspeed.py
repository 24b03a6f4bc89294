"""DeepSpeed's ZeRO-3, with every parameter sharded."""

import deepspeed
import task
import torch

model = task.Model()
engine, _, loader, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), task.RATE),
    training_data=task.sequences(),
    config={
        "train_micro_batch_size_per_gpu": task.BATCH,
        "zero_optimization": {
            "stage": 3,
            "stage3_param_persistence_threshold": 0,
            "reduce_bucket_size": 4096,
        },
    },
)
losses = []
for tokens in loader:
    loss = engine(tokens)
    engine.backward(loss)
    engine.step()
    losses.append(loss.item())
task.report(losses)
