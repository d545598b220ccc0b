import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from charbench.data.split import build_item_split, split_items
from charbench.measure.scoring import compute_token_losses
from support import compute_loss, make_builder, train_network

words = st.lists(st.text("abcd", min_size=1, max_size=7), min_size=1, max_size=30)


def fit_ngram(data, **options):
    network = make_builder("ngram", data, **options).build(0)
    train_network(network, data)
    return network


@pytest.mark.parametrize(
    ("options", "expected", "tolerance"),
    [
        ({"order": 2, "smoothing": "additive"}, (2.45484, 2.45326, 2.45839, 0.09718), 1e-5),
        ({"order": 3}, (2.1934, 2.2185, 2.2185, 0.1831), 1e-4),
        ({"order": 4}, (1.9304, 2.0564, 2.0579, 0.2592), 1e-4),
        ({"order": 6}, (1.6178, 1.9746, 1.9778, 0.3974), 1e-4),
        ({"order": 8}, (1.5838, 1.9784, 1.9817, 0.4294), 1e-4),
    ],
)
def test_losses_and_overlap_are_the_known_ones(public_data_directory, options, expected, tolerance):
    data = split_items((public_data_directory / "names.txt").read_text().split(), "lecture").corpus
    network = fit_ngram(data, **options)
    overlap = np.exp(-data.train.units.sum_losses(compute_token_losses(network, data.train))).sum()
    actual = [*(compute_loss(network, split) for split in data.splits.values()), overlap]
    assert actual == pytest.approx(expected, abs=tolerance)


@given(words, words, st.integers(1, 5), st.sampled_from([0.1, 1.0]))
def test_additive_smoothing_matches_direct_counting(train_items, val_items, order, alpha):
    def list_ngrams(items):
        texts = ["." * (order - 1) + item + "." for item in items]
        return [text[n : n + order] for text in texts for n in range(len(text) - order + 1)]

    data = build_item_split(train_items, val_items).corpus
    ngram_counts, context_counts = (
        Counter(list_ngrams(train_items)),
        Counter(gram[:-1] for gram in list_ngrams(train_items)),
    )
    nats = [
        -math.log((ngram_counts[ngram] + alpha) / (context_counts[ngram[:-1]] + alpha * data.vocab_size))
        for ngram in list_ngrams(val_items)
    ]
    network = fit_ngram(data, order=order, smoothing="additive", alpha=alpha)
    assert compute_loss(network, data.val) == pytest.approx(np.mean(nats), abs=1e-5)


@given(words, words, st.integers(1, 9))
def test_kneser_ney_distributions_are_normalized_and_positive(train_items, val_items, order):
    data = build_item_split(train_items, [*val_items, "zz"]).corpus
    network = fit_ngram(data, order=order)
    logits = network.compute_logits(network.to_tensor(data.val.gather_contexts(order - 1)))
    assert logits.min() > -50
    assert torch.allclose(logits.exp().sum(1), torch.ones(()), atol=1e-5)


def test_memory_scales_with_the_data_and_not_the_alphabet():
    codes = np.random.default_rng(0).integers(0x4E00, 0x4E00 + 5000, (2000, 8))
    data = split_items(["".join(map(chr, row)) for row in codes], "distinct").corpus
    network = fit_ngram(data, order=8)
    assert sum(tensor.numel() for tensor in network.get_weights().values()) < 5 * 8 * data.train.token_count
    assert compute_loss(network, data.val) < 1.2 * math.log(data.vocab_size)
