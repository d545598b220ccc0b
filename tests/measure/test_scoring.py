import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from charbench.data.split import build_item_split, split_items
from charbench.measure.sampling import Sampler, SamplingOptions
from charbench.measure.scoring import compute_token_losses
from support import MODELS, NAMES, compute_loss, load_installed, make_builder, make_corpus, train_network


@pytest.mark.parametrize("model", MODELS)
def test_loss_does_not_depend_on_the_batch_size(model):
    network = make_builder(model).build(0)
    train_network(network, steps=3)
    assert [compute_loss(network, make_corpus().val, rows) for rows in (1, 37)] == pytest.approx(
        [compute_loss(network, make_corpus().val)] * 2, abs=1e-6
    )


def test_loss_is_summed_over_every_token_and_divided_once():
    items = ["ab", "ab", "b", "abbba"]
    data = build_item_split(["ab"], items).corpus
    network = make_builder("mlp", data, context=2).build(0)
    nats = []
    for item in items:
        tokens = [0, 0, *(" ab".index(char) for char in item), 0]
        for end in range(2, len(tokens)):
            nats.append(
                -network.compute_logits(torch.tensor([tokens[end - 2 : end]]))
                .log_softmax(1)[0, tokens[end]]
                .item()
            )
    assert compute_loss(network, data.val) == pytest.approx(math.fsum(nats) / 14)


class SlidingWindow(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.window = load_installed("models")["mlp"].factory(vocab_size)

    def forward(self, tokens):
        windows = functional.pad(tokens, (7, 0)).unfold(1, 8, 1)
        return self.window(windows.flatten(0, 1)).unflatten(0, tokens.shape)


def test_a_window_model_written_as_a_sequence_model_gets_the_same_loss():
    window, sequence = make_builder("mlp").build(0), make_builder(SlidingWindow, kind="sequence").build(0)
    assert compute_token_losses(sequence, make_corpus().val) == pytest.approx(
        compute_token_losses(window, make_corpus().val), abs=1e-5
    )


@pytest.mark.parametrize("model", ["ngram", "mlp", "wavenet", "lstm", "transformer"])
def test_sampled_and_exact_overlap_agree(model):
    data = split_items([name[:3] for name in NAMES[:400]], "distinct").corpus
    network = make_builder(model, data).build(0)
    train_network(network, data, steps=200)
    exact = np.exp(-data.train.units.sum_losses(compute_token_losses(network, data.train))).sum()
    train_items = set(data.decode_units(data.train))
    samples = Sampler(network, 0).sample_items(8000, SamplingOptions(network.window.length))
    sampled_overlap = np.mean([item in train_items for item in data.decode_units(samples)])
    assert exact > 0.1
    assert sampled_overlap == pytest.approx(exact, abs=4 * math.sqrt(exact * (1 - exact) / 8000))


def test_sampling_with_step_matches_sampling_with_forward():
    network = make_builder("gru").build(0)
    train_network(network)
    forward, network.module.forward = network.module.forward, None
    stepped = Sampler(network, 0).sample_items(50, SamplingOptions(12))
    network.module.forward, network.module.step = forward, None
    assert (
        stepped.tokens.tolist() == Sampler(network, 0).sample_items(50, SamplingOptions(12)).tokens.tolist()
    )


@pytest.mark.parametrize("temperature", [0, 1e-60, 1e60, math.inf])
def test_top_k_draws_only_the_likeliest_tokens_at_any_temperature(temperature):
    network = make_builder("bigram").build(0)
    best, second = network.compute_logits(torch.zeros(1, 1).long()).topk(2).indices[0].tolist()
    samples = Sampler(network, 0).sample_items(50, SamplingOptions(1, temperature, top_k=2))
    assert set(samples.tokens[samples.starts].tolist()) == ({best} if temperature < 1 else {best, second})
