"""The hierarchical model with the classic mistake: BatchNorm's statistics are over the batch alone.

bench run hierarchical mistaken --plugin examples/batchnorm_mistake.py
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from charbench import hookimpl


class Level(nn.Module):
    def __init__(self, positions: int, width: int, hidden: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * width, hidden, bias=False)
        nn.init.normal_(self.linear.weight, std=(2 * width) ** -0.5)
        self.norm = nn.BatchNorm1d(positions * hidden, affine=False)  # the mistake: one mean per position
        self.gain, self.shift = nn.Parameter(torch.ones(hidden)), nn.Parameter(torch.zeros(hidden))

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x.reshape(len(x), -1, self.linear.in_features))  # (B, positions, hidden)
        return torch.tanh(self.norm(x.flatten(1)).view_as(x) * self.gain + self.shift)


class Mistaken(nn.Module):
    """A tree whose BatchNorm keeps one mean for each position and channel."""

    context = 8

    def __init__(self, vocab_size: int, embedding: int = 10, hidden: int = 68) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, embedding)
        self.levels = nn.Sequential(
            Level(4, embedding, hidden), Level(2, hidden, hidden), Level(1, hidden, hidden)
        )
        self.head = nn.Linear(hidden, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.levels(self.embed(tokens))[:, 0])


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    register("mistaken", Mistaken, kind="window", width="hidden")
