"""Recurrent networks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from charbench import hookimpl


def _skip_flattening() -> None:
    pass


class Recurrent(nn.Module):
    """A stack of recurrent layers.

    `weight_drop` is dropout on hidden-to-hidden weights (Merity et al., 2017).
    """

    cell: type[nn.GRU | nn.LSTM]

    def __init__(
        self,
        vocab_size: int,
        width: int,
        depth: int = 1,
        embedding: int | None = None,  # None means `width`
        dropout: float = 0.0,
        weight_drop: float = 0.0,
    ) -> None:
        super().__init__()
        embedding = width if embedding is None else embedding
        if min(width, depth, embedding) < 1:
            raise ValueError(
                f"width, depth and embedding must be at least 1, got {width=}, {depth=}, {embedding=}"
            )
        self.embed = nn.Embedding(vocab_size, embedding)
        inter_layer_dropout = dropout if depth > 1 else 0.0
        self.rnn = self.cell(embedding, width, depth, batch_first=True, dropout=inter_layer_dropout)
        if weight_drop:  # otherwise cuDNN would reallocate all weights whenever some are replaced
            self.rnn.flatten_parameters = _skip_flattening  # type: ignore[method-assign]
        self.dropout, self.weight_drop = nn.Dropout(dropout), nn.Dropout(weight_drop)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        if self.training and self.weight_drop.p:
            dropped = {
                name: self.weight_drop(weight)
                for name, weight in self.rnn.named_parameters()
                if "weight_hh" in name
            }
            outputs, _ = functional_call(self.rnn, dropped, x)
        else:
            outputs, _ = self.rnn(x)  # (B, T, width)
        return self.head(self.dropout(outputs))

    def step(self, token: Tensor, state: Any) -> tuple[Tensor, Any]:
        outputs, state = self.rnn(self.embed(token)[:, None], state)
        return self.head(outputs[:, 0]), state


class GRU(Recurrent):
    """Gated recurrent units (Cho et al., 2014)."""

    cell = nn.GRU


class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

    cell = nn.LSTM


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    # These widths give about 22,000 parameters on 26 letters, as the built-in networks have.
    register("gru", partial(GRU, width=56), kind="sequence", width="width")
    register("lstm", partial(LSTM, width=49), kind="sequence", width="width")
