"""One interface to the two ways in which a model learns: gradient descent, and a single call of `fit`."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor

from charbench.data.corpus import DatasetSplit
from charbench.training.budget import Interval
from charbench.training.engines.selection import PreparedEngine
from charbench.training.network import Network
from charbench.training.seeding import seed_everything
from charbench.training.timers import PhaseTimer, Stopwatch
from charbench.training.torch_internals import count_operator_calls
from charbench.training.trainer import Trainer, TrainerConfig

_COUNTED_PREDICTIONS = 512


class Learner(Protocol):
    network: Network

    @property
    def engine(self) -> PreparedEngine | None: ...

    def train(self) -> Iterator[Interval]:
        """Train on the train split, and yield after each interval."""

    def reset_budget(self) -> None:
        """Let `train` run again, from the current weights."""

    def time_steps(self, step_count: int) -> Interval:
        """Take `step_count` steps outside the budget, at the rates for a progress of 0.5."""

    def audit_engine(self) -> str | None:
        """Return why the engine fails its audit with the current weights, or None."""

    def run_probe(self) -> list[Tensor]:
        """Train briefly and deterministically, and return any gradients."""

    def count_operator_calls(self) -> int:
        """Count the operator calls in an eager training step, or in a count model's prediction."""


def create_learner(
    network: Network, train: DatasetSplit, make_config: Callable[[], TrainerConfig], timer: PhaseTimer
) -> Learner:
    """Return the learner for the model's kind. `make_config` is called only for gradient descent."""
    if network.kind.is_trained:
        return Trainer(network, train, make_config(), timer)
    return CountFitter(network, train, timer)


class CountFitter:
    """Fits a count model to all of train in one interval. Implements `Learner`."""

    engine = None

    def __init__(self, network: Network, train: DatasetSplit, timer: PhaseTimer) -> None:
        self.network, self._train, self._timer = network, train, timer
        seed_everything(network.seed, network.device)

    def train(self) -> Iterator[Interval]:
        yield self._fit(self.network, self._timer)

    def reset_budget(self) -> None:
        """A count model has no budget."""

    def time_steps(self, step_count: int) -> Interval:
        """Fit a new model once, whatever `step_count` is."""
        return self._fit(self.network.build_replica(), PhaseTimer())

    def audit_engine(self) -> None:
        return None

    def run_probe(self) -> list[Tensor]:
        self._fit(self.network, PhaseTimer())
        return []

    def count_operator_calls(self) -> int:
        network = self.network
        self._fit(network, PhaseTimer())
        contexts = self._train.gather_contexts(network.layout.context)[:_COUNTED_PREDICTIONS]
        return count_operator_calls(network.compute_logits, network.to_tensor(contexts))

    def _fit(self, network: Network, timer: PhaseTimer) -> Interval:
        examples = self._train.build_examples(network.layout.context)
        contexts, targets = (torch.from_numpy(array).to(network.device) for array in examples)
        timer.record_phase("setup")
        stopwatch = Stopwatch(torch.get_num_threads())
        with torch.no_grad():
            network.module.train().fit(contexts, targets)  # type: ignore[operator]
        network.module.eval()
        network.synchronize()
        return Interval(
            len(targets), timer.record_phase("train"), stopwatch.read_active_seconds(), math.nan, 1.0
        )
