"""Tokenizer plugins: they learn only from train, and losses remain per character."""

import re
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from charbench.contract import TokenizerPlugin
from charbench.data.split import build_item_split, build_text_split, split_text
from charbench.data.tokenizers import Vocabulary
from charbench.errors import InputError
from charbench.measure.scoring import compute_token_losses
from charbench.storage.store import Store
from charbench.worker.tokenization import encode_texts, tokenize_corpus
from support import compute_loss, load_installed, make_builder, make_dialogue, train_network

PAIRS = TokenizerPlugin("pairs", lambda text: re.findall("..?", text, re.DOTALL))
texts = st.text("ab \né猫😀", min_size=1, max_size=30)


@given(st.lists(texts, min_size=2, max_size=6), st.sampled_from(["bytes", "pairs"]), st.booleans())
def test_tokenizers_preserve_units_and_total_loss(strings, name, as_text):
    result = (
        build_text_split("".join(strings), strings[0]) if as_text else build_item_split(strings, strings[:1])
    )
    plugin = PAIRS if name == "pairs" else load_installed("tokenizers")[name]
    corpus = tokenize_corpus(plugin, "here", result.corpus)
    for split, character_split in zip(corpus.splits.values(), result.corpus.splits.values(), strict=True):
        assert corpus.decode_units(split) == result.corpus.decode_units(character_split)
        assert split.units.lengths.tolist() == character_split.units.lengths.tolist()
        losses = np.arange(len(split.tokens), dtype=float)
        assert len(split.to_character_losses(losses)) == len(character_split.tokens)
        assert split.to_character_losses(losses).sum() == pytest.approx(losses.sum())


def test_character_loss_is_the_sum_of_its_byte_losses():
    corpus = tokenize_corpus(
        load_installed("tokenizers")["bytes"], "here", build_text_split("aé猫" * 9, "猫aé").corpus
    )
    network = make_builder("ngram", corpus, order=1, smoothing="additive").build(0)
    train_network(network, corpus)
    one_byte = -np.log((9 + 1) / (54 + 7))  # six bytes and the boundary
    assert corpus.val.to_character_losses(compute_token_losses(network, corpus.val)) == pytest.approx(
        one_byte * np.array([3, 1, 2])
    )
    assert compute_loss(network, corpus.val) == pytest.approx(2 * one_byte)


@given(st.sets(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=4))
def test_vocabulary_is_ambiguous_if_some_text_has_two_encodings(pieces):
    concatenations = [
        "".join(sequence) for count in range(1, 6) for sequence in product(pieces, repeat=count)
    ]
    vocabulary = Vocabulary("ab", tuple(piece.encode() for piece in pieces), None, "here")
    assert vocabulary.is_ambiguous == (len(set(concatenations)) < len(concatenations))


def test_a_tokenizer_learns_from_train_alone_and_gets_no_token_from_val():
    seen = []

    def learn(train_texts, alphabet):
        seen.extend([*train_texts, alphabet])
        return r"\w+|\W"

    plugin = TokenizerPlugin("words", lambda text, learned: re.findall(learned, text), learn)
    corpus = tokenize_corpus(plugin, "here", build_text_split("ab ab", "ab baz").corpus)
    assert seen == ["ab ab", " abz"]
    assert corpus.tokenizer.pieces == (b" ", b"a", b"ab", b"b", b"z")
    assert corpus.val.tokens.tolist() == [3, 1, 4, 2, 5]


def test_long_text_is_chunked_between_words_and_new_text_identically():
    plugin, text = TokenizerPlugin("words", lambda text: re.findall(r"\w+|\W", text)), make_dialogue(150_000)
    corpus = tokenize_corpus(plugin, "here", build_text_split(text, text[:9]).corpus)
    assert corpus.train.token_count == len(plugin.split(text))
    assert (encode_texts(plugin, corpus, [text])[:-1] == corpus.train.tokens).all()
    with pytest.raises(InputError, match="'§' is not in the model's vocabulary"):
        encode_texts(plugin, corpus, ["§"])


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        (str.split, "does not give the text back"),
        (
            lambda text: list(text.lower()),
            "does not give the text back: 'TWO|does not give the text back: 'ONE",
        ),
        (lambda text: list(map(ord, text)), "not numbers"),
    ],
)
def test_lossy_tokenizer_is_rejected(split, cause):
    with pytest.raises(InputError, match=cause):
        tokenize_corpus(
            TokenizerPlugin("lossy", split), "here", split_text(make_dialogue(), "ordered").corpus
        )


