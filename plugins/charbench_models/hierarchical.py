"""WaveNet's tree, computed for one position."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from charbench import hookimpl


class Level(nn.Module):
    def __init__(self, merge: int, width: int, hidden: int) -> None:
        super().__init__()
        self.linear = nn.Linear(merge * width, hidden, bias=False)
        self.norm = nn.BatchNorm1d(hidden)
        nn.init.normal_(self.linear.weight, std=(merge * width) ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        # Rows are (item, position), so BatchNorm keeps one mean per channel, over batch and position.
        merged = x.reshape(-1, self.linear.in_features)  # (B * T, C) -> (B * T / merge, merge * C)
        return torch.tanh(self.norm(self.linear(merged)))


class Hierarchical(nn.Module):
    """A tree that merges neighbouring characters, level by level."""

    def __init__(
        self, vocab_size: int, context: int = 8, embedding: int = 10, hidden: int = 68, merge: int = 2
    ) -> None:
        super().__init__()
        if min(embedding, hidden) < 1 or merge < 2:
            raise ValueError(
                "embedding and hidden must be at least 1, and merge at least 2, "
                f"got {embedding=}, {hidden=}, {merge=}"
            )
        depth = 1
        while merge**depth < context:
            depth += 1
        if merge**depth != context:
            raise ValueError(
                f"context={context} does not fit a tree that merges {merge} neighbours; "
                f"it must be a power of {merge}, such as {merge**depth}"
            )
        self.context = context
        self.embed = nn.Embedding(vocab_size, embedding)
        self.levels = nn.Sequential(*(Level(merge, hidden if n else embedding, hidden) for n in range(depth)))
        self.head = nn.Linear(hidden, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.levels(self.embed(tokens)))


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    rates = {"muon": {"lr": 0.0209, "weight_decay": 0.0711}}
    register("hierarchical", Hierarchical, kind="window", width="hidden", rates=rates)
