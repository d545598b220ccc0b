"""Measure the false positive rate and the power of verdicts in simulated studies.

    python scripts/measure_verdicts.py [STUDIES] [lists|text|baseline]

docs/verdicts.md has the results, and the tests run smaller simulations with the same code.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import toeplitz
from tabulate import tabulate

from charbench.analysis import statistics
from charbench.analysis.verdicts import ComparisonInput, compare_pairs, select_rows_needing_seeds
from charbench.data.arrays import Floats
from charbench.experiment.settings.definitions import AUTO_SEEDS
from charbench.schema.table import LOSS_METRIC, Verdict

_ITEM_COUNT = 200


@dataclass(frozen=True)
class GroundTruth:
    """The parameters of a simulated study. Standard deviations are in nats per token."""

    means: Sequence[float]
    seed_sds: Sequence[float]  # of the seed effect, for each row
    model_sd: float = 0.0  # of the model-by-item interaction
    noise_sd: float = 0.08  # of the seed-by-item noise
    segment_count: int | None = None  # the number of segments of a running text; None for a list
    correlation: float = 0.0  # between adjacent segments, for every effect that varies along the text


def draw_noise(
    truth: GroundTruth, generator: np.random.Generator, sd: float, shape: tuple[int, ...]
) -> Floats:
    """Draw normal noise. For a text it is a stationary AR(1) process along the last axis."""
    noise = generator.normal(0, sd, shape)
    if not truth.correlation:
        return noise
    return noise @ np.linalg.cholesky(toeplitz(truth.correlation ** np.arange(shape[-1]))).T


class SimulatedStudy:
    """The losses of every row, seed and item. A rule uses the first `seeds[row]` seeds of each row."""

    def __init__(
        self, truth: GroundTruth, generator: np.random.Generator, seeds: int, items: int = _ITEM_COUNT
    ) -> None:
        rows, items = len(truth.means), truth.segment_count or items
        self.is_serial = truth.segment_count is not None
        if self.is_serial:
            self._lengths, self._counts = np.full(items, 1000), np.ones(items, np.int64)
        else:
            self._lengths, self._counts = generator.integers(3, 13, items), generator.geometric(0.8, items)
        difficulties = draw_noise(truth, generator, 0.5, (items,))
        rates = np.array(truth.means)[:, None, None] + difficulties
        rates = rates + draw_noise(truth, generator, truth.model_sd, (rows, 1, items))
        rates = rates + generator.normal(0, 1, (rows, seeds, 1)) * np.array(truth.seed_sds)[:, None, None]
        self._losses = (rates + draw_noise(truth, generator, truth.noise_sd, rates.shape)) * self._lengths
        self.a, self.b = np.triu_indices(rows, 1)
        self.seeds, self.baseline_rows = [seeds] * rows, frozenset[int]()

    def build_comparison_input(self, seed_counts: Sequence[int] = ()) -> ComparisonInput:
        samples = [
            statistics.build_loss_sample(losses[:seeds], self._counts, self._lengths, self.is_serial)
            for losses, seeds in zip(self._losses, self.seeds, strict=True)
        ]
        return ComparisonInput(
            LOSS_METRIC,
            "val",
            samples,
            frozenset(),
            seed_counts or self.seeds[:1],
            baseline_rows=self.baseline_rows,
        )


Rule = Callable[[SimulatedStudy], NDArray[np.bool_]]
"""Returns, for each pair of rows in a study, whether they differ."""


def apply_welch_holm(study: SimulatedStudy) -> NDArray[np.bool_]:
    """Apply Welch's test with Holm's correction, as a baseline."""
    return statistics.apply_holm_correction(
        study.build_comparison_input().estimator.estimate_differences(study.a, study.b).p
    )


def apply_fixed_seeds(study: SimulatedStudy) -> NDArray[np.bool_]:
    comparisons = compare_pairs(study.build_comparison_input(), study.a, study.b)
    return np.array([pair.verdict is not Verdict.TOO_CLOSE for pair in comparisons])


def assume_independence(study: SimulatedStudy) -> NDArray[np.bool_]:
    """Apply the rule for lists to a text, for comparison."""
    study.is_serial = False
    return apply_fixed_seeds(study)


def apply_auto_seeds(study: SimulatedStudy) -> NDArray[np.bool_]:
    study.seeds = [AUTO_SEEDS[0]] * len(study.seeds)
    while True:
        comparison_input = study.build_comparison_input(AUTO_SEEDS)
        comparisons = compare_pairs(comparison_input, study.a, study.b)
        undecided_rows = select_rows_needing_seeds(comparison_input, comparisons)
        if not undecided_rows:
            return np.array([pair.verdict is not Verdict.TOO_CLOSE for pair in comparisons])
        for row in undecided_rows:
            study.seeds[row] = AUTO_SEEDS[AUTO_SEEDS.index(study.seeds[row]) + 1]


def apply_to_contrasts(rule: Rule, study: SimulatedStudy) -> NDArray[np.bool_]:
    """Apply `rule` as `--baseline` does: only to the pairs that have the first row."""
    study.a, study.b = study.a[study.a == 0], study.b[study.a == 0]
    study.baseline_rows = frozenset([0])
    return rule(study)


def select_contrasts(rule: Rule, study: SimulatedStudy) -> NDArray[np.bool_]:
    """Apply `rule` to all pairs, and keep its verdicts on those that have the first row."""
    differs = rule(study)[study.a == 0]
    return apply_to_contrasts(lambda _: differs, study)


def estimate_error_and_power(truth: GroundTruth, rule: Rule, seeds: int, studies: int) -> tuple[float, float]:
    """Return the fraction of studies with a false verdict, and of adjacent unequal rows found to differ."""
    generator, means, errors, detections = np.random.default_rng(1), np.array(truth.means), [], []
    for _ in range(studies):
        study = SimulatedStudy(truth, generator, seeds)
        differs, is_equal = rule(study), means[study.a] == means[study.b]
        errors.append(differs[is_equal].any())
        detections += differs[(study.b == study.a + 1) & ~is_equal].tolist()
    return float(np.mean(errors)), float(np.mean(detections)) if detections else 0.0


# So that the one equal pair is tested at the full significance level.
_SEPARATED_MEANS = (2.0, 2.0, 30.0, 60.0, 90.0)
EQUAL_ROWS = {
    "2 equal rows": GroundTruth([2.0] * 2, [0.02] * 2),
    "2 equal rows, one 4 times as noisy": GroundTruth([2.0] * 2, [0.08, 0.02]),
    "5 equal rows, items dominate": GroundTruth([2.0] * 5, [0.001] * 5, model_sd=0.15),
    "5 equal rows, seeds dominate": GroundTruth([2.0] * 5, [0.02] * 5),
    "5 equal rows, each twice as noisy as the last": GroundTruth([2.0] * 5, [0.01, 0.02, 0.04, 0.08, 0.16]),
    "8 equal rows, each 1.5 times as noisy as the last": GroundTruth(
        [2.0] * 8, [0.01 * 1.5**n for n in range(8)]
    ),
    "5 equal rows, one 10 times as noisy": GroundTruth([2.0] * 5, [0.2] + [0.02] * 4),
    "1 equal pair among 5 rows, one 3 times as noisy": GroundTruth(_SEPARATED_MEANS, [0.06] + [0.02] * 4),
    "1 equal pair among 5 rows, one 10 times as noisy": GroundTruth(_SEPARATED_MEANS, [0.2] + [0.02] * 4),
}
DIFFERENT_ROWS = {
    "2 rows, 4 seed deviations apart": GroundTruth([2.0, 2.08], [0.02] * 2),
    "5 rows, 3 apart": GroundTruth([2 + 0.06 * n for n in range(5)], [0.02] * 5),
    "8 rows, 4 apart": GroundTruth([2 + 0.08 * n for n in range(8)], [0.02] * 8),
    "5 rows, 4 apart but for a wild one": GroundTruth([2.0, 2.08, 2.16, 2.24, 8.0], [0.02] * 4 + [3.0]),
    "5 rows, items dominate": GroundTruth([2 + 0.05 * n for n in range(5)], [0.001] * 5, 0.15),
}


def make_text_truth(
    segment_count: int, correlation: float, gap: float = 0.0, row_count: int = 2
) -> GroundTruth:
    """Return rows whose means are `gap` standard errors apart. The segments cause most of the error."""
    truth = GroundTruth([], [0.002] * row_count, 0.03, 0.01, segment_count, correlation)
    variance_factor = toeplitz(correlation ** np.arange(segment_count)).mean()
    error = (2 * ((truth.model_sd**2 + truth.noise_sd**2 / 3) * variance_factor + 0.002**2 / 3)) ** 0.5
    return replace(truth, means=[2 + gap * error * index for index in range(row_count)])


_TEXTS = [
    (55, 0.0),
    *((segment_count, value) for segment_count in (55, 100, 20, 8, 3, 2) for value in (0.25, 0.7)),
]
EQUAL_TEXT_ROWS = {
    **{f"{count} stretches, correlation {value}": make_text_truth(count, value) for count, value in _TEXTS},
    "55 stretches, 0.7, 5 equal rows": make_text_truth(55, 0.7, row_count=5),
    "55 stretches, 0.7, seeds dominate": replace(make_text_truth(55, 0.7), seed_sds=[0.04] * 2),
}
DIFFERENT_TEXT_ROWS = {
    f"{count} stretches, correlation {value}, {gap} errors apart": make_text_truth(count, value, gap)
    for count, value in [*_TEXTS[:4], (8, 0.25)]
    for gap in (3, 6)
}
_TEXT_RULES = {
    "3 seeds, as a list": (assume_independence, 3),
    "2 seeds": (apply_fixed_seeds, 2),
    "3 seeds": (apply_fixed_seeds, 3),
    "auto": (apply_auto_seeds, AUTO_SEEDS[-1]),
}
_RULES = {
    "2 seeds, plain": (apply_welch_holm, 2),
    "2 seeds": (apply_fixed_seeds, 2),
    "3 seeds, plain": (apply_welch_holm, 3),
    "3 seeds": (apply_fixed_seeds, 3),
    "auto": (apply_auto_seeds, AUTO_SEEDS[-1]),
}

EQUAL_CONTRASTS = {
    **{name: truth for name, truth in EQUAL_ROWS.items() if len(truth.means) > 2},
    "5 equal rows, the baseline 3 times as noisy": GroundTruth([2.0] * 5, [0.06] + [0.02] * 4),
    "5 equal rows, the baseline without seed noise": GroundTruth([2.0] * 5, [0.0] + [0.02] * 4),
    "20 equal rows": GroundTruth([2.0] * 20, [0.02] * 20),
    "5 equal rows, 55 stretches, correlation 0.25": make_text_truth(55, 0.25, row_count=5),
}
DIFFERENT_CONTRASTS = {
    "4 changes, each 3 seed deviations": GroundTruth([2.0] + [2.06] * 4, [0.02] * 5),
    "4 changes, each 4 seed deviations": GroundTruth([2.0] + [2.08] * 4, [0.02] * 5),
    "7 changes, one of 4 seed deviations": GroundTruth([2.0, 2.08] + [2.0] * 6, [0.02] * 8),
    "4 changes, items dominate": GroundTruth([2.0] + [2.05] * 4, [0.001] * 5, 0.15),
}
_CONTRAST_RULES = {
    "3 seeds, all pairs": (partial(select_contrasts, apply_fixed_seeds), 3),
    "2 seeds": (partial(apply_to_contrasts, apply_fixed_seeds), 2),
    "3 seeds": (partial(apply_to_contrasts, apply_fixed_seeds), 3),
    "auto": (partial(apply_to_contrasts, apply_auto_seeds), AUTO_SEEDS[-1]),
}

_TABLES: dict[str, tuple[Mapping[str, tuple[Rule, int]], dict[str, GroundTruth], dict[str, GroundTruth]]] = {
    # For each kind of table: the rules, the equal rows and the different rows.
    "lists": (_RULES, EQUAL_ROWS, DIFFERENT_ROWS),
    "text": (_TEXT_RULES, EQUAL_TEXT_ROWS, DIFFERENT_TEXT_ROWS),
    "baseline": (_CONTRAST_RULES, EQUAL_CONTRASTS, DIFFERENT_CONTRASTS),
}


def main(studies: int, kind: str) -> None:
    rules, equal_rows, different_rows = _TABLES[kind]
    with ProcessPoolExecutor() as pool:
        for title, truths, result_index in (("false verdicts", equal_rows, 0), ("power", different_rows, 1)):
            jobs = {
                name: [
                    pool.submit(estimate_error_and_power, truth, *rule, studies) for rule in rules.values()
                ]
                for name, truth in truths.items()
            }
            rows = [
                [name, *(f"{job.result()[result_index]:.1%}" for job in row_jobs)]
                for name, row_jobs in jobs.items()
            ]
            print(tabulate(rows, [title, *rules], "pipe"), end="\n\n", flush=True)


if __name__ == "__main__":
    for kind in sys.argv[2:] or _TABLES:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000, kind)
