"""Tests of the statistics on simulated studies with known ground truth."""

from functools import partial

import numpy as np
import pytest
from scipy import fft, stats

from charbench.analysis.statistics import (
    DifferenceEstimator,
    apply_holm_correction,
    build_loss_sample,
    build_metric_sample,
    estimate_mean_difference,
)
from measure_verdicts import (
    DIFFERENT_CONTRASTS,
    DIFFERENT_ROWS,
    EQUAL_CONTRASTS,
    EQUAL_ROWS,
    GroundTruth,
    SimulatedStudy,
    apply_auto_seeds,
    apply_fixed_seeds,
    apply_to_contrasts,
    apply_welch_holm,
    assume_independence,
    estimate_error_and_power,
    make_text_truth,
    select_contrasts,
)

TRIALS = 1500


def compute_tolerance(trials):
    """Return three standard errors of a proportion near 5%."""
    return 3 * (0.05 * 0.95 / trials) ** 0.5


def compute_interval_and_p(*samples):
    result = DifferenceEstimator(samples).estimate_differences(np.array([0]), np.array([1]))
    return result.value[0] - result.margin[0], result.value[0] + result.margin[0], result.p[0]


REGIMES = {  # the standard deviations of seed, model by item, and seed by item
    "items dominate": (0.001, 0.15, 0.08),
    "both matter": (0.01, 0.15, 0.08),
    "seeds dominate": (0.05, 0.05, 0.05),
}


@pytest.mark.parametrize("seeds", [3, 8])
@pytest.mark.parametrize("regime", REGIMES)
def test_the_interval_has_95_percent_coverage(regime, seeds):
    seed_sd, *item_sds = REGIMES[regime]
    random, truth = np.random.default_rng(0), GroundTruth((2.0, 2.03), [seed_sd] * 2, *item_sds)
    result = [
        compute_interval_and_p(
            *SimulatedStudy(truth, random, seeds, items=400).build_comparison_input().samples
        )
        for _ in range(TRIALS)
    ]
    coverage = np.mean([low <= -0.03 <= high for low, high, _ in result])
    # Where seeds dominate this is Welch's interval, which covers 96.5% for two samples of three.
    expected = 0.965 if (regime, seeds) == ("seeds dominate", 3) else 0.95
    assert coverage == pytest.approx(expected, abs=compute_tolerance(TRIALS))


@pytest.mark.parametrize("copies", [2, 5])
@pytest.mark.parametrize("seeds", [2, 3])
@pytest.mark.parametrize("seed_sd", [0, 0.004, 0.02])
def test_identical_models_have_a_false_positive_rate_of_at_most_5_percent(seed_sd, seeds, copies):
    error_rate, _ = estimate_error_and_power(
        GroundTruth([2.0] * copies, [seed_sd] * copies), apply_fixed_seeds, seeds, TRIALS
    )
    assert error_rate <= 0.05 + compute_tolerance(TRIALS)


@pytest.mark.parametrize(
    ("name", "rule", "seeds"),
    [
        ("5 equal rows, each twice as noisy as the last", apply_fixed_seeds, 3),
        ("1 equal pair among 5 rows, one 3 times as noisy", apply_fixed_seeds, 3),
        ("2 equal rows", apply_auto_seeds, 12),
        ("2 equal rows, one 4 times as noisy", apply_auto_seeds, 12),
    ],
)
def test_neither_unequal_noise_nor_added_seeds_make_more_false_verdicts(name, rule, seeds):
    error_rate, _ = estimate_error_and_power(EQUAL_ROWS[name], rule, seeds, TRIALS)
    assert error_rate <= 0.05 + compute_tolerance(TRIALS)


def test_variance_pooling_and_added_seeds_each_increase_power():
    truth = DIFFERENT_ROWS["8 rows, 4 apart"]
    rules = (apply_welch_holm, 3), (apply_fixed_seeds, 3), (apply_auto_seeds, 12)
    welch_power, pooled_power, auto_seed_power = (
        estimate_error_and_power(truth, *rule, 150)[1] for rule in rules
    )
    assert welch_power + 0.2 < pooled_power < 0.98 < auto_seed_power


def test_a_baseline_gains_power_and_keeps_false_verdicts_under_5_percent():
    against_baseline, among_all_pairs = (
        partial(restrict, apply_fixed_seeds) for restrict in (apply_to_contrasts, select_contrasts)
    )
    truth = EQUAL_CONTRASTS["5 equal rows, one 10 times as noisy"]  # which is the baseline
    assert estimate_error_and_power(truth, against_baseline, 2, TRIALS)[0] <= 0.04
    truth = DIFFERENT_CONTRASTS["7 changes, one of 4 seed deviations"]
    power, plain_power = (
        estimate_error_and_power(truth, rule, 3, 150)[1] for rule in (against_baseline, among_all_pairs)
    )
    assert power > plain_power + 0.1


