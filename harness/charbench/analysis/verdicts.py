"""Significance tests for pairs of rows, and the reason for each pair that is too close to call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from charbench.analysis.statistics import DifferenceEstimator, RowSample
from charbench.data.arrays import Ints
from charbench.schema.table import LOSS_METRIC, Comparison, LimitingFactor, TieReason, Verdict

SMALL_DIFFERENCE = 0.025
"""A difference is small if its whole interval lies within this many nats of 0, which is 2.5% of perplexity.

For a metric it is that fraction of the larger of the two values.
"""

_MAX_MARGIN_RATIO = 0.75  # more seeds help if they can shrink an interval to this fraction of its width

# A row with a smaller fraction of its pair's seed variance gets no more seeds. The value is low because a
# row whose first seeds agree by chance would otherwise keep its underestimated variance.
_MIN_VARIANCE_FRACTION = 0.02


@dataclass(frozen=True)
class ComparisonInput:
    """The samples of one metric for all finished rows."""

    metric: str
    split: str
    samples: Sequence[RowSample]
    single_seed_rows: frozenset[int]  # the rows whose seed variance is unknown
    seed_counts: Sequence[int]  # that a row may have. With more than one, seeds are added where needed
    higher_is_better: bool = False
    engine_conflicts: frozenset[tuple[int, int]] = frozenset()  # each pair has the lower index first
    baseline_rows: frozenset[int] = frozenset()

    def has_engine_conflict(self, first: int, second: int) -> bool:
        return (min(first, second), max(first, second)) in self.engine_conflicts

    @cached_property
    def estimator(self) -> DifferenceEstimator:
        return DifferenceEstimator(self.samples, self.baseline_rows)


class ComparisonIndex:
    """The comparisons of one metric, indexed by their two rows in either order."""

    def __init__(self, comparisons: list[Comparison]) -> None:
        self._by_rows = {(pair.a, pair.b): pair for pair in comparisons}

    def get_comparison(self, first: int, second: int) -> Comparison:
        return self._by_rows[min(first, second), max(first, second)]

    def is_significant(self, first: int, second: int) -> bool:
        return self.get_comparison(first, second).verdict is not Verdict.TOO_CLOSE


@dataclass(frozen=True)
class LeaderComparison:
    """The comparisons of a ranking's first row, the leader, with each of the other rows."""

    leader: int
    comparisons: dict[int, Comparison]  # keyed by the other row, in rank order

    @classmethod
    def from_ranking(cls, ranked: Sequence[int], pairs: ComparisonIndex) -> LeaderComparison:
        first, *others = ranked
        return cls(first, {other: pairs.get_comparison(first, other) for other in others})

    @property
    def tied_rows(self) -> list[int]:
        """The rows that rank between the leader and the first row that it beats."""
        return list(
            takewhile(lambda row: self.comparisons[row].verdict is Verdict.TOO_CLOSE, self.comparisons)
        )

    @property
    def beaten_rows(self) -> list[int]:
        return [row for row, pair in self.comparisons.items() if pair.verdict is not Verdict.TOO_CLOSE]

    @property
    def inconclusive_rows(self) -> list[int]:
        """The rows that the leader does not beat, although they rank below one that it beats."""
        classified = {*self.tied_rows, *self.beaten_rows}
        return [row for row in self.comparisons if row not in classified]

    def filter_by_reason(self, rows: Sequence[int], reason: TieReason) -> list[int]:
        """Return those of `rows` whose comparison with the leader has this `reason`."""
        return [row for row in rows if self.comparisons[row].reason is reason]


def compare_pairs(comparison_input: ComparisonInput, a: Ints, b: Ints) -> list[Comparison]:
    """Return the comparison of rows `a[i]` and `b[i]` for each i."""
    differences = comparison_input.estimator.estimate_differences(a, b)
    single_seed_rows = list(comparison_input.single_seed_rows)
    has_engine_conflict = np.fromiter(
        map(comparison_input.has_engine_conflict, a.tolist(), b.tolist(), strict=True), bool
    )
    is_testable = ~(np.isin(a, single_seed_rows) | np.isin(b, single_seed_rows) | has_engine_conflict)
    seeds_help = ~is_testable | (differences.min_margin <= _MAX_MARGIN_RATIO * differences.margin)

    # Retesting a pair with more seeds raises its false-positive rate, so count the possible tests.
    was_extended = np.array(
        [sample.seed_count > comparison_input.seed_counts[0] for sample in comparison_input.samples]
    )
    test_counts = np.where(
        seeds_help | was_extended[a] | was_extended[b], len(comparison_input.seed_counts), 1.0
    )
    is_significant = differences.find_significant(is_testable, test_counts)

    magnitudes = np.abs([sample.mean for sample in comparison_input.samples])
    small_threshold = SMALL_DIFFERENCE * (
        1 if comparison_input.metric == LOSS_METRIC else np.maximum(magnitudes[a], magnitudes[b])
    )
    is_small = is_testable & (np.abs(differences.value) + differences.margin <= small_threshold)

    comparisons = []
    for index, (first, second) in enumerate(zip(a.tolist(), b.tolist(), strict=True)):
        value, margin = float(differences.value[index]), float(differences.margin[index])
        verdict, reason, needs_more = Verdict.TOO_CLOSE, None, None
        if has_engine_conflict[index]:
            reason = TieReason.ENGINE
        elif is_significant[index]:
            verdict = Verdict.BETTER if (value > 0) == comparison_input.higher_is_better else Verdict.WORSE
        elif is_small[index] or _is_duplicate(
            comparison_input.samples[first], comparison_input.samples[second]
        ):
            reason = TieReason.SMALL
        else:
            reason, needs_more = (
                TieReason.NOISY,
                LimitingFactor.SEEDS if seeds_help[index] else LimitingFactor.ITEMS,
            )
        estimate = value, value - margin, value + margin
        comparisons.append(
            Comparison(
                first,
                second,
                comparison_input.split,
                *estimate,
                verdict,
                comparison_input.metric,
                reason,
                needs_more,
            )
        )
    return comparisons


def _is_duplicate(first: RowSample, second: RowSample) -> bool:
    """Return True if both rows have the same loss on every item, or one metric value in all runs."""
    if abs(first.mean - second.mean) > first.resolution:
        return False
    if len(first.residuals):
        return bool(np.abs(first.residuals - second.residuals).sum() <= first.resolution)
    return (
        min(first.seed_count, second.seed_count) > 1 and not first.seed_variance and not second.seed_variance
    )


def select_rows_needing_seeds(comparison_input: ComparisonInput, comparisons: list[Comparison]) -> set[int]:
    """Return the rows whose seed variance contributes to a pair that more seeds would resolve."""
    variances, rows = comparison_input.estimator.compute_seed_variances(), set()
    for pair in comparisons:
        if pair.needs_more is LimitingFactor.SEEDS:
            min_variance = _MIN_VARIANCE_FRACTION * (variances[pair.a] + variances[pair.b])
            rows |= {row for row in (pair.a, pair.b) if variances[row] > min_variance}
    return {
        row for row in rows if comparison_input.samples[row].seed_count < comparison_input.seed_counts[-1]
    }
