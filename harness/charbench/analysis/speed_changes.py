"""The speed change between two sides, from stored runs or from interleaved timing on one core."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median

import numpy as np

from charbench.analysis.statistics import Estimate, estimate_mean, estimate_mean_difference, widen_interval
from charbench.data.arrays import Floats
from charbench.schema.changes import Change, Outcome
from charbench.schema.table import Row, Run

# All of these are standard deviations of a speed's logarithm.
_ONE_SECOND_NOISE = 0.01  # for 1 s of training, from causes that are constant within a run
_IDLE_DRIFT = 0.02  # between two commands; it affects all their seeds equally
_BUSY_DRIFT = 0.15
_CROSS_ENVIRONMENT_DRIFT = 0.3  # other hardware or another torch also changes the reference workload
_SIDE_BIAS = 0.004  # a side's processes share one layout of their libraries in memory

_RESIDUAL_DRIFT_FRACTION = 0.5  # of a change in machine speed, which the reference workload may miss
_MAX_REFERENCE_DRIFT = 0.1  # the reference workload's time normally varies less than this between commands
_MAX_WAIT_FRACTION = 0.25  # of a run's time spent waiting for a core; 0.15 occurs on an idle machine
_MAX_UNDETECTED_SLOWDOWN = 0.05  # a row is ok only if its interval excludes the threshold plus this

MIN_ROUNDS = 3


@dataclass(frozen=True)
class Drift:
    """The standard deviation of the log speed of unchanged code between two commands."""

    deviation: float
    cause: str | None = None  # set if `deviation` is larger than on an idle machine


def estimate_drift(base: Row, new: Row, environment_differences: Collection[str]) -> Drift:
    if "hardware" in environment_differences or not (base.relative_speed and new.relative_speed):
        return Drift(_CROSS_ENVIRONMENT_DRIFT, "the runs are from different hardware")
    if environment_differences:
        return Drift(_CROSS_ENVIRONMENT_DRIFT, "another torch or Python changes the reference workload too")
    if any(run.waiting is None for run in (*base.runs, *new.runs)):
        return Drift(_BUSY_DRIFT, "an older table does not say how busy the machine was")
    if max(median(run.waiting or 0 for run in row.runs) for row in (base, new)) > _MAX_WAIT_FRACTION:
        return Drift(_BUSY_DRIFT, "the machine was busy")
    reference_drift = abs(math.log(_compute_reference_seconds(new) / _compute_reference_seconds(base)))
    cause = (
        "the machine's own speed changed between the tables"
        if reference_drift > _MAX_REFERENCE_DRIFT
        else None
    )
    return Drift(math.hypot(_IDLE_DRIFT, _RESIDUAL_DRIFT_FRACTION * reference_drift), cause)


def _compute_reference_seconds(row: Row) -> float:
    return geometric_mean((run.relative_speed or 1) / (run.train_tokens_per_s or 1) for run in row.runs)


def has_identical_runs(base: Row, new: Row) -> bool:
    return any(
        base_run.id == new_run.id and base_run.clocks == new_run.clocks
        for base_run in base.runs
        for new_run in new.runs
    )


def compute_stored_change(base: Row, new: Row, drift: Drift, threshold: float) -> Change:
    before, after = ([math.log(run.relative_speed or 1) for run in row.runs] for row in (base, new))
    base_speed, new_speed = math.exp(fmean(before)), math.exp(fmean(after))
    if has_identical_runs(base, new):  # so the code is the same
        return Change(base.label, "speed", base_speed, new_speed, new_speed / base_speed - 1)
    # Seeds may agree by chance, so the variance within runs is a lower bound on that between runs.
    min_variance = fmean(map(_estimate_run_variance, (*base.runs, *new.runs)))
    return _classify_speed_change(
        base.label,
        base_speed,
        widen_interval(estimate_mean_difference(before, after, min_variance), drift.deviation),
        threshold,
    )


def _estimate_run_variance(run: Run) -> float:
    return (run.relative_speed_error or 0) ** 2 + _ONE_SECOND_NOISE**2 / max(run.train_seconds or 0, 1e-4)


@dataclass(frozen=True)
class TimingRound:
    """The interleaved timing intervals of one process on each side."""

    characters: Floats  # (2, intervals): the base side, then the new side
    seconds: Floats

    def compute_speeds(self) -> Floats:
        return self.characters.sum(1) / self.seconds.sum(1)

    def compute_log_ratio(self) -> float:
        base, new = self.compute_speeds()
        return math.log(new / base)

    def estimate_variance(self) -> float:
        """Estimate the log ratio's variance from the intervals. Noise common to both sides cancels."""
        time_fractions, work_fractions = (
            values / values.sum(1, keepdims=True) for values in (self.seconds, self.characters)
        )
        excess = time_fractions - work_fractions
        return float(np.sum((excess[1] - excess[0]) ** 2))


def compute_interleaved_change(label: str, rounds: Sequence[TimingRound], threshold: float) -> Change:
    """Return the speed change over `rounds`.

    Each round is one observation, as the variance between processes exceeds that within a process.
    """
    min_variance = fmean(timing.estimate_variance() for timing in rounds)
    estimate = estimate_mean([timing.compute_log_ratio() for timing in rounds], min_variance)
    base_speed = geometric_mean(timing.compute_speeds()[0] for timing in rounds)
    return _classify_speed_change(label, base_speed, widen_interval(estimate, _SIDE_BIAS), threshold)


def is_conclusive(speed: Change, threshold: float) -> bool:
    """Return True if the whole interval of `speed` lies on one side of `-threshold`."""
    assert speed.low is not None
    assert speed.high is not None
    return speed.high < -threshold or speed.low > -threshold


def _classify_speed_change(label: str, base_speed: float, log_ratio: Estimate, threshold: float) -> Change:
    fraction, low, high = (
        math.expm1(min(log, 50)) for log in (log_ratio.value, log_ratio.low, log_ratio.high)
    )
    if fraction < -threshold:
        outcome = Outcome.REGRESSION if high < 0 else Outcome.UNCLEAR
    else:
        outcome = Outcome.OK if low > -threshold - _MAX_UNDETECTED_SLOWDOWN else Outcome.UNCLEAR
    return Change(
        label, "speed", base_speed, base_speed * (1 + fraction), fraction, low, high, status=outcome
    )