def test_a_tokenizer_is_stored_with_its_split(tmp_path):
    corpus = tokenize_corpus(PAIRS, "here", split_text(make_dialogue(), "ordered").corpus)
    stored = Store(tmp_path).save_corpus(corpus)
    assert (stored.tokenizer, stored.tokens_per_character) == (corpus.tokenizer, 0.5)
    assert make_builder("gpt", stored, window=(64, 32)).window.length == 32


UNLEARNED = {
    "pairs": PAIRS,
    "words": TokenizerPlugin("words", lambda text: re.findall(r"\w+|\W", text)),
    "whole": TokenizerPlugin("whole", lambda text: [text]),
    "byte pairs": TokenizerPlugin("byte pairs", lambda text: re.findall(b"..?", text.encode(), re.DOTALL)),
}


@pytest.mark.parametrize("name", UNLEARNED)
@settings(max_examples=10)
@given(st.lists(st.text("ab ", min_size=1, max_size=4), min_size=1, max_size=5), st.booleans())
def test_probabilities_of_all_strings_sum_to_at_most_one(name, train_items, as_text):
    """Score each string in a separate corpus, in which it is the val split."""
    total = 0.0
    for length in [3] if as_text else [1, 2, 3]:
        for string in map("".join, product("ab ", repeat=length)):
            if as_text:
                split = build_text_split("".join(train_items), string, "ab ")
            else:
                split = build_item_split(train_items, [string], ["ab "])
            corpus = tokenize_corpus(UNLEARNED[name], "here", split.corpus)
            # The model knows only a token's position: the first is any piece, and the end follows it.
            piece_count, tokens = corpus.vocab_size - 1, corpus.val.tokens
            total += piece_count ** -float(len(tokens)) if as_text else (len(tokens) == 2) / piece_count
    assert total <= 1 + 1e-9


def test_unseen_word_is_encoded_as_characters_without_learn():
    corpus = tokenize_corpus(UNLEARNED["words"], "here", build_text_split("ab ab", "ab baz").corpus)
    assert corpus.tokenizer.pieces == (b" ", b"a", b"ab", b"b", b"z")
    assert corpus.val.tokens.tolist() == [3, 1, 4, 2, 5]


held_out_strings = st.lists(st.text("abé \n", min_size=1, max_size=40), min_size=1, max_size=3)


@pytest.mark.parametrize("name", [*UNLEARNED, "bytes", "learned"])
@settings(max_examples=4)
@given(held_out_strings, held_out_strings, st.booleans())
def test_replacing_val_and_test_changes_no_trained_weight(name, first, second, as_text):
    learned = TokenizerPlugin(
        "learned", lambda text, pattern: re.findall(pattern, text), lambda *_: r"ab|[\s\S]"
    )
    plugin = (UNLEARNED | load_installed("tokenizers") | {"learned": learned})[name]
    train_strings, weights = ["ab é\nba", "abba ab", "é b"], []
    for held_out in (first, second):
        if as_text:
            split = build_text_split(" ".join(train_strings), "".join(held_out), held_out[0])
        else:
            split = build_item_split(train_strings, held_out, held_out[:1])
        corpus = tokenize_corpus(plugin, "here", split.corpus)
        # Gpt has a weight for each position.
        network = make_builder("gpt", corpus, width=4, depth=1).build(0)
        train_network(network, corpus, steps=2)
        assert np.isfinite(compute_loss(network, corpus.val))
        weights.append(network.get_weights())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
