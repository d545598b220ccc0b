"""The searches on synthetic losses, and their trials' held-out slice and weight decay."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench import Range
from charbench.data.layouts import WindowLayout
from charbench.data.split import build_item_split
from charbench.experiment.search.full_search import SearchSpace, run_full_search
from charbench.experiment.search.short_search import run_short_search
from charbench.experiment.settings.presets import DataSize, compute_weight_decay
from charbench.experiment.study import FinishedTrial
from charbench.schema.recipe import Recipe
from charbench.schema.spec import Failure, Status
from charbench.worker.trial import select_held_out_slice
from support import NAMES, WHOLE_ITEMS


def run_search(search, compute_loss, fraction=1.0, unigram_loss=1000.0):
    """Drive `search`, and return its result and the settings that it tried.

    `compute_loss` takes the settings, and returns a loss, None for a diverged trial, or a `Failure`.
    """
    tried, trials = [], None
    try:
        while True:
            candidates, trials = search.send(trials), []
            for candidate in candidates:
                tried.append({"lr": 0.01, "weight_decay": 0.05} | candidate)
                outcome = compute_loss(**tried[-1])
                if isinstance(outcome, Failure):
                    trials.append(FinishedTrial(tried[-1], None, outcome))
                else:
                    trials.append(
                        FinishedTrial(
                            tried[-1],
                            SimpleNamespace(loss=outcome, share=fraction, unigram_loss=unigram_loss),
                        )
                    )
    except StopIteration as stop:
        return stop.value, tried


def make_quadratic_loss(best_lr, best_decay=0.05):
    def compute_loss(lr, weight_decay, **options):
        return 2 + math.log(lr / best_lr) ** 2 + 0.1 * math.log(weight_decay / best_decay) ** 2

    return compute_loss


@given(st.floats(math.log(2e-4), math.log(4)).map(math.exp))
def test_short_search_finds_a_rate_far_from_its_initial_grid(best_lr):
    best_settings, tried = run_search(run_short_search(0.01), make_quadratic_loss(best_lr))
    assert best_settings["lr"] == pytest.approx(best_lr, rel=0.01)
    assert [trial["lr"] for trial in tried[:3]] == [0.03, 0.06, 0.015]
    assert len(tried) <= 6 + abs(math.log2(best_lr / 0.03))


def test_a_run_that_is_longer_than_its_trials_gets_a_lower_rate():
    assert run_search(run_short_search(0.01), make_quadratic_loss(0.04), fraction=1 / 16)[0] == {"lr": 0.02}


def test_search_selects_a_rate_below_those_that_diverge():
    best_settings, _ = run_search(
        run_short_search(0.01), lambda lr, weight_decay: None if lr > 0.002 else 3 - lr
    )
    assert 0.001 < best_settings["lr"] < 0.0015


def test_search_terminates_if_the_loss_is_constant_or_the_model_crashes():
    best_settings, tried = run_search(run_short_search(0.01), lambda **settings: 2.0)
    assert (best_settings, len(tried)) == ({"lr": 0.03}, 12)
    best_settings, tried = run_search(run_short_search(0.01), lambda **settings: Failure(Status.FAILED, "no"))
    assert (best_settings, len(tried)) == ({}, 3)


RATES_ONLY_SPACE = SearchSpace(["lr", "weight_decay"], 0.01, {}, {})


@pytest.mark.parametrize(
    "make_search", [lambda: run_short_search(0.01), lambda: run_full_search(RATES_ONLY_SPACE, 12)]
)
@pytest.mark.parametrize(("plateau", "noise"), [(2.78, 0.02), (2.45, 0.0005)], ids=["unigram", "bigram"])
@given(st.integers(0, 1000))
def test_search_leaves_a_plateau_of_collapsed_models(make_search, plateau, noise, seed):
    generator = np.random.default_rng(seed)

    def compute_loss(lr, weight_decay):
        if lr > 0.2:
            return None
        if lr > 0.004:
            return plateau + noise * generator.random()
        return 2.2 + 0.05 * math.log(lr / 0.002) ** 2

    assert 0.001 < run_search(make_search(), compute_loss, unigram_loss=2.8)[0]["lr"] < 0.004


def test_search_result_does_not_depend_on_the_optimizers_default_lr():
    def compute_loss(lr, weight_decay):
        return 2 + abs(math.log(lr / 0.02))  # not a parabola, so another grid would give another minimum

    assert (
        len({run_search(run_short_search(default), compute_loss)[0]["lr"] for default in (0.001, 0.01, 0.07)})
        == 1
    )


def test_full_search_starts_with_the_same_grid_for_every_model():
    for best_lr in (0.0001, 0.02, 5):
        assert [
            trial["lr"]
            for trial in run_search(run_full_search(RATES_ONLY_SPACE, 3), make_quadratic_loss(best_lr))[1]
        ] == [
            0.02,
            0.08,
            0.005,
        ]


@pytest.mark.parametrize(("lr", "decay"), [(0.0002, 0.5), (0.03, 0.05), (2.0, 0.004)])
def test_range_is_extended_when_the_best_value_is_at_its_boundary(lr, decay):
    best_settings, tried = run_search(run_full_search(RATES_ONLY_SPACE, 16), make_quadratic_loss(lr, decay))
    assert len({tuple(trial.values()) for trial in tried}) == len(tried) == 16
    assert best_settings["lr"] == pytest.approx(lr, rel=0.2)
    assert decay / 2 < best_settings["weight_decay"] < decay * 2


@pytest.mark.parametrize("count", [6, 30])
def test_a_small_space_is_enumerated(count):
    space = SearchSpace(
        [], math.nan, {"depth": Range(1, 3), "gated": [True, False]}, {"depth": 2, "gated": True}
    )
    best_settings, tried = run_search(
        run_full_search(space, count), lambda depth, gated, **rates: 9 - depth + gated
    )
    assert sorted((trial["depth"], trial["gated"]) for trial in tried) == [
        (depth, gated) for depth in (1, 2, 3) for gated in (False, True)
    ]
    assert best_settings == {"depth": 3, "gated": False}


def test_a_large_option_space_gets_the_same_latin_hypercube_in_every_search():
    options = {"dropout": Range(0.0, 0.8), "depth": Range(0, 80)}
    space = SearchSpace([], math.nan, options, {"dropout": 0.0, "depth": 0})

    def get_first_points():
        defaults, *points = next(run_full_search(space, 9))  # half of the other 8 trials
        assert defaults == space.defaults
        return points

    points = get_first_points()
    assert points == get_first_points()
    assert sorted(point["dropout"] for point in points) == [0.1, 0.3, 0.5, 0.7]
    assert sorted(point["depth"] for point in points) == [10, 30, 50, 70]
    assert {type(value) for point in points for value in point.values()} == {int, float}  # not numpy's


@given(st.integers(1, 14))
def test_full_search_returns_the_best_of_exactly_n_trials_within_the_ranges(count):
    options = {"depth": Range(1, 40), "dropout": Range(0.0, 0.5)}
    space = SearchSpace(["lr", "weight_decay"], 0.01, options, {"depth": 2, "dropout": 0.0})

    def compute_loss(lr, weight_decay, depth, dropout):
        return make_quadratic_loss(0.01)(lr, weight_decay) + 1 / depth - dropout

    best_settings, tried = run_search(run_full_search(space, count), compute_loss)
    assert len({tuple(sorted(trial.items())) for trial in tried}) == len(tried) == count
    assert all(1 <= trial["depth"] <= 40 and 0 <= trial["dropout"] <= 0.5 for trial in tried)
    assert compute_loss(**best_settings) == min(compute_loss(**trial) for trial in tried)


@pytest.mark.parametrize("layout", [WindowLayout(3), WHOLE_ITEMS])
@given(st.lists(st.sampled_from(NAMES[:60]), min_size=1, max_size=120))
def test_short_trial_excludes_its_held_out_slice_and_keeps_the_batch_shapes(layout, items):
    train = build_item_split(items, ["a"]).corpus.train
    scored, held_out = select_held_out_slice(train)
    all_buckets, remaining_buckets = (
        layout.build_buckets(train.expand_repeats(), 16, skipped) for skipped in (0, held_out)
    )
    assert {(bucket.row_count, bucket.width) for bucket in remaining_buckets} <= {
        (bucket.row_count, bucket.width) for bucket in all_buckets
    }

    def count_targets(buckets):
        targets = np.concatenate([bucket.gather(bucket.members)[1].ravel() for bucket in buckets])
        return np.bincount(targets[targets >= 0], minlength=27)

    repeats = np.repeat(train.counts[: len(scored.counts)], scored.lengths)
    slice_counts = np.bincount(scored.tokens, repeats, minlength=27)
    assert (
        count_targets(remaining_buckets) + (slice_counts if held_out else 0) == count_targets(all_buckets)
    ).all()
    assert held_out or len(set(items)) < 3


def test_decay_per_epoch_is_independent_of_lr_and_batch_size():
    def compute_decay_per_epoch(lr, batch_size, tokens=200_000):
        recipe, size = Recipe("any", lr, 0.0, batch_size, "linear"), DataSize(tokens, tokens)
        return lr * compute_weight_decay(recipe, size) * tokens / batch_size

    assert [
        compute_decay_per_epoch(0.005, 512),
        compute_decay_per_epoch(0.3, 512),
        compute_decay_per_epoch(0.02, 128),
    ] == pytest.approx([0.45] * 3, 0.01)
    assert compute_decay_per_epoch(0.02, 16, tokens=2000) > 1
