"""WaveNet (van den Oord et al., 2016): dilated causal convolutions over all positions at once."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from charbench import hookimpl


class Layer(nn.Module):
    def __init__(self, hidden: int, dilation: int, gated: bool) -> None:
        super().__init__()
        self.dilation, self.gated = dilation, gated
        self.conv = nn.Conv1d(hidden, 2 * hidden if gated else hidden, kernel_size=2, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        padded = pad(x, (0, 0, self.dilation, 0))  # only on the left, which makes the convolution causal
        return self.activate(self.conv(padded.transpose(1, 2)).transpose(1, 2))  # (B, T, C)

    def step(self, previous: Tensor, current: Tensor) -> Tensor:
        weight = self.conv.weight
        return self.activate(
            linear(previous, weight[..., 0]) + linear(current, weight[..., 1], self.conv.bias)
        )

    def activate(self, x: Tensor) -> Tensor:
        if not self.gated:
            return torch.tanh(x)
        signal, gate = x.chunk(2, dim=-1)
        return torch.tanh(signal) * torch.sigmoid(gate)


class WaveNet(nn.Module):
    """Dilated causal convolutions with gates, residual and skip connections; sees 2^depth characters."""

    def __init__(
        self,
        vocab_size: int,
        hidden: int = 32,
        depth: int = 3,
        gated: bool = True,
        residual: bool = True,
        skip: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if hidden < 1 or not 1 <= depth <= 12:
            raise ValueError(f"hidden must be at least 1, and depth from 1 to 12, got {hidden=}, {depth=}")
        self.embed = nn.Embedding(vocab_size, hidden)
        self.layers = nn.ModuleList(Layer(hidden, 2**index, gated) for index in range(depth))
        self.residuals = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(depth - 1) if residual)
        skip_width = hidden * 7 // 4
        # One matrix over the concatenated layer outputs equals the sum of a 1x1 convolution of each.
        self.skips = nn.Linear(depth * hidden, skip_width) if skip else None
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(skip_width if skip else hidden, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.stack(self.embed(tokens), lambda _, layer, x: layer(x))

    def step(self, token: Tensor, state: list[list[Tensor]] | None) -> tuple[Tensor, list[list[Tensor]]]:
        """Predict from one more token. `state` is a queue of the last `dilation` inputs of each layer."""
        queues = [list(queue) for queue in state or [[] for _ in self.layers]]

        def advance(index: int, layer: nn.Module, x: Tensor) -> Tensor:
            assert isinstance(layer, Layer)
            queues[index].append(x)
            return layer.step(
                queues[index].pop(0) if len(queues[index]) > layer.dilation else torch.zeros_like(x), x
            )

        return self.stack(self.embed(token), advance), queues

    def stack(self, x: Tensor, convolve: Callable[[int, nn.Module, Tensor], Tensor]) -> Tensor:
        outputs = []
        for index, layer in enumerate(self.layers):
            outputs.append(self.dropout(convolve(index, layer, x)))
            x = x + self.residuals[index](outputs[-1]) if index < len(self.residuals) else outputs[-1]
        if self.skips is not None:
            x = self.dropout(torch.relu(self.skips(torch.cat(outputs, dim=-1))))
        return self.head(x)


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    rates = {"muon": {"lr": 0.0151, "weight_decay": 0.0427}}
    register("wavenet", WaveNet, kind="sequence", width="hidden", rates=rates)
