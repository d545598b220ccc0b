"""Tests of `bench diff` on made-up losses, whose true differences are known."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import charbench
from charbench.analysis import loss_difference
from charbench.analysis.loss_difference import RowLosses, explain_difference
from charbench.analysis.token_groups import Grouping
from charbench.data import token_losses
from charbench.data.split import build_item_split, build_text_split
from charbench.data.token_losses import TokenLosses
from charbench.schema.difference import GroupKind
from support import FIXTURES, NAMES, make_dialogue

TABLE = charbench.load_results("items", out=FIXTURES / "release-0.2.0" / "results")
ITEMS = build_item_split(NAMES[:300], NAMES[280:1500] + NAMES[300:350] * 3).corpus
TEXT = build_text_split(make_dialogue()[:5000], make_dialogue()[5000:]).corpus


def explain(corpus, *losses):
    """Return the diff of two rows, each given as (seeds, tokens) losses on all of val."""
    units = corpus.val.units
    sides = [
        RowLosses(
            replace(TABLE.rows[-1], label=label, seeds=len(by_seed)),
            list(map(units.sum_losses, by_seed)),
            [TokenLosses.from_split(units, values) for values in by_seed],
        )
        for label, by_seed in zip("AB", losses, strict=True)
    ]
    window = {"block": 64, "stride": 32} if corpus.form == "text" else {}
    return explain_difference(replace(TABLE, data=replace(TABLE.data, **window)), sides, corpus)


@settings(max_examples=10)
@given(
    st.sampled_from([ITEMS, TEXT]),
    st.sampled_from([5000, 2**19]),
    st.sampled_from([5, 200]),
    st.integers(0, 99),
)
def test_each_kinds_contributions_add_up_to_the_whole_difference(corpus, max_losses, max_groups, seed):
    generator, units = np.random.default_rng(seed), corpus.val.units
    first, second = (generator.exponential(2, (seeds, len(corpus.val.tokens))) for seeds in (3, 2))
    with (
        patch.object(token_losses, "MAX_STORED_LOSSES", max_losses),
        patch.object(loss_difference, "_MAX_GROUPS", max_groups),
    ):
        difference = explain(corpus, first, second)
    expected = np.average(first.mean(0) - second.mean(0), weights=np.repeat(units.counts, units.lengths))
    assert difference.difference == pytest.approx(expected)
    assert (difference.sampled_fraction < 1) == (max_losses == 5000)
    for kind in GroupKind:
        groups = difference.select_groups(kind)
        assert sum(group.contribution for group in groups) == pytest.approx(expected)
        assert sum(group.tokens for group in groups) == difference.tokens
        assert len(groups) <= max_groups


def test_the_stored_losses_of_a_long_text_are_bounded_and_come_from_every_stretch():
    corpus = build_text_split("ab", "ab" * 1_000_000).corpus
    losses = TokenLosses.from_split(corpus.val.units, np.arange(2e6))
    assert 0.99 * 2**19 < len(losses.values) <= 2**19
    assert losses.values[losses.starts].tolist() == corpus.val.units.starts.tolist()
    assert losses.values.tolist() == losses.list_indexes(corpus.val.units).tolist()


def test_a_groups_interval_covers_its_true_contribution_over_items_and_seeds():
    corpus, generator = (
        build_item_split(NAMES[:50], ["ab" + name for name in NAMES[:40]]).corpus,
        np.random.default_rng(0),
    )
    is_first = corpus.val.units.compute_positions() == 0
    covered = []
    for _ in range(150):
        noise = generator.normal(0, 1, (2, 1, len(is_first))) + generator.normal(0, 0.3, (2, 4, 1))
        with patch.object(
            loss_difference, "group_tokens", lambda *_: {GroupKind.POSITION: Grouping(["1"], 1 - is_first)}
        ):
            (group,) = explain(corpus, 5 + noise[0] + is_first, 5 + noise[1]).groups
        covered.append(group.low < is_first.mean() < group.high)
    assert 0.9 < np.mean(covered) < 0.995


def test_a_gain_on_repeated_words_is_called_copying_and_one_on_trained_words_remembering():
    generator = np.random.default_rng(0)
    words = ["".join(generator.choice(list("abcdefghijklmnopqrstuvwxyz"), 12)) for _ in range(120)]
    trained, repeated = words[:60], words[60:]
    val = "".join(f"{new} {new} {old} " for new, old in zip(repeated, trained, strict=True))
    corpus = build_text_split(" ".join(trained), val).corpus
    positions = np.arange(len(val)) % 39
    first, second = np.full((2, 2, len(val)), 3.0)
    first[:, (positions >= 18) & (positions < 25)] = 0  # the end of the repeated word
    second[:, (positions >= 31) & (positions < 38)] = 0  # the end of the trained word
    difference = explain(corpus, first, second)
    by_source = {group.label: group.contribution for group in difference.select_groups(GroupKind.SOURCE)}
    assert by_source == pytest.approx({"copying": -21 / 39, "remembering": 21 / 39, "generalising": 0})
    assert "A gains most by copying (0.538)" in difference.summary
    assert "B gains most by remembering (0.538)" in difference.summary
    by_position = {group.label: group.tokens for group in difference.select_groups(GroupKind.POSITION)}
    assert by_position == dict.fromkeys([*map(str, range(1, 13)), "between words"], 180)
