"""Tracking how much of a training's budget is spent, and sizing its intervals."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from charbench.data.arrays import Floats, Ints

_INTERVAL_SECONDS = 0.04
_MIN_INTERVALS = 40  # in a training, if it has that many steps
_SEGMENT_COUNT = 20  # for --keep best
_MAX_INTERVAL_GROWTH = 4  # from one interval to the next, in steps


@dataclass(frozen=True)
class Interval:
    """The measurements of the steps between two pauses of training."""

    tokens: float
    seconds: float
    active_seconds: float  # excluding the time spent waiting for a core
    loss: float  # per token; NaN for a count model, which has no training loss
    progress: float  # the fraction of the budget that is spent at its end
    is_cold: bool = False  # it is among the first after resuming, which fill caches and allocate
    lr: float = math.nan  # `lr` and `gradient_norm` are those of its last step; the norm is before clipping
    gradient_norm: float = math.nan
    aux_loss: float = math.nan  # the mean over its steps; NaN if the model returns none

    def to_character_units(self, tokens_per_character: float) -> Interval:
        return replace(self, tokens=self.tokens / tokens_per_character, loss=self.loss * tokens_per_character)


@dataclass(frozen=True)
class TrainingLimit:
    """A budget in tokens, or in seconds if `tokens` is None."""

    tokens: int | None = None
    seconds: float = math.inf

    def scale(self, fraction: float) -> TrainingLimit:
        if self.tokens is None:
            return TrainingLimit(seconds=self.seconds * fraction)
        return TrainingLimit(max(1, round(self.tokens * fraction)))


@dataclass
class BudgetTracker:
    limit: TrainingLimit
    batch_size: int
    tokens: int = field(default=0, init=False)
    seconds: float = field(default=0.0, init=False)
    seconds_per_step: float = field(default=0.0, init=False)  # in the latest interval
    interval_steps: int = field(default=1, init=False)  # for the next interval

    @property
    def remaining_tokens(self) -> int | None:
        return None if self.limit.tokens is None else self.limit.tokens - self.tokens

    @property
    def progress(self) -> float:
        if self.limit.tokens is not None:
            return self.tokens / self.limit.tokens
        # One more step would overshoot by more.
        if self.seconds + self.seconds_per_step / 2 >= self.limit.seconds:
            return 1.0
        return self.seconds / self.limit.seconds

    @property
    def segment(self) -> int:
        """The number of the budget's equal segments that are spent."""
        if self.limit.tokens is None:
            return int(self.progress * _SEGMENT_COUNT)
        return self.tokens * _SEGMENT_COUNT // self.limit.tokens

    def count_segment_steps(self, max_step_tokens: int) -> float:
        """Return a number of steps, of which at most the last can end the current segment."""
        if self.limit.tokens is None:
            return math.inf
        last_token = ((self.segment + 1) * self.limit.tokens - 1) // _SEGMENT_COUNT
        return max(1, (last_token - self.tokens) // max_step_tokens)

    def predict_progress(self, tokens_by_step: Ints) -> Floats:
        """Return the progress at the middle of each of the coming steps."""
        if self.limit.tokens is not None:
            return self._predict_tokens(tokens_by_step) / self.limit.tokens
        midpoints = np.arange(len(tokens_by_step)) + 0.5
        return (self.seconds + self.seconds_per_step * midpoints) / self.limit.seconds

    def predict_steps(self, tokens_by_step: Ints) -> Floats:
        """Return the tokens trained at the middle of each of the coming steps, in full batches."""
        return self._predict_tokens(tokens_by_step) / self.batch_size

    def _predict_tokens(self, tokens_by_step: Ints) -> Floats:
        return self.tokens + tokens_by_step.cumsum() - tokens_by_step / 2

    def record_interval(self, steps: int, tokens: int, seconds: float) -> None:
        self.tokens += tokens
        self.seconds += seconds
        self.seconds_per_step = seconds / steps
        target_steps = _INTERVAL_SECONDS / self.seconds_per_step
        self.interval_steps = max(1, round(min(target_steps, _MAX_INTERVAL_GROWTH * steps, self._max_steps)))

    @property
    def _max_steps(self) -> float:
        """The maximum steps per interval, so that a short training has many and a timed one ends on time."""
        if self.limit.tokens is not None:
            return self.limit.tokens / self.batch_size / _MIN_INTERVALS
        seconds = min(self.limit.seconds / _MIN_INTERVALS, self.limit.seconds - self.seconds)
        return seconds / self.seconds_per_step

    def state_dict(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("tokens", "seconds", "seconds_per_step", "interval_steps")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
