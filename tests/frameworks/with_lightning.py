"""Lightning's DDP strategy, which starts the other rank itself."""

import lightning
import task
import torch

losses = []


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = task.Model()

    def training_step(self, tokens: torch.Tensor) -> torch.Tensor:
        loss = self.model(tokens)
        self.log("loss", loss, sync_dist=True)
        losses.append(loss.item())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), task.RATE)


trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_steps=task.STEPS, logger=False
)
trainer.fit(Module(), torch.utils.data.DataLoader(task.sequences(), task.BATCH))
task.report(losses)
