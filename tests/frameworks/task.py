"""The task that all the jobs train on: a small model, and sequences that count upwards."""

import atexit
import os
from pathlib import Path

import torch

STEPS = 12
BATCH = 4
TOKENS = 32
RATE = 0.02


def sequences() -> list[torch.Tensor]:
    draw = torch.Generator().manual_seed(1)
    starts = torch.randint(TOKENS, (2 * STEPS * BATCH,), generator=draw)
    return [(start + torch.arange(9)) % TOKENS for start in starts]


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(
            torch.nn.Embedding(TOKENS, 16), torch.nn.GELU(), torch.nn.Linear(16, TOKENS)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.layers(tokens[:, :-1]).mT, tokens[:, 1:])


def report(losses: list[float]) -> None:
    """A file for each rank, with every bit of each loss."""
    path = Path(os.environ["LOSSES"]) / str(torch.distributed.get_rank())
    path.write_text("".join(f"{loss!r}\n" for loss in losses))
    if path.parent.name == "usual":
        atexit.register(os._exit, 0)  # Gloo's threads can abort the interpreter's last steps
