"""A transformer of GPT-2's layout, without dropout, and text that it can learn."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    vocabulary: int
    positions: int


SHAPES = {"gpt2": Shape(12, 768, 12, 50257, 1024), "tiny": Shape(2, 32, 2, 101, 128)}


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        parts = self.project(state).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*parts, is_causal=True)
        state = state + self.merge(attended.transpose(1, 2).flatten(2))
        return state + self.feed(state)


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.empty(shape.vocabulary, shape.width))
        self.positions = nn.Parameter(torch.empty(shape.positions, shape.width))
        self.blocks = nn.Sequential(*(Block(shape) for _ in range(shape.layers)))
        self.norm = nn.LayerNorm(shape.width)
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each token from those before it."""
        given = text[:, :-1]
        state = functional.embedding(given, self.tokens) + self.positions[: given.shape[1]]
        scores = functional.linear(self.norm(self.blocks(state)), self.tokens)
        return functional.cross_entropy(scores.flatten(0, 1), text[:, 1:].flatten())


def make_text(shape: Shape, steps: int, batch: int, length: int) -> torch.Tensor:
    """Tokens with Zipf's frequencies, of which every second follows from the one before."""
    draw = torch.rand(steps, batch, length + 1, generator=torch.Generator().manual_seed(1))
    text = (shape.vocabulary**draw).long() - 1
    text[..., 1::2] = text[..., :-1:2] // 2
    return text
