"""The flat multi-layer perceptron (Bengio et al., 2003), with BatchNorm."""

from collections.abc import Callable

from torch import Tensor, nn

from charbench import hookimpl


class MLP(nn.Module):
    """The whole context, flattened, through tanh layers."""

    def __init__(
        self, vocab_size: int, context: int = 8, embedding: int = 10, hidden: int = 200, depth: int = 1
    ) -> None:
        super().__init__()
        if min(context, embedding, hidden, depth) < 1:
            raise ValueError(
                "context, embedding, hidden and depth must be at least 1, "
                f"got {context=}, {embedding=}, {hidden=}, {depth=}"
            )
        self.context = context
        self.embed = nn.Embedding(vocab_size, embedding)
        self.layers = nn.Sequential()
        for width in [context * embedding] + [hidden] * (depth - 1):
            linear = nn.Linear(width, hidden, bias=False)
            nn.init.normal_(linear.weight, std=width**-0.5)
            self.layers.extend([linear, nn.BatchNorm1d(hidden), nn.Tanh()])
        self.head = nn.Linear(hidden, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens).flatten(1)  # (B, context * embedding)
        return self.head(self.layers(x))


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    register(
        "mlp", MLP, kind="window", width="hidden", rates={"muon": {"lr": 0.00585, "weight_decay": 0.191}}
    )
