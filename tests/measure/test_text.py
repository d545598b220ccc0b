"""Scoring, sampling and the audit on running text."""

import numpy as np
import pytest
import torch
from torch import nn

from charbench.data.split import split_text
from charbench.errors import ModelError
from charbench.measure import split_scores
from charbench.measure.context import compute_loss_by_context
from charbench.measure.sampling import Sampler, SamplingOptions
from charbench.measure.scoring import compute_token_losses
from charbench.training.timers import PhaseTimer
from support import MODELS, check_model, compute_loss, make_builder, make_text_corpus, train_network


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"order": 2, "smoothing": "additive"}, 2.4820),
        ({"order": 3}, 2.0381),
        ({"order": 6}, 1.5226),
        ({"order": 8}, 1.5192),
    ],
)
def test_ngram_has_the_known_losses_on_shakespeare(public_data_directory, options, expected):
    data = split_text((public_data_directory / "text" / "shakespeare.txt").read_text(), "ordered").corpus
    network = make_builder("ngram", data, **options).build(0)
    train_network(network, data)
    assert data.train.token_count == 1_003_854
    assert compute_loss(network, data.val) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_passes_its_checks_on_text(model):
    assert check_model(model, make_text_corpus()) == []


def test_a_stride_of_one_block_scores_consecutive_blocks():
    data = make_text_corpus()
    network = make_builder("gpt", data, window=(25, 25)).build(0)
    train_network(network, data, 5)
    stream = torch.tensor([0, *data.val.tokens.tolist()])
    logits = network.module(stream[:-1].view(-1, 25))
    expected = nn.functional.cross_entropy(logits.flatten(0, 1), stream[1:])
    assert compute_loss(network, data.val) == pytest.approx(expected.item(), abs=1e-5)


def test_leak_only_late_in_a_block_is_detected():
    class Leaky(nn.Embedding):
        def __init__(self, vocab_size):
            super().__init__(vocab_size, vocab_size)

        def forward(self, tokens):
            is_late = (torch.arange(tokens.shape[1]) > 20)[:, None]
            return super().forward(tokens) + is_late * super().forward(tokens.roll(-1, 1))

    with pytest.raises(ModelError, match="sees the future"):
        check_model(Leaky, make_text_corpus(), kind="sequence")


@pytest.mark.parametrize("model", ["lstm", "gpt", "transformer", "wavenet"])
def test_incremental_and_full_context_sampling_agree_beyond_the_block(model):
    data = make_text_corpus()
    network = make_builder(model, data, window=(8, 4)).build(0)
    options = SamplingOptions(30, prefix=tuple(data.val.tokens[:11].tolist()))
    stepped = np.array(Sampler(network, 0).sample_passages(3, options, data))
    network.module.step = None
    assert (np.array(Sampler(network, 0).sample_passages(3, options, data)) == stepped).all()
    assert stepped.shape == (3, 30)
    assert stepped.min() > 0


def test_ngram_loss_falls_with_context_and_ends_at_the_val_loss():
    data = make_text_corpus()
    network = make_builder("ngram", data, order=4).build(0)
    train_network(network, data)
    val_loss = compute_loss(network, data.val)
    contexts, losses = zip(
        *compute_loss_by_context(network, data, compute_token_losses(network, data.val), val_loss),
        strict=True,
    )
    assert contexts == (1, 2, 3)
    assert losses[0] > losses[1] > losses[2] == pytest.approx(val_loss)


def test_sampled_train_loss_covers_the_whole_text(monkeypatch):
    data = split_text("a" * 9000 + "abc" * 1000 + "acb" * 1000 + "cab" * 1000, "in order").corpus
    network = make_builder("ngram", data, order=2).build(0)
    train_network(network, data)
    monkeypatch.setattr(split_scores, "SAMPLED_TOKENS", 2048)
    scores = split_scores.score_corpus(network, data, PhaseTimer()).splits
    assert len(scores["train"].token_losses) < 2048
    assert scores["train"].loss == pytest.approx(compute_loss(network, data.train), abs=0.03)
    assert scores["val"].loss == compute_loss(network, data.val)
