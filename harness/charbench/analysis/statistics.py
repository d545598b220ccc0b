"""Differences between rows, with intervals that cover both seed and item variance.

A row's loss is a ratio, summed loss over summed tokens, so an item's residual is its loss minus the mean
loss times its length. Pairing subtracts those residuals item by item.

Neighbouring stretches of a running text are correlated, so their residuals are first projected on a few
low-frequency cosines, which are nearly independent. That is the equal-weighted cosine variance (Lazarus
et al., 2018). The projection is linear, so pairing and the variance between seeds work as they do for items.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtri, stdtr, stdtrit

from charbench.data.arrays import Floats, Ints

SIGNIFICANCE_LEVEL = 0.05
_ROUNDING_ERROR = 1e-6  # float32 arithmetic alone moves a loss this far
# With f degrees of freedom, an approximate p-value may be too small by a factor of 1 + this / f.
_P_VALUE_INFLATION = 0.8
_MAX_POOLED_DOF = 2  # the degrees of freedom that pooling may add
_POOLING_QUANTILE = 0.75  # of the other rows' variances; the median is too low if rows differ in noise
_MAX_VARIANCE_RATIO = 100  # rows whose seed variances differ by this factor or more are not pooled
_MIN_COSINE_TERMS = 2  # with one degree of freedom, hardly any difference would get a verdict


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class RowSample:
    """The mean and the variance components of one metric of one row, over seeds and held-out items."""

    mean: float
    residuals: Floats  # by distinct item or cosine; their squares add up to the mean's variance over items
    seed_variance: float  # of the mean, as observed
    shared_variance: float  # the component of `seed_variance` that `residuals` also contain
    seed_count: int
    resolution: float = _ROUNDING_ERROR  # the minimum standard error
    cosine_terms: int | None = None  # for a running text: the degrees of freedom of `residuals`


def count_cosine_terms(stretch_count: int) -> int:
    """Return how many cosines estimate the variance. More terms give more power and more false verdicts."""
    return min(stretch_count - 1, max(_MIN_COSINE_TERMS, int(0.4 * stretch_count ** (2 / 3))))


def _project_on_cosines(residuals: Floats, term_count: int) -> Floats:
    """Map (seeds, stretches) to (seeds, term_count), whose squares add up to the variance of a seed's sum."""
    stretch_count = residuals.shape[1]
    angles = np.outer(np.arange(stretch_count) + 0.5, np.arange(1, term_count + 1)) * np.pi / stretch_count
    return residuals @ np.cos(angles) * (2 / term_count) ** 0.5


def build_loss_sample(by_seed: Floats, counts: Ints, lengths: Ints, is_serial: bool = False) -> RowSample:
    """Return a row's loss sample from `by_seed`, the summed losses with shape (seeds, distinct items).

    With `is_serial`, the items are two or more consecutive stretches of one text, and may be correlated.
    """
    seed_count, item_count = by_seed.shape
    weights = counts / (counts @ lengths)
    losses = by_seed @ weights  # one for each seed
    residuals = (by_seed - losses[:, None] * lengths) * weights
    term_count = count_cosine_terms(item_count) if is_serial else None
    if term_count:
        residuals = _project_on_cosines(residuals, term_count)
    else:
        residuals *= (item_count / max(1, item_count - 1)) ** 0.5  # Bessel's correction
    if seed_count == 1:
        return RowSample(float(losses[0]), residuals[0], 0.0, 0.0, 1, cosine_terms=term_count)
    seed_variance = float(losses.var(ddof=1)) / seed_count
    shared_variance = float(residuals.var(0, ddof=1).sum()) / seed_count
    mean = float(losses.mean())
    return RowSample(
        mean, residuals.mean(0), seed_variance, shared_variance, seed_count, cosine_terms=term_count
    )


def build_metric_sample(by_seed: Floats) -> RowSample:
    """Return a row's sample of a metric. With one value per seed, its variance over items is unknown."""
    seed_count = len(by_seed)
    seed_variance = float(by_seed.var(ddof=1)) / seed_count if seed_count > 1 else 0.0
    mean = float(by_seed.mean())
    return RowSample(
        mean, np.zeros(0), seed_variance, 0.0, seed_count, max(_ROUNDING_ERROR * abs(mean), 1e-100)
    )


