"""Measuring training speed, in tokens per second and relative to a reference workload."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from charbench.schema.record import Speed
from charbench.training.budget import Interval
from charbench.training.timers import read_active_time

WARM_UP_INTERVALS = 3  # the first steps fill caches and allocate
_BLOCK_COUNT = 12


class ReferenceWorkload:
    """A fixed mix of small matrix products, pointwise operators and Python overhead, like a training step.

    Never change it: stored relative speeds are multiples of its time.
    """

    def __init__(self) -> None:
        ramp = torch.linspace(-1, 1, 256 * 64, dtype=torch.float32)
        self._x, self._weight = ramp.view(256, 64), ramp[::4].reshape(64, 64).cos() / 32
        # In a multithreaded run, the workload has a dedicated thread on which torch is single-threaded.
        is_threaded = torch.get_num_threads() > 1
        self._executor = ThreadPoolExecutor(1, initializer=_init_single_thread) if is_threaded else None

    def measure_seconds(self) -> float:
        return (
            self._executor.submit(self._time_workload).result() if self._executor else self._time_workload()
        )

    def _time_workload(self) -> float:
        self._run_rounds(3)  # warms the CPU caches
        started = read_active_time()
        self._run_rounds(24)
        return read_active_time() - started

    def _run_rounds(self, rounds: int) -> None:
        x = self._x
        for _ in range(rounds):
            x = (x @ self._weight).add_(self._x).clamp_(-1, 1)


def _init_single_thread() -> None:
    # A thread's first call inherits the process's thread count, so it must come first.
    torch.get_num_threads()
    torch.set_num_threads(1)


def compute_throughput(intervals: Sequence[Interval]) -> float:
    steady = [intervals[index] for index in _find_steady_indexes(intervals)]
    return sum(interval.tokens for interval in steady) / sum(interval.seconds for interval in steady)


def compute_wait_fraction(intervals: Sequence[Interval]) -> float:
    """Return the fraction of the training time spent waiting for a core; 0 if the OS does not report it."""
    active_seconds = sum(interval.active_seconds for interval in intervals)
    return 1 - active_seconds / sum(interval.seconds for interval in intervals)


def compute_relative_speed(
    intervals: Sequence[Interval], reference_seconds: dict[int, float], workload: ReferenceWorkload
) -> Speed:
    """Return the tokens trained per reference workload time, as the median over blocks of intervals.

    `reference_seconds` maps the indexes of some intervals to the workload's time after them.
    """
    steady = _find_steady_indexes(intervals)
    if len(steady) == 1:  # one timing alone would be too noisy
        reference_seconds = {steady[0]: float(np.median([workload.measure_seconds() for _ in range(9)]))}
    log_speeds, wait_fraction = [], compute_wait_fraction(intervals)
    for block in map(np.ndarray.tolist, np.array_split(steady, min(_BLOCK_COUNT, len(steady)))):
        references = [reference_seconds[index] for index in block if reference_seconds.get(index)]
        if references:
            seconds = sum(intervals[index].active_seconds for index in block)
            seconds_per_token = seconds / sum(intervals[index].tokens for index in block)
            log_speeds.append(np.log(max(np.median(references), 1e-9) / max(seconds_per_token, 1e-15)))
    if not log_speeds:
        return Speed(compute_throughput(intervals) * workload.measure_seconds(), None, wait_fraction)

    median = np.median(log_speeds)
    # 1.48 converts a median absolute deviation to a standard deviation. The standard error of a median is
    # 1.25 times that of a mean.
    error = 1.48 * 1.25 * np.median(np.abs(np.subtract(log_speeds, median))) / len(log_speeds) ** 0.5
    return Speed(float(np.exp(median)), float(error) if len(log_speeds) >= 4 else None, wait_fraction)


def _find_steady_indexes(intervals: Sequence[Interval]) -> list[int]:
    indexes = range(min(WARM_UP_INTERVALS, len(intervals) // 2), len(intervals))
    return [index for index in indexes if not intervals[index].is_cold] or list(indexes)
