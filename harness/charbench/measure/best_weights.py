"""Keeping the weights with the lowest val loss, for `--keep best`."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from charbench.data.corpus import DatasetSplit
from charbench.measure.scoring import compute_split_loss
from charbench.training.seeding import preserve_rng_state
from charbench.training.trainer import Trainer

_VAL_TOKENS = 2**15


class BestWeights:
    """Scores a candidate at the end of each segment of the budget, so the choice never depends on timing."""

    def __init__(self, trainer: Trainer, val: DatasetSplit) -> None:
        self._trainer, self._val = trainer, next(val.iter_chunks(_VAL_TOKENS))
        self._weights: dict[str, Tensor] = {}
        self._loss, self._segment = math.inf, 0
        self.progress = 1.0  # the fraction of the budget that the best weights have trained for

    def update(self) -> None:
        """Call this after each interval."""
        trainer = self._trainer
        if trainer.budget.segment == self._segment:
            return
        self._segment = trainer.budget.segment
        with preserve_rng_state(trainer.network.device):
            candidate = trainer.step.build_replica()
            candidate.restore_state(trainer.step.get_state())
            candidate.finish()
            if (loss := compute_split_loss(candidate.network, self._val)) < self._loss:
                self._weights, self._loss = candidate.network.get_weights(), loss
                self.progress = trainer.budget.progress
        trainer.timer.record_phase("select")

    def restore(self) -> None:
        """Give the trained network the best weights, unless no candidate had a finite loss."""
        if self._weights:
            self._trainer.network.load_weights(self._weights)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._weights, "values": [self._loss, self._segment, self.progress]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._weights = state["weights"]
        self._loss, self._segment, self.progress = state["values"]
