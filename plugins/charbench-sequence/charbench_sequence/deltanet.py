"""Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024): a linear recurrence whose state maps keys to values.

At each position the state S decays by a factor a, and moves a fraction b of the way to a new value:

    S <- a S + k (b (v - a S^T k))^T,    output = S^T q
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize, silu

from charbench import hookimpl
from charbench_sequence.llama import CausalConvolution, FeedForward

_CHUNK_LENGTH = 64  # positions that are computed in parallel

State = tuple[Tensor, Tensor]  # one block's latest convolution inputs, and its S


def apply_delta_rule(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, rate: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the outputs at all positions of a chunk, and S after it.

    `query`, `key` and `value` are (B, heads, T, D), `log_decay` and `rate` (B, heads, T, 1), and `memory` is
    S, (B, heads, D, D). Each correction depends linearly on the earlier ones, so all of them solve one
    triangular system.
    """
    log_total = log_decay.cumsum(2)
    decay = (log_total - log_total.mT).tril().exp().tril()  # [t, s] is the decay from position s to t
    system = rate * decay * (key @ key.mT)  # its diagonal is taken to be 1
    errors = rate * (value - log_total.exp() * key @ memory)
    corrections = torch.linalg.solve_triangular(
        system.float(), errors.float(), upper=False, unitriangular=True
    )
    outputs = log_total.exp() * query @ memory + (decay * (query @ key.mT)) @ corrections
    return outputs, log_total[:, :, -1:].exp() * memory + (key.mT * decay[:, :, -1:]) @ corrections


class Block(nn.Module):
    def __init__(self, width: int, heads: int, conv: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.conv = nn.RMSNorm(width), CausalConvolution(width, conv)
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.gates = nn.Linear(width, 2 * heads)
        with torch.no_grad():  # the heads start with memories of about 20 to 150 positions
            self.gates.bias[:heads] = torch.linspace(3, 5, heads)
        self.output_norm = nn.RMSNorm(width // heads)
        self.merge = nn.Sequential(nn.Linear(width, width, bias=False), nn.Dropout(dropout))
        self.feed = nn.Sequential(nn.RMSNorm(width), FeedForward(width), nn.Dropout(dropout))

    def forward(self, x: Tensor, state: State | None) -> tuple[Tensor, State]:
        inputs, history = self.conv(self.norm(x), state[0] if state else None)
        query, key, value = (
            silu(self.project(inputs)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        decay, rate = self.gates(inputs).unflatten(2, (2, self.heads, 1)).permute(2, 0, 3, 1, 4)
        streams = normalize(query, dim=-1), normalize(key, dim=-1), value, logsigmoid(decay), rate.sigmoid()
        memory = state[1] if state else x.new_zeros(len(x), self.heads, key.shape[-1], key.shape[-1])
        outputs = []
        for chunk in zip(*(stream.split(_CHUNK_LENGTH, dim=2) for stream in streams), strict=True):
            output, memory = apply_delta_rule(*chunk, memory=memory)  # type: ignore[misc]
            outputs.append(output)
        x = x + self.merge(self.output_norm(torch.cat(outputs, dim=2)).transpose(1, 2).flatten(2))
        return x + self.feed(x), (history, memory)


class DeltaNet(nn.Module):
    """A gated linear recurrence that trains in parallel, and samples with a state of fixed size."""

    def __init__(
        self,
        vocab_size: int,
        width: int = 32,
        depth: int = 2,
        heads: int = 2,
        conv: int = 3,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if min(width, depth, heads, conv) < 1 or width % heads:
            raise ValueError(
                f"width must be a multiple of heads, and depth and conv at least 1, got {width=}, {heads=}, "
                f"{depth=}, {conv=}"
            )
        self.embed = nn.Embedding(vocab_size, width)
        self.blocks = nn.ModuleList(Block(width, heads, conv, dropout) for _ in range(depth))
        self.head = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, vocab_size, bias=False))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.predict(tokens, None)[0]

    def step(self, token: Tensor, state: list[State] | None) -> tuple[Tensor, list[State]]:
        logits, state = self.predict(token[:, None], state)
        return logits[:, 0], state

    def predict(self, tokens: Tensor, state: list[State] | None) -> tuple[Tensor, list[State]]:
        x, new_state = self.embed(tokens), []
        for index, block in enumerate(self.blocks):
            x, block_state = block(x, state[index] if state else None)
            new_state.append(block_state)
        return self.head(x), new_state


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    register("deltanet", DeltaNet, kind="sequence", width="width")