@dataclass(frozen=True)
class PairDifferences:
    """The differences of row a minus row b. Each array has one entry per pair."""

    value: Floats
    margin: Floats  # half the width of the 95% interval
    min_margin: Floats  # the limit of `margin` for infinitely many seeds
    dof: Floats
    p: Floats  # from the two rows' own seeds
    pooled_p: Floats  # with seed variances pooled across rows

    def find_significant(self, is_testable: NDArray[np.bool_], test_counts: Floats) -> NDArray[np.bool_]:
        """Return a mask of the significant pairs, with a family-wise error rate of SIGNIFICANCE_LEVEL.

        `is_testable` masks the pairs that may get a verdict, and each was tested up to `test_counts` times. A
        pair must pass on its own seeds. The pooled p-value is used only in the correction for the number of
        pairs, which lies far in the tail, where few degrees of freedom cost the most power.
        """
        correction = test_counts * (1 + _P_VALUE_INFLATION / self.dof)
        return apply_holm_correction(np.where(is_testable, self.pooled_p * correction, 1.0)) & (
            self.p * correction <= SIGNIFICANCE_LEVEL
        )


class DifferenceEstimator:
    """An estimator of the difference between any two of the given rows."""

    def __init__(self, rows: Sequence[RowSample], baseline_rows: Collection[int] = ()) -> None:
        residuals = np.stack([row.residuals for row in rows])
        self._residual_products, self._cosine_terms = residuals @ residuals.T, rows[0].cosine_terms
        self._item_dof = self._cosine_terms or max(1, residuals.shape[1] - 1)
        self._resolutions = np.array([row.resolution for row in rows])
        self._means = np.array([row.mean for row in rows])
        self._seed_counts = np.array([row.seed_count for row in rows])
        self._shared_variances = np.array([row.shared_variance for row in rows])
        variances = np.array([row.seed_variance for row in rows])
        self._observed_variances = variances, np.maximum(self._seed_counts - 1.0, 1)
        self._pooled_variances = _pool_variances(variances, self._seed_counts, self._resolutions)
        # A baseline is in every pair, so two of its seeds that agree by chance would decide all of them.
        for row in baseline_rows:
            if rows[row].seed_count == 2:
                for pooled, observed in zip(self._pooled_variances, self._observed_variances, strict=True):
                    pooled[row] = observed[row]

    def compute_seed_variances(self) -> Floats:
        """Return the variance of each row's mean that is due to its seeds."""
        return np.maximum(self._pooled_variances[0], self._shared_variances)

    def estimate_differences(self, a: Ints, b: Ints) -> PairDifferences:
        value, products = self._means[a] - self._means[b], self._residual_products
        item_variance = np.maximum(0, products[a, a] + products[b, b] - 2 * products[a, b])
        error, dof = self._compute_standard_error(a, b, item_variance, *self._observed_variances)
        pooled_error, pooled_dof = self._compute_standard_error(a, b, item_variance, *self._pooled_variances)
        irreducible_variance = np.maximum(
            0, item_variance - self._shared_variances[a] - self._shared_variances[b]
        )
        # No number of seeds adds degrees of freedom to the few cosines of a text.
        quantile = (
            stdtrit(self._cosine_terms, 1 - SIGNIFICANCE_LEVEL / 2)
            if self._cosine_terms
            else ndtri(1 - SIGNIFICANCE_LEVEL / 2)
        )
        return PairDifferences(
            value=value,
            margin=stdtrit(dof, 1 - SIGNIFICANCE_LEVEL / 2) * error,
            min_margin=quantile * np.sqrt(irreducible_variance),
            dof=dof,
            p=2 * stdtr(dof, -np.abs(value) / error),
            pooled_p=2 * stdtr(pooled_dof, -np.abs(value) / pooled_error),
        )

    def _compute_standard_error(
        self, a: Ints, b: Ints, item_variance: Floats, seed_variances: Floats, seed_dofs: Floats
    ) -> tuple[Floats, Floats]:
        """Return the standard error of each difference, and its degrees of freedom."""
        excess_variances = seed_variances - self._shared_variances
        variance = item_variance + np.maximum(0, excess_variances[a] + excess_variances[b])
        variance = np.maximum(variance, np.maximum(self._resolutions[a], self._resolutions[b]) ** 2)

        # Satterthwaite's degrees of freedom. A few seeds that agree by chance understate their variance,
        # so the variance that their items show is its lower bound here.
        seed_noise = np.maximum(seed_variances, self._shared_variances)
        inverse_dof = (item_variance / variance) ** 2 / self._item_dof
        for row in (a, b):
            inverse_dof += (seed_noise[row] / variance) ** 2 / seed_dofs[row]
        min_dof = np.maximum(np.minimum(self._seed_counts[a], self._seed_counts[b]) - 1, 1)
        if self._cosine_terms:
            min_dof = np.minimum(min_dof, self._cosine_terms)
        return np.sqrt(variance), np.maximum(1 / np.maximum(inverse_dof, 1e-6), min_dof)


