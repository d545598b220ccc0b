"""Turning a training's intervals into progress reports."""

import math

from charbench.schema.spec import DIAGNOSTICS, Progress, ProgressCallback
from charbench.training.budget import Interval

_PROGRESS_SECONDS = 0.2


class ProgressReporter:
    """Reports the mean loss since the previous report, a few times a second."""

    def __init__(self, callback: ProgressCallback, tokens: float) -> None:
        self._callback, self._tokens, self._reported_tokens = callback, tokens, tokens
        self._nats = self._reported_seconds = 0.0

    def add_interval(self, interval: Interval, seconds: float, val_loss: float | None) -> None:
        self._tokens += interval.tokens
        self._nats += interval.loss * interval.tokens
        is_due = seconds > self._reported_seconds + _PROGRESS_SECONDS or interval.progress == 1
        if (is_due or val_loss is not None) and not math.isnan(self._nats):
            train_loss = self._nats / (self._tokens - self._reported_tokens)
            diagnostics = {
                name: value for name in DIAGNOSTICS if math.isfinite(value := getattr(interval, name))
            }
            self._callback(
                Progress(interval.progress, round(self._tokens), seconds, train_loss, val_loss, diagnostics)
            )
            self._reported_tokens, self._nats, self._reported_seconds = self._tokens, 0.0, seconds
