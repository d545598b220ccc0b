"""Computing the exact overlap from the losses, and verifying the samples against it."""

import math

import numpy as np

from charbench.data.arrays import Floats
from charbench.errors import ModelError

_OVERLAP_TOLERANCE = 0.02  # relative to the exact overlap; allows for rounding errors summed over an item
_MAX_SURPRISAL = 25  # negative log-probability; a correct run fails once in 70 billion


def compute_exact_overlap(train_item_losses: Floats) -> float:
    """Return the probability that a sample is a training item."""
    return float(np.exp(-train_item_losses).sum())


def verify_overlap(exact: float, copy_count: int, sample_count: int) -> None:
    """Raise `ModelError` if the observed overlap is statistically incompatible with `exact`."""
    if exact > 1 + _OVERLAP_TOLERANCE:
        raise ModelError(
            f"its probabilities of the training items add up to {exact:.4g}, and those of a language model "
            "add up to at most 1; it sees the future, or other rows of the batch"
        )
    if not sample_count:
        return
    observed = copy_count / sample_count
    nearest = min(max(observed, exact * (1 - _OVERLAP_TOLERANCE)), exact * (1 + _OVERLAP_TOLERANCE))
    # The Chernoff bound on the tail of a binomial distribution.
    if sample_count * _compute_bernoulli_kl(observed, nearest) > _MAX_SURPRISAL:
        raise ModelError(
            f"{observed:.1%} of its {sample_count:,} samples are training items, but its losses say "
            f"{exact:.1%}, so sampling and scoring follow different distributions; check that `step` agrees "
            "with `forward` and that no prediction depends on later tokens or on other rows"
        )


def _compute_bernoulli_kl(observed: float, expected: float) -> float:
    """Return the Kullback-Leibler divergence of Bernoulli(`observed`) from Bernoulli(`expected`)."""
    outcomes = ((observed, expected), (1 - observed, 1 - expected))
    return sum(
        fraction * math.log(fraction / max(probability, 1e-300))
        for fraction, probability in outcomes
        if fraction
    )
