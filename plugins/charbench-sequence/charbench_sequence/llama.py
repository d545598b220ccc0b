"""A transformer as Llama has it (Touvron et al., 2023), with a switch for each of its changes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention, silu

from charbench import hookimpl

_ROTARY_BASE = 10_000.0

Cache = tuple[Tensor, Tensor, Tensor]  # one block's latest convolution inputs, keys and values


class CausalConvolution(nn.Module):
    """Mixes each channel over the last `size` positions. It starts near the identity."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.3 * torch.randn(size, width))

    def forward(self, x: Tensor, history: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the output for `x`, (B, T, C), and the `history` for the positions that follow it."""
        length, size = x.shape[1], len(self.weight)
        padded = torch.cat([x.new_zeros(len(x), size - 1, x.shape[2]) if history is None else history, x], 1)
        for offset in range(size):
            x = x + self.weight[offset] * padded[:, offset : offset + length]
        return x, padded[:, length:]


class FeedForward(nn.Module):
    """SwiGLU (Shazeer, 2020), or else GELU with as many parameters."""

    def __init__(self, width: int, swiglu: bool = True) -> None:
        super().__init__()
        self.swiglu = swiglu
        self.expand = nn.Linear(width, (4 if swiglu else 3) * width, bias=False)
        self.reduce = nn.Linear((2 if swiglu else 3) * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.swiglu:
            return self.reduce(gelu(self.expand(x)))
        gate, signal = self.expand(x).chunk(2, dim=-1)
        return self.reduce(silu(gate) * signal)


def rotate(x: Tensor, first_position: int) -> Tensor:
    """Rotate pairs of channels of `x`, (..., T, D), by angles that follow the position (Su et al., 2021)."""
    first, second = x.chunk(2, dim=-1)
    frequencies = _ROTARY_BASE ** -(torch.arange(first.shape[-1], device=x.device) / first.shape[-1])
    angles = (first_position + torch.arange(x.shape[-2], device=x.device))[:, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Block(nn.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        norm: Callable[[int], nn.Module],
        rotary: bool,
        swiglu: bool,
        qk_norm: bool,
        conv: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.heads, self.rotary = heads, rotary
        self.norm, self.conv = norm(width), CausalConvolution(width, conv) if conv else None
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.query_norm, self.key_norm = (
            norm(width // heads) if qk_norm else nn.Identity() for _ in range(2)
        )
        self.merge = nn.Sequential(nn.Linear(width, width, bias=False), nn.Dropout(dropout))
        self.feed = nn.Sequential(norm(width), FeedForward(width, swiglu), nn.Dropout(dropout))

    def forward(self, x: Tensor, cache: Cache | None) -> tuple[Tensor, Cache]:
        """Return the output and the new cache. With a `cache`, `x` is the one position that follows it."""
        inputs = history = self.norm(x)
        if self.conv is not None:
            inputs, history = self.conv(inputs, cache[0] if cache else None)
        # Each is (B, heads, T, C / heads).
        query, key, value = self.project(inputs).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key = self.query_norm(query), self.key_norm(key)
        if self.rotary:
            first_position = cache[1].shape[2] if cache else 0
            query, key = rotate(query, first_position), rotate(key, first_position)
        if cache:
            key, value = torch.cat([cache[1], key], dim=2), torch.cat([cache[2], value], dim=2)
        attended = scaled_dot_product_attention(query, key, value, is_causal=cache is None)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x), (history, key, value)


class Llama(nn.Module):
    """Attention with rotary positions, RMSNorm and SwiGLU, after a short causal convolution.

    Without `rotary` it has no position encoding. `conv` is the convolution's size, and 0 leaves it out.
    """

    def __init__(
        self,
        vocab_size: int,
        width: int = 32,
        depth: int = 2,
        heads: int = 2,
        rotary: bool = True,
        rms_norm: bool = True,
        swiglu: bool = True,
        qk_norm: bool = False,
        conv: int = 3,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if min(width, depth, heads) < 1 or width % (2 * heads) or conv < 0:
            raise ValueError(
                f"width must be a multiple of 2 * heads, depth at least 1 and conv at least 0, got {width=}, "
                f"{heads=}, {depth=}, {conv=}"
            )
        norm: Callable[[int], nn.Module] = nn.RMSNorm if rms_norm else nn.LayerNorm
        self.embed = nn.Embedding(vocab_size, width)
        self.blocks = nn.ModuleList(
            Block(width, heads, norm, rotary, swiglu, qk_norm, conv, dropout) for _ in range(depth)
        )
        self.head = nn.Sequential(norm(width), nn.Linear(width, vocab_size, bias=False))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.predict(tokens, None)[0]

    def step(self, token: Tensor, state: list[Cache] | None) -> tuple[Tensor, list[Cache]]:
        logits, state = self.predict(token[:, None], state)
        return logits[:, 0], state

    def predict(self, tokens: Tensor, state: list[Cache] | None) -> tuple[Tensor, list[Cache]]:
        x, caches = self.embed(tokens), []
        for index, block in enumerate(self.blocks):
            x, cache = block(x, state[index] if state else None)
            caches.append(cache)
        return self.head(x), caches


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    register("llama", Llama, kind="sequence", width="width")