def test_seeds_are_added_only_to_the_rows_that_make_a_verdict_noisy():
    study = SimulatedStudy(
        GroundTruth([2.0, 2.4, 2.8, 2.8], [0.001, 0.001, 0.001, 2.0]), np.random.default_rng(0), 12
    )
    apply_auto_seeds(study)
    assert study.seeds == [3, 3, 3, 12]


def test_without_seed_variance_the_interval_equals_the_paired_t_test():
    first, second = np.random.default_rng(2).normal(2, 0.3, (2, 1, 50))
    ones = np.ones(50, int)
    result = compute_interval_and_p(*(build_loss_sample(losses, ones, ones) for losses in (first, second)))
    expected = stats.ttest_rel(first[0], second[0])
    assert result == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_a_metrics_interval_equals_welchs_test():
    first, second = np.array([1.0, 1.2, 1.1, 0.7]), np.array([1.5, 1.3, 1.7, 1.4, 3.0])
    expected = stats.ttest_ind(first, second, equal_var=False)
    result = compute_interval_and_p(build_metric_sample(first), build_metric_sample(second))
    assert result == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_repeated_items_do_not_narrow_the_interval():
    losses, lengths = np.random.default_rng(3).normal(9, 1, (2, 3, 40)), np.full(40, 5)
    once, repeated = (
        compute_interval_and_p(
            *(build_loss_sample(row_losses, np.full(40, repeat_count), lengths) for row_losses in losses)
        )
        for repeat_count in (1, 50)
    )
    assert repeated == pytest.approx(once)


def test_holm_stops_at_the_first_p_that_is_too_large():
    assert apply_holm_correction(np.array([0.04, 0.001, 0.03])).tolist() == [False, True, False]
    assert apply_holm_correction(np.array([0.04, 0.001, 0.02])).tolist() == [True, True, True]


def test_the_mean_difference_interval_equals_students_t_test():
    base, new = [1.0, 1.2, 1.1], [1.5, 1.3, 1.7, 1.4]
    result = estimate_mean_difference(base, new)
    assert (result.low, result.high) == pytest.approx(stats.ttest_ind(new, base).confidence_interval())
    assert estimate_mean_difference([1.0], [2.0], min_variance=0.5).high == pytest.approx(
        1 + stats.t.ppf(0.975, 4)
    )


@pytest.mark.parametrize(
    ("stretches", "correlation", "rule", "seeds", "max_error_rate"),
    [
        (55, 0.25, apply_fixed_seeds, 3, 0.06),
        (55, 0.7, apply_fixed_seeds, 3, 0.08),
        (55, 0.7, apply_auto_seeds, 12, 0.08),
        (8, 0.25, apply_fixed_seeds, 12, 0.06),
    ],
)
def test_correlated_stretches_rarely_give_a_false_verdict(
    stretches, correlation, rule, seeds, max_error_rate
):
    assert (
        estimate_error_and_power(make_text_truth(stretches, correlation), rule, seeds, TRIALS)[0]
        <= max_error_rate
    )


def test_serial_correlation_breaks_the_list_rule_and_the_text_rule_keeps_its_power():
    assert estimate_error_and_power(make_text_truth(55, 0.7), assume_independence, 3, 200)[0] > 0.3
    assert estimate_error_and_power(make_text_truth(55, 0.7, gap=6), apply_fixed_seeds, 3, 200)[1] > 0.95


@pytest.mark.parametrize("seeds", [1, 12])
@pytest.mark.parametrize(("stretches", "term_count"), [(2, 1), (3, 2), (8, 2), (55, 5), (100, 8)])
def test_without_seed_variance_a_text_gets_the_t_test_on_its_first_cosines(stretches, term_count, seeds):
    losses, ones = np.random.default_rng(4).normal(2, 0.3, (2, 1, stretches)), np.ones(stretches, int)
    constant, *terms = fft.dct((losses[0] - losses[1])[0], norm="ortho")[: term_count + 1]
    statistic = constant / np.mean(np.square(terms)) ** 0.5
    samples = [
        build_loss_sample(row_losses.repeat(seeds, 0), ones, ones, is_serial=True) for row_losses in losses
    ]
    assert compute_interval_and_p(*samples)[2] == pytest.approx(2 * stats.t.sf(abs(statistic), term_count))
