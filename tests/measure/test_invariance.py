"""The invariance check detects leaks that are too small or too local for the sampled loss audit."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from charbench.errors import ModelError
from support import check_model, make_text_corpus


def check_mixer(mix, dtype=None, block=64, step=None):
    class Mixer(nn.Module):
        def __init__(self, vocab_size):
            super().__init__()
            self.embed, self.head = nn.Embedding(vocab_size, 16), nn.Linear(16, vocab_size)
            if step:
                self.step = lambda token, state: (
                    self.project(step(self.embed(token), state or 0)),
                    (state or 0) + 1,
                )

        def project(self, x):
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                return self.head(x).float()

        def forward(self, tokens):
            return self.project(mix(self.embed(tokens)))

    return check_model(Mixer, make_text_corpus(), kind="sequence", window=(block, block))


@settings(max_examples=8)
@given(st.integers(0, 62), st.sampled_from([None, torch.bfloat16]))
def test_leak_at_a_single_position_fails(position, dtype):
    def mix(x):
        return x + 0.02 * x.roll(-1, 1) * (torch.arange(x.shape[1]) == position)[:, None] * (
            x.shape[1] > position + 1
        )

    with pytest.raises(ModelError, match="sees the future"):
        check_mixer(mix, dtype)


@pytest.mark.parametrize(
    ("mix", "symptom"),
    [
        (lambda x: x + 0.02 * x.mean(1, keepdim=True), "sees the future"),
        (lambda x: x * (1 + x.shape[1] / 5000), "or with their number"),
        (lambda x: x + 0.02 * x.roll(1, 0), "other rows of the batch"),
    ],
)
def test_small_leak_fails_under_autocast(mix, symptom):
    with pytest.raises(ModelError, match=symptom):
        check_mixer(mix, torch.bfloat16)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_causal_fft_convolution_passes_although_it_rounds_differently(dtype):
    def convolve(x):
        length = x.shape[1]
        kernel = torch.fft.rfft(0.8 ** torch.arange(length), 2 * length)[:, None]
        return torch.fft.irfft(torch.fft.rfft(x, 2 * length, dim=1) * kernel, dim=1)[:, :length]

    assert check_mixer(convolve, dtype) == []


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_step_is_compared_at_every_position(dtype):
    with pytest.raises(ModelError, match="step disagrees with forward at position 299"):
        check_mixer(
            lambda x: x, dtype, block=300, step=lambda x, position: x * (1 + 0.02 * (position == 299))
        )
