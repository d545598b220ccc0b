"""The neural bigram: one table of log-counts, learned by gradient descent."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from charbench import hookimpl


class Bigram(nn.Module):
    """A table W with a row for each context; p is proportional to exp(W) + alpha."""

    place_values: Tensor

    def __init__(self, vocab_size: int, context: int = 1, alpha: float = 0.1) -> None:
        super().__init__()
        if context < 1 or alpha < 0:
            raise ValueError(f"context must be at least 1, and alpha at least 0, got {context=}, {alpha=}")
        if context > 63 or vocab_size ** (context + 1) >= 2**60:
            raise ValueError(f"context={context} needs a table of {vocab_size}^{context + 1} parameters")
        self.context, self.alpha = context, alpha
        self.table = nn.Embedding(vocab_size**context, vocab_size)  # drawn from N(0, 1)
        self.register_buffer("place_values", vocab_size ** torch.arange(context))

    def forward(self, tokens: Tensor) -> Tensor:
        log_counts = self.table((tokens * self.place_values).sum(1))  # (B, V)
        return torch.logaddexp(log_counts, log_counts.new_full((), self.alpha).log())


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    adaptive = {"lr": 0.1, "weight_decay": 0.0}
    register(
        "bigram", Bigram, kind="window", rates={"muon": adaptive, "adamw": adaptive, "sgd": {"lr": 10.0}}
    )
