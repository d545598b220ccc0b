"""The training loop, and all the state that it changes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from charbench.contract import OptimizerPlugin, SchedulePlugin
from charbench.data.arrays import Floats
from charbench.data.corpus import DatasetSplit
from charbench.data.pooling import TargetPooling
from charbench.errors import DivergedError
from charbench.schema.recipe import Recipe
from charbench.training import seeding
from charbench.training.batches import BatchChunk, BatchLoader
from charbench.training.budget import BudgetTracker, Interval, TrainingLimit
from charbench.training.engines.selection import EngineRequest, prepare_engine
from charbench.training.network import Network
from charbench.training.optimizer_state import compute_gradient_norm
from charbench.training.schedule import Schedule
from charbench.training.step import Gradients, TrainingStep
from charbench.training.timers import PhaseTimer, Stopwatch
from charbench.training.torch_internals import count_operator_calls

_TRAINING_SEED_OFFSET = 2**20  # so that dropout does not repeat the draws of the initial weights
_PROBE_STEPS = 2


@dataclass(frozen=True)
class TrainerConfig:
    optimizer: OptimizerPlugin
    recipe: Recipe
    limit: TrainingLimit
    batch_size: int  # in tokens; the recipe's is in characters
    engine: EngineRequest
    held_out: int = 0  # the number of tokens at the start of train that are in no batch
    bfloat16: bool = False
    schedule: SchedulePlugin | None = None  # None for a built-in schedule


class Trainer:
    """Trains a network by gradient descent. Implements `Learner`.

    A trainer that is built from the same arguments and given another's `state_dict` continues that training.
    """

    def __init__(
        self, network: Network, train: DatasetSplit, config: TrainerConfig, timer: PhaseTimer
    ) -> None:
        self.network, self.config, self.timer = network, config, timer
        self.step = TrainingStep(network, config.optimizer, config.recipe, config.bfloat16)
        pooling = TargetPooling(config.recipe.pool, network.vocab_size)
        self.loader = BatchLoader(
            train, network.layout, config.batch_size, network.seed, config.held_out, pooling
        )
        self.reset_budget()
        timer.record_phase("setup")
        self.engine = prepare_engine(self.step, self.loader.buckets, config.engine, timer)
        timer.record_phase("build")
        # Seed last, so that training draws the same numbers regardless of the engine and of its draws.
        seeding.seed_everything(network.seed + _TRAINING_SEED_OFFSET, network.device)

    def reset_budget(self) -> None:
        self.budget = BudgetTracker(self.config.limit, self.config.batch_size)
        self.schedule = Schedule(self.config.recipe, self.config.schedule)

    def train(self) -> Iterator[Interval]:
        """Spend the rest of the budget, and yield after each interval.

        Timing determines where intervals end, but not what any step does. The caller must record its work
        between intervals in another timer phase.
        """
        while self.budget.progress < 1:
            yield self.train_interval(self._choose_interval_steps())
        self.step.finish()

    @property
    def shared_tokens(self) -> int:
        """The number of tokens up to which this training equals one with any larger budget."""
        return int((self.config.limit.tokens or 0) * self.config.recipe.shared_fraction)

    @property
    def is_at_branch_point(self) -> bool:
        """True if all steps so far are within `shared_tokens`, and the next may not be."""
        return self._count_shared_steps() == 0

    def _choose_interval_steps(self) -> int:
        """Return the budget's interval, shortened so that it ends wherever the state must be kept."""
        step_counts = [self.budget.interval_steps, max(0, self._count_shared_steps()) or math.inf]
        if self.config.recipe.keep == "best":
            step_counts.append(self.budget.count_segment_steps(self.loader.max_step_tokens))
        return int(min(step_counts))

    def _count_shared_steps(self) -> int:
        """Return a lower bound on the steps left within `shared_tokens`; it is negative beyond them."""
        return (self.shared_tokens - self.budget.tokens) // self.loader.max_step_tokens

    def train_interval(self, step_count: int) -> Interval:
        """Take the next `step_count` steps, or as many as a budget in tokens has left."""
        budget, stopwatch = self.budget, Stopwatch(torch.get_num_threads())
        chunk = self.loader.take(step_count, budget.remaining_tokens)
        rates = self.schedule.advance(
            budget.predict_progress(chunk.tokens), budget.predict_steps(chunk.tokens)
        )
        loss, aux_loss, gradients = self._take_steps(chunk, rates)
        active_seconds, seconds = stopwatch.read_active_seconds(), self.timer.record_phase("train")

        tokens = int(chunk.tokens.sum())
        budget.record_interval(step_count, tokens, seconds)
        if not math.isfinite(loss):
            raise DivergedError(
                f"the training loss became {loss} within {budget.tokens:,} tokens; try a lower --lr"
            )
        gradient_norm = compute_gradient_norm(gradients).item()
        self.timer.record_phase("progress")
        return Interval(
            *(tokens, seconds, active_seconds, loss / tokens, budget.progress),
            lr=float(rates[-1, 0]),
            gradient_norm=gradient_norm,
            aux_loss=aux_loss / len(rates) or math.nan,
        )

    def time_steps(self, step_count: int) -> Interval:
        timer, stopwatch = PhaseTimer(), Stopwatch(torch.get_num_threads())
        chunk = self.loader.take(step_count)
        rates = Schedule(self.config.recipe).advance(np.full(step_count, 0.5), np.full(step_count, np.inf))
        loss, _, _ = self._take_steps(chunk, rates)
        active_seconds, tokens = stopwatch.read_active_seconds(), int(chunk.tokens.sum())
        return Interval(tokens, timer.record_phase("train"), active_seconds, loss / tokens, 0.5)

    def _take_steps(self, chunk: BatchChunk, rates: Floats) -> tuple[float, float, Gradients]:
        """Take the chunk's steps. Return their summed loss and auxiliary loss, and the last gradients."""
        device, batches = self.network.device, {}
        for bucket, (gathered_inputs, gathered_targets) in chunk.batches.items():
            arrays = gathered_inputs, self.loader.buckets[bucket].expand_targets(gathered_targets)
            inputs, targets = (torch.from_numpy(array).to(device).unbind() for array in arrays)
            batches[bucket] = zip(inputs, targets, strict=True)
        rates_by_step = torch.from_numpy(rates).to(device, torch.float32).unbind()

        self.step.train()
        step_functions, gradients = self.engine.steps, Gradients()
        for bucket, step_rates in zip(chunk.buckets.tolist(), rates_by_step, strict=True):
            del gradients  # so that two steps' gradients are never in memory together
            gradients = step_functions[bucket](*next(batches[bucket]), step_rates)
        return *self.step.pop_losses(), gradients

    def audit_engine(self) -> str | None:
        return self.engine.audit(self.step, self.loader.buckets, rounds=1)

    def run_probe(self) -> list[Tensor]:
        bucket, step = self.loader.buckets[0], self.step.train()
        steps = (
            step(*step.make_example_inputs(bucket, index), audited=True) for index in range(_PROBE_STEPS)
        )
        return [gradient for gradients in steps for gradient in gradients.values()]

    def count_operator_calls(self) -> int:
        return count_operator_calls(self.step.train(), *self.step.make_example_inputs(self.loader.buckets[0]))

    def state_dict(self) -> dict[str, Any]:
        """Return the training's state between two intervals, as JSON values and the live tensors.

        `model`, `optimizer` and `average` are keyed by the names of the model's parameters and buffers.
        """
        return {
            **self.step.get_state(),
            "schedule": self.schedule.state_dict(),
            "batches": self.loader.state_dict(),
            "random": seeding.get_random_state(self.network.device),
            "budget": self.budget.state_dict(),
            "timers": dict(self.timer.seconds),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore `state` in place, as a compiled step keeps the addresses of its tensors."""
        self.step.restore_state(state)
        self.schedule.load_state_dict(state["schedule"])
        self.loader.load_state_dict(state["batches"])
        seeding.set_random_state(self.network.device, state["random"])
        self.budget.load_state_dict(state["budget"])
        self.timer.record_phase("setup")
        for phase, seconds in state["timers"].items():
            self.timer.seconds[phase] += seconds
