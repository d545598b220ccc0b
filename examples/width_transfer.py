"""Tune the learning rate on a narrow network, and use it for a wide one, as in muP (Yang et al., 2022).

    bench run standard:width=64,256,1024 mup:width=64,256,1024 --plugin examples/width_transfer.py \
        --optimizer adamw --tune 6

Under Adam, an update changes a layer's output in proportion to its number of inputs. So the rate of each
matrix whose inputs grow with the width is divided by the width.
"""

from collections.abc import Callable

from torch import Tensor, nn

from charbench import hookimpl

BASE_WIDTH = 64


class WideMLP(nn.Module):
    """An MLP with two hidden layers, whose head starts at zero so that its scale is the same at any width."""

    context = 3

    def __init__(self, vocab_size: int, width: int = BASE_WIDTH) -> None:
        super().__init__()
        self.width = width
        self.embed, self.first = nn.Embedding(vocab_size, 8), nn.Linear(self.context * 8, width)
        self.hidden, self.head = nn.Linear(width, width, bias=False), nn.Linear(width, vocab_size, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        features = self.first(self.embed(tokens).flatten(1)).relu()  # (B, width)
        return self.head(self.hidden(features).relu())


def compute_lr_scales(model: WideMLP) -> dict[str, float]:
    return dict.fromkeys(["hidden.weight", "head.weight"], BASE_WIDTH / model.width)


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    register("standard", WideMLP, kind="window")
    register("mup", WideMLP, kind="window", lr_scales=compute_lr_scales)
