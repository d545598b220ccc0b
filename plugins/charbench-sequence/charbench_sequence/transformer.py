"""Causal transformers with normalisation before each block."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from charbench import hookimpl

Cache = tuple[Tensor, Tensor]  # one block's cached keys and values, each (B, heads, T, C / heads)


class Block(nn.Module):
    def __init__(
        self, width: int, heads: int, dropout: float, attention_dropout: float, bias: bool, gelu: str
    ) -> None:
        super().__init__()
        self.heads, self.attention_dropout = heads, attention_dropout
        self.project = nn.Sequential(nn.LayerNorm(width, bias=bias), nn.Linear(width, 3 * width, bias))
        self.merge = nn.Sequential(nn.Linear(width, width, bias), nn.Dropout(dropout))
        self.feed = nn.Sequential(
            nn.LayerNorm(width, bias=bias),
            nn.Linear(width, 4 * width, bias),
            nn.GELU(approximate=gelu),
            nn.Linear(4 * width, width, bias),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.attend(x, None)[0]

    def attend(self, x: Tensor, cache: Cache | None) -> tuple[Tensor, Cache]:
        """Return the output and the new cache. With a `cache`, `x` is the one position that follows it."""
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is not None:
            key, value = torch.cat([cache[0], key], dim=2), torch.cat([cache[1], value], dim=2)
        dropout = self.attention_dropout if self.training else 0.0
        attended = scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=cache is None)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x), (key, value)


class Decoder(nn.Module):
    """The base of `Transformer` and `GPT`, which differ in how they embed tokens and positions."""

    blocks: nn.Sequential  # the last entry is a LayerNorm
    head: nn.Linear

    def embedded(self, tokens: Tensor, first_position: int) -> Tensor:
        raise NotImplementedError

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedded(tokens, 0)))

    def step(self, token: Tensor, state: list[Cache] | None) -> tuple[Tensor, list[Cache]]:
        """Predict from one more token. `state` is the key-value cache of each block."""
        x, caches = self.embedded(token[:, None], state[0][0].shape[2] if state else 0), []
        for index, block in enumerate(self.blocks):
            if isinstance(block, Block):
                x, cache = block.attend(x, state[index] if state else None)
                caches.append(cache)
        return self.head(self.blocks[-1](x[:, 0])), caches


def _validate_sizes(width: int, depth: int, heads: int) -> None:
    if min(width, depth, heads) < 1 or width % heads:
        raise ValueError(f"width={width} must be a multiple of heads={heads}, and depth at least 1")


class Transformer(Decoder):
    """Causal self-attention with sinusoidal positions (Vaswani et al., 2017)."""

    positions: Tensor

    def __init__(
        self,
        vocab_size: int,
        max_length: int,
        width: int = 28,
        depth: int = 2,
        heads: int = 2,
        dropout: float = 0.0,
        tied: bool = False,
    ) -> None:
        super().__init__()
        _validate_sizes(width, depth, heads)
        self.embed = nn.Embedding(vocab_size, width)
        # Fixed positions, so that one long item adds no parameters.
        channels = torch.arange(width)
        angles = torch.arange(max_length)[:, None] * 100.0 ** (-(channels // 2 * 2) / width)
        self.register_buffer("positions", torch.sin(angles + channels % 2 * torch.pi / 2), persistent=False)
        blocks = (
            Block(width, heads, dropout, attention_dropout=0.0, bias=True, gelu="tanh") for _ in range(depth)
        )
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.head = nn.Linear(width, vocab_size)
        self.scale = width**0.5 if tied else 1.0
        if tied:
            nn.init.normal_(self.embed.weight, std=1 / self.scale)
            self.head.weight = self.embed.weight

    def embedded(self, tokens: Tensor, first_position: int) -> Tensor:
        positions = self.positions[first_position : first_position + tokens.shape[1]]
        return self.embed(tokens) * self.scale + positions


class GPT(Decoder):
    """GPT-2's architecture as nanoGPT has it: learned positions, tied embeddings and no biases."""

    def __init__(
        self,
        vocab_size: int,
        max_length: int,
        width: int = 30,
        depth: int = 2,
        heads: int = 2,
        dropout: float = 0.0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        _validate_sizes(width, depth, heads)
        self.embed, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(max_length, width)
        self.dropout = nn.Dropout(dropout)
        blocks = (
            Block(width, heads, dropout, attention_dropout=dropout, bias=bias, gelu="none")
            for _ in range(depth)
        )
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width, bias=bias))
        self.head = nn.Linear(width, vocab_size, bias=False)
        self.head.weight = self.embed.weight
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                is_residual_projection = name.endswith(("merge.0", "feed.3"))
                nn.init.normal_(
                    layer.weight, std=0.02 / (2 * depth) ** 0.5 if is_residual_projection else 0.02
                )
            if isinstance(layer, nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def embedded(self, tokens: Tensor, first_position: int) -> Tensor:
        positions = self.positions.weight[first_position : first_position + tokens.shape[1]]
        return self.dropout(self.embed(tokens) + positions)


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    register("transformer", Transformer, kind="sequence", width="width")
    register("gpt", GPT, kind="sequence", width="width")