def _pool_variances(variances: Floats, seed_counts: Ints, resolutions: Floats) -> tuple[Floats, Floats]:
    """Return each row's seed variance and degrees of freedom after pooling with the other rows.

    The typical variance is the upper quartile of the rows within _MAX_VARIANCE_RATIO. Pooling never lowers a
    row's variance, and the more it exceeds the typical one, the fewer degrees of freedom the row gains.
    """
    dofs = np.maximum(seed_counts - 1.0, 1)
    pooled, pooled_dofs = variances.copy(), dofs.copy()
    varying = np.flatnonzero(variances > resolutions**2)
    # The variance of one seed, corrected for the fact that a sample's variance is more often low than high.
    single_seed_variances = variances * seed_counts * dofs / chdtri(dofs, 0.5)
    distinct = np.unique(single_seed_variances[varying])  # a copy of a row is no further evidence
    for row in varying:
        ratios = distinct / single_seed_variances[row]
        similar = distinct[
            (ratios != 1) & (ratios < _MAX_VARIANCE_RATIO) & (ratios > 1 / _MAX_VARIANCE_RATIO)
        ]
        if len(similar) < 2:
            continue
        ranks = np.arange(len(similar))  # `similar` is sorted, and `np.quantile` is many times slower
        typical = np.interp(_POOLING_QUANTILE * ranks[-1], ranks, similar) / seed_counts[row]
        variance, dof = variances[row], dofs[row]
        added_dof = min(_MAX_POOLED_DOF, dof) * min(1, typical / variance)
        pooled[row] = max(variance, (dof * variance + added_dof * typical) / (dof + added_dof))
        pooled_dofs[row] += added_dof
    return pooled, pooled_dofs


def apply_holm_correction(p_values: Floats) -> NDArray[np.bool_]:
    """Return a mask of the significant `p_values`, with a family-wise error rate of SIGNIFICANCE_LEVEL."""
    order = np.argsort(p_values, kind="stable")
    remaining_tests = np.arange(len(order), 0, -1)
    passes = p_values[order] * remaining_tests <= SIGNIFICANCE_LEVEL
    is_significant = np.empty(len(order), bool)
    is_significant[order] = np.logical_and.accumulate(passes)  # up to the first that does not pass
    return is_significant


def estimate_mean_difference(
    base: Sequence[float], new: Sequence[float], min_variance: float = 0.0
) -> Estimate:
    """Estimate mean(`new`) - mean(`base`). `min_variance` is a lower bound on one value's variance."""
    value, dof = float(np.mean(new) - np.mean(base)), len(base) + len(new) - 2
    pooled_variance = sum(float(np.var(side)) * len(side) for side in (base, new)) / max(1, dof)
    error = (max(pooled_variance, min_variance) * (1 / len(base) + 1 / len(new))) ** 0.5
    return _build_estimate(value, error, dof or 4)


def estimate_mean(values: Sequence[float], min_variance: float = 0.0) -> Estimate:
    """Estimate the mean of two or more `values`. `min_variance` is a lower bound on their variance."""
    error = (max(float(np.var(values, ddof=1)), min_variance) / len(values)) ** 0.5
    return _build_estimate(float(np.mean(values)), error, len(values) - 1)


def widen_interval(estimate: Estimate, deviation: float) -> Estimate:
    """Widen the interval of `estimate` by an independent error with standard deviation `deviation`."""
    margin = float(np.hypot(estimate.high - estimate.value, ndtri(1 - SIGNIFICANCE_LEVEL / 2) * deviation))
    return Estimate(estimate.value, estimate.value - margin, estimate.value + margin)


def _build_estimate(value: float, error: float, dof: int) -> Estimate:
    margin = float(stdtrit(dof, 1 - SIGNIFICANCE_LEVEL / 2) * error)
    return Estimate(value, value - margin, value + margin)
