"""The loss audit rejects models that leak information, and accepts valid ones."""

import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from charbench.data.split import build_item_split
from charbench.errors import ModelError
from charbench.measure.overlap import verify_overlap
from support import NAMES, check_model, make_builder, make_corpus, train_network

LONG_ITEMS = ["".join(random.Random(seed).choices("abcd", k=600)) for seed in range(3)]


@pytest.fixture
def loss_audit_only(monkeypatch):
    """Disable the check before training, which would find the same leak sooner."""
    monkeypatch.setattr("charbench.measure.conformance.check_invariance", lambda *_, **__: None)


def make_sequence_model(forward, prepare=lambda module, vocab_size: None):
    class Toy(nn.Module):
        def __init__(self, vocab_size):
            super().__init__()
            self.now, self.other = nn.Embedding(vocab_size, vocab_size), nn.Embedding(vocab_size, vocab_size)
            prepare(self, vocab_size)

        def forward(self, tokens):
            return forward(self, tokens)

    return Toy


def mask_empty_item(logits, value):
    mask = torch.zeros_like(logits, dtype=torch.bool)
    mask[:, 0, 0] = True
    return logits.masked_fill(mask, value)


def test_leak_is_detected_beside_a_huge_logit():
    model = make_sequence_model(lambda toy, x: mask_empty_item(toy.now(x) + toy.other(x.roll(-1, 1)), -1e9))
    with pytest.raises(ModelError, match="sees the future"):
        check_model(model, kind="sequence")


@pytest.mark.parametrize("split_name", ["train", "val", "test"])
def test_leak_late_in_one_long_item_is_detected(split_name, loss_audit_only):
    def forward(toy, x):
        return toy.now(x) + toy.other(x.roll(-1, 1)) * (torch.arange(x.shape[1]) >= 500)[:, None]

    splits = {"train": NAMES[:200], "val": NAMES[200:400], "test": NAMES[400:600]}
    splits[split_name] = splits[split_name] + LONG_ITEMS[:1]
    with pytest.raises(ModelError, match=f"sees the future.* In {split_name}"):
        check_model(make_sequence_model(forward), build_item_split(**splits).corpus, kind="sequence")


def test_leak_of_one_rare_character_is_detected_by_its_low_loss(loss_audit_only):
    data = build_item_split(NAMES[:300], [*NAMES[300:2000], "ab#c"]).corpus
    rare = data.tokenizer.alphabet.index("#") + 1

    def forward(toy, x):
        comes_next = (x.roll(-1, 1) == rare)[..., None]
        return toy.now(x) + 7 * comes_next * (torch.arange(data.vocab_size) == rare)

    with pytest.raises(ModelError, match=r"sees the future.*'#' after 'ab'"):
        check_model(make_sequence_model(forward), data, kind="sequence")


def test_dependence_on_only_large_batches_is_detected():
    model = make_sequence_model(lambda toy, x: toy.now(x) * (1 if len(x) < 100 else 2))
    with pytest.raises(ModelError, match="other rows of the batch"):
        check_model(model, make_corpus(4000), kind="sequence")


def test_training_state_in_a_plain_attribute_is_detected():
    def forward(toy, x):
        if toy.training:
            toy.level = 0.9 * toy.level + 0.1 * toy.now(x).detach().mean((0, 1))
        return toy.now(x) - toy.level

    with pytest.raises(ModelError, match="a new module with the stored weights"):
        check_model(make_sequence_model(forward, lambda toy, _: setattr(toy, "level", 0)), kind="sequence")


def cache_positions(toy, tokens):
    if toy.waves is None or len(toy.waves) < tokens.shape[1]:
        toy.waves = torch.arange(tokens.shape[1])[:, None].cos()
    return toy.now(tokens) * toy.waves[: tokens.shape[1]]


def tie_with_max_norm(toy, vocab_size):
    toy.now.max_norm, toy.head = 1.0, nn.Linear(vocab_size, vocab_size)
    toy.head.weight = toy.now.weight


def run_in_half_precision(toy, tokens):
    with torch.autocast("cpu", torch.bfloat16):
        return toy.head(toy.head(toy.now(tokens))).float()


def make_head_setter(make):
    return lambda toy, vocab_size: setattr(toy, "head", make(vocab_size))


Output = namedtuple("Output", ["logits", "hidden", "attention"])
VALID_MODELS = {
    "max_norm": make_sequence_model(lambda toy, x: toy.head(toy.now(x)), tie_with_max_norm),
    "lazy": make_sequence_model(lambda toy, x: toy.head(toy.now(x)), make_head_setter(nn.LazyLinear)),
    "cache in an attribute": make_sequence_model(cache_positions, lambda toy, _: setattr(toy, "waves", None)),
    "cache in a buffer": make_sequence_model(
        cache_positions, lambda toy, _: toy.register_buffer("waves", torch.empty(0, 1), persistent=False)
    ),
    "cache in an unset buffer": make_sequence_model(
        cache_positions, lambda toy, _: toy.register_buffer("waves", None)
    ),
    "-inf": make_sequence_model(lambda toy, x: mask_empty_item(toy.now(x), -torch.inf)),
    "an attribute": make_sequence_model(lambda toy, x: SimpleNamespace(logits=toy.now(x))),
    "a named tuple": make_sequence_model(lambda toy, x: Output(toy.now(x), x, x)),
    "a dict": make_sequence_model(lambda toy, x: {"logits": toy.now(x)}),
    "no penalty": make_sequence_model(lambda toy, x: (toy.now(x), None)),
    "bfloat16": make_sequence_model(
        run_in_half_precision, make_head_setter(lambda size: nn.Linear(size, size))
    ),
}


@pytest.mark.parametrize("idiom", VALID_MODELS)
def test_valid_model_passes_and_trains_with_averaging(idiom):
    (warning,) = check_model(VALID_MODELS[idiom], kind="sequence")
    assert warning.startswith("other.weight gets no gradient")
    _, intervals = train_network(
        make_builder(VALID_MODELS[idiom], kind="sequence").build(0), steps=60, lr=0.05, average=0.5
    )
    assert intervals[-1].loss < intervals[0].loss


@given(st.floats(0, 1), st.integers(0, 10**6), st.integers(0, 999))
def test_samples_from_the_scored_distribution_confirm_its_overlap(exact, samples, seed):
    assert verify_overlap(exact, np.random.default_rng(seed).binomial(samples, exact), samples) is None


@pytest.mark.parametrize(
    ("exact", "copies", "samples", "symptom"),
    [
        (17_323.0, 0, 0, "add up to"),
        (0.2, 200, 2000, "10.0% of its 2,000 samples"),
        (0.0, 5, 2000, "different distributions"),
    ],
)
def test_statistically_impossible_overlap_is_rejected(exact, copies, samples, symptom):
    with pytest.raises(ModelError, match=symptom):
        verify_overlap(exact, copies, samples)
