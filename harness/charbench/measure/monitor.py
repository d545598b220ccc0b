"""Measurements between training intervals: the reference workload, and the val loss for the curve."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from charbench.data.corpus import DatasetSplit
from charbench.measure.scoring import compute_split_loss
from charbench.measure.speed import ReferenceWorkload, compute_relative_speed
from charbench.schema.record import Curve, Speed
from charbench.schema.spec import DIAGNOSTICS
from charbench.training.budget import Interval
from charbench.training.network import Network
from charbench.training.seeding import preserve_rng_state
from charbench.training.timers import PhaseTimer

_VAL_TIME_FRACTION = 0.03  # of training time
_MIN_VAL_POINTS = 8  # regardless of their cost, so that a short run has a curve
_REFERENCE_TIME_FRACTION = 0.04
_EARLY_INTERVALS = 48  # each gets a reference timing, so that a short run has enough of them
_VAL_TOKENS = 4096
_CURVE_POINTS = 80


class TrainingMonitor:
    def __init__(
        self, network: Network, val: DatasetSplit, timer: PhaseTimer, intervals: list[Interval]
    ) -> None:
        """`intervals` is the list to which the caller appends each interval."""
        self.intervals = intervals
        self._network, self._timer, self._workload = network, timer, ReferenceWorkload()
        self._val = next(val.iter_chunks(_VAL_TOKENS))  # a list's items are in the order of their hashes
        self._val_seconds = 0.0  # the duration of the latest val pass
        self._last_val_segment = 0  # the segment of the budget in which that pass ran
        # Both are keyed by the index of the preceding interval.
        self._reference_seconds: dict[int, float] = {}
        self._val_losses: dict[int, float] = {}

    def measure(self) -> float | None:
        """Take each measurement that is within its fraction of the training time, after the latest interval.

        Return the val loss, or None if it was not measured.
        """
        timer, index, interval = self._timer, len(self.intervals) - 1, self.intervals[-1]
        train_seconds = timer.seconds["train"]
        if index < _EARLY_INTERVALS or timer.seconds["reference"] <= _REFERENCE_TIME_FRACTION * train_seconds:
            self._reference_seconds[index] = self._workload.measure_seconds()
            timer.record_phase("reference")
        # Until a val pass has been timed, assume that it costs half as much as training on its tokens.
        cost = self._val_seconds or interval.seconds / interval.tokens * len(self._val.tokens) / 2
        is_affordable = timer.seconds["curve"] + cost <= _VAL_TIME_FRACTION * train_seconds
        segment = int(interval.progress * _MIN_VAL_POINTS)
        if interval.progress < 1 and (is_affordable or segment > self._last_val_segment):
            self._val_losses[index], self._last_val_segment = self.compute_val_loss(), segment
            self._val_seconds = timer.record_phase("curve")
        return self._val_losses.get(index)

    def compute_val_loss(self) -> float:
        """Return the val loss of a replica. The calls depend on timing, so they must not affect training."""
        with preserve_rng_state(self._network.device):
            replica = self._network.build_replica()
            replica.load_weights(self._network.get_weights())
            return compute_split_loss(replica, self._val)

    def state_dict(self) -> dict[str, Any]:
        return {
            "reference_seconds": torch.tensor(list(self._reference_seconds.items()), dtype=torch.float64),
            "val_losses": torch.tensor(list(self._val_losses.items()), dtype=torch.float64),
            "val_seconds": self._val_seconds,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the measurements. `intervals` must have been restored already."""
        self._reference_seconds = {int(index): value for index, value in state["reference_seconds"].tolist()}
        self._val_losses = {int(index): value for index, value in state["val_losses"].tolist()}
        self._val_seconds = state["val_seconds"]
        self._last_val_segment = int(self.intervals[-1].progress * _MIN_VAL_POINTS)

    def compute_speed(self) -> Speed:
        return compute_relative_speed(self.intervals, self._reference_seconds, self._workload)

    def build_curve(self) -> Curve:
        """Return the train and val curves. Call this after training has ended."""
        last = len(self.intervals) - 1
        self._val_losses[last] = self.compute_val_loss()
        tokens = np.cumsum([interval.tokens for interval in self.intervals], dtype=float)
        seconds = np.cumsum([interval.seconds for interval in self.intervals])
        nats = np.cumsum([interval.loss * interval.tokens for interval in self.intervals])

        ends = np.unique(np.linspace(0, last, _CURVE_POINTS).round().astype(int))
        train_losses = np.diff(nats[ends], prepend=0) / np.diff(tokens[ends], prepend=0)
        train = list(zip(tokens[ends].tolist(), seconds[ends].tolist(), train_losses.tolist(), strict=True))

        val = [
            (float(tokens[index]), float(seconds[index]), loss)
            for index, loss in self._val_losses.items()
            if math.isfinite(loss)
        ]
        stride = len(val) // _CURVE_POINTS + 1
        diagnostics: dict[str, Any] = {
            name: [
                (float(tokens[index]), float(seconds[index]), value)
                for index in ends
                if math.isfinite(value := getattr(self.intervals[index], name))
            ]
            for name in DIAGNOSTICS
        }
        return Curve(train, val[(len(val) - 1) % stride :: stride], **diagnostics)  # with the last point
