"""A spec's learner in this process: creating it, resuming it, training it and auditing it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import torch

from charbench.data.corpus import Corpus
from charbench.errors import ModelError
from charbench.hashing import hash_value
from charbench.measure.best_weights import BestWeights
from charbench.measure.flops import count_training_flops
from charbench.measure.monitor import TrainingMonitor
from charbench.measure.speed import WARM_UP_INTERVALS, compute_wait_fraction
from charbench.plugins.sources import PluginSource
from charbench.schema.findings import StoredWeights
from charbench.schema.spec import (
    CheckpointOptions,
    ProgressCallback,
    TrainSpec,
    TrialKind,
)
from charbench.training.budget import Interval, TrainingLimit
from charbench.training.engines.selection import EngineRequest, is_compilable
from charbench.training.engines.trace_cache import TraceCache
from charbench.training.learners import Learner, create_learner
from charbench.training.sizing import check_size_limit
from charbench.training.timers import PhaseTimer
from charbench.training.trainer import Trainer, TrainerConfig
from charbench.worker import devices, host, weights
from charbench.worker.checkpoints import Checkpointer
from charbench.worker.loading import load_run_plugins
from charbench.worker.progress import ProgressReporter

_STEPS_PER_SECOND = 1000  # a fixed estimate for choosing the engine, which must not depend on timing
_WSD_ENGINE_EPOCHS = 12
_MAX_WAIT_FRACTION = 0.05  # the fraction of a budget in seconds that may be lost to other processes
CORE_CONTENTION_REASON = "it had no core to itself"


class TrainingSession:
    """Creates a `Learner` from a spec in this process, for trainings, trials and `bench regress`."""

    def __init__(
        self,
        spec: TrainSpec,
        corpus: Corpus,
        sources: Mapping[str, PluginSource],
        checkpoint: CheckpointOptions | None = None,
        initial_weights: StoredWeights | None = None,
    ) -> None:
        self.spec, self.corpus, self.timer = spec, corpus, PhaseTimer()
        self.environment = host.describe_environment(spec.device)
        self.plugins = load_run_plugins(spec, corpus, sources)
        check_size_limit(self.plugins.builder)
        self.timer.record_phase("setup")
        self.behaviour = self.plugins.observe_behaviour(corpus)
        host.configure_torch(spec.device, spec.threads)
        self.uses_bfloat16 = spec.precision == "bfloat16" and devices.has_bfloat16(spec.device)
        self.intervals: list[Interval] = []  # of the latest `train`, in characters
        self.resumed_tokens, self._earlier_peak_memory = 0, 0
        self.best_weights: BestWeights | None = None  # of the latest `train`, under --keep best
        self._initial_weights = initial_weights
        self._checkpointer: Checkpointer | None = None
        if checkpoint and spec.recipe:
            registries = self.plugins.registries
            self._checkpointer = Checkpointer(checkpoint, spec, self.environment, self.behaviour, registries)

    @property
    def checkpoint_notes(self) -> list[str]:
        return list(self._checkpointer.notes) if self._checkpointer else []

    def hash_late_files(self) -> dict[str, dict[str, str | None]]:
        return (self._checkpointer or self.plugins).hash_late_files()

    def get_peak_memory(self) -> int | None:
        """Return the peak of the latest `train`, including the part before its checkpoint."""
        peak_memory = devices.get_peak_memory(self.spec.device)
        return peak_memory and max(peak_memory, self._earlier_peak_memory)

    @cached_property
    def flops_per_character(self) -> float | None:
        """The training FLOPs per character, or None if they cannot be counted."""
        flops = count_training_flops(self.plugins.builder, self.corpus.train, required=self.spec.counts_flops)
        return None if flops is None else flops * self.corpus.tokens_per_character

    @cached_property
    def limit(self) -> TrainingLimit:
        """The whole budget, in tokens or in seconds."""
        spec, corpus = self.spec, self.corpus
        assert spec.recipe
        assert spec.budget
        train_characters = round(corpus.train.token_count / corpus.tokens_per_character)
        flops = self.flops_per_character if spec.counts_flops else None
        characters = spec.budget.to_token_count(train_characters, spec.recipe.batch_size, flops)
        return (
            TrainingLimit(corpus.to_token_count(characters))
            if characters
            else TrainingLimit(seconds=spec.budget.amount)
        )

    @property
    def planned_steps(self) -> float:
        assert self.spec.recipe
        if self.limit.tokens is None:
            return self.limit.seconds * _STEPS_PER_SECOND
        return self.limit.tokens / self.corpus.to_token_count(self.spec.recipe.batch_size)

    @property
    def _engine_steps(self) -> float:
        """The step count that selects the engine. Budgets that share their steps must share an engine."""
        spec = self.spec
        if spec.recipe and spec.recipe.is_wsd and not spec.is_timed:
            return (
                _WSD_ENGINE_EPOCHS
                * self.corpus.train.token_count
                / self.corpus.to_token_count(spec.recipe.batch_size)
            )
        return self.planned_steps

    def create_learner(
        self, budget_fraction: float = 1.0, held_out: int = 0, engine: EngineRequest | None = None
    ) -> Learner:
        """Return a new learner. The full budget selects the engine, so a trial uses that of its runs."""
        spec, optimizer = self.spec, self.plugins.optimizer
        network = self.plugins.builder.build(spec.seed, spec.device)
        host.configure_torch(spec.device, spec.threads)  # undoes any settings that the factory changed
        if self._initial_weights:
            try:
                network.load_weights(weights.load_weights(self._initial_weights.read_content()))
            except ModelError as error:
                raise ModelError(f"--init needs the options of its run, as {error}") from None

        def make_config() -> TrainerConfig:
            registry = self.plugins.registries.get("schedule")
            assert spec.recipe
            assert optimizer
            return TrainerConfig(
                optimizer,
                spec.recipe,
                self.limit.scale(budget_fraction),
                self.corpus.to_token_count(spec.recipe.batch_size),
                engine or EngineRequest(spec.engine, self._engine_steps, self._create_trace_cache()),
                held_out,
                self.uses_bfloat16,
                registry.schedules[spec.recipe.schedule] if registry else None,
            )

        return create_learner(network, self.corpus.train, make_config, self.timer)

    def _create_trace_cache(self) -> TraceCache:
        """Return a cache keyed like a stored run, except for rates and budget. A seed may change a graph."""
        assert self.spec.recipe
        spec = replace(self.spec, recipe=replace(self.spec.recipe, lr=0.0, weight_decay=0.0), budget=None)
        return TraceCache(
            hash_value((spec, self.environment, self.plugins.hash_late_files(), self.behaviour))
        )

    def is_compilable(self) -> bool:
        """Return True if the spec's engine would compile the step. Nothing is built."""
        trainer = self.create_learner(engine=EngineRequest("eager"))
        assert isinstance(trainer, Trainer)
        return is_compilable(
            trainer.step, trainer.loader.buckets, EngineRequest(self.spec.engine, self._engine_steps)
        )

    def run_audited[Result](
        self, train: Callable[[Learner], Result], budget_fraction: float = 1.0, held_out: int = 0
    ) -> Result:
        """Call `train`, and audit the engine on the trained weights. After a mismatch, restart eagerly."""
        checkpointer = self._checkpointer
        if not (reason := checkpointer and checkpointer.eager_reason):
            learner = self.create_learner(budget_fraction, held_out)
            result = train(learner)
            audit_error = learner.audit_engine()
            self.timer.record_phase("audit")
            if audit_error is None:
                return result
            self.timer.reassign_time(("train", "curve", "reference"), to="discarded")
            reason = f"once trained, {audit_error}"
        if checkpointer:
            checkpointer.eager_reason = reason
        eager = EngineRequest("eager", eager_reason=reason)
        return train(self.create_learner(budget_fraction, held_out, eager))

    def train(
        self, learner: Learner, progress: ProgressCallback, monitor: TrainingMonitor | None = None
    ) -> None:
        """Train from the checkpoint, or else from the start, and fill `intervals`."""
        timer, checkpointer = self.timer, self._checkpointer
        host.configure_torch(self.spec.device, self.spec.threads)
        # A short trial must not see val.
        if (
            isinstance(learner, Trainer)
            and learner.config.recipe.keep == "best"
            and self.spec.trial is not TrialKind.SHORT
        ):
            self.best_weights = BestWeights(learner, self.corpus.val)
        self._resume(learner, monitor)
        devices.reset_peak_memory(self.spec.device)
        timer.record_phase("setup")
        reporter = ProgressReporter(progress, self.resumed_tokens)
        cold_end = len(self.intervals) + WARM_UP_INTERVALS if self.intervals else 0
        with checkpointer.defer_termination() if checkpointer else nullcontext():
            for interval in learner.train():
                interval = interval.to_character_units(self.corpus.tokens_per_character)
                self.intervals.append(replace(interval, is_cold=len(self.intervals) < cold_end))
                reporter.add_interval(
                    interval, timer.seconds["train"], monitor.measure() if monitor else None
                )
                timer.record_phase("progress")
                if self.best_weights:
                    self.best_weights.update()
                if checkpointer and isinstance(learner, Trainer):
                    checkpointer.save_if_due(learner, partial(self._get_history, monitor))

    def _resume(self, learner: Learner, monitor: TrainingMonitor | None) -> None:
        self.intervals.clear()
        if (
            self._checkpointer
            and isinstance(learner, Trainer)
            and (history := self._checkpointer.resume(learner))
        ):
            intervals = [Interval(*values) for values in history["intervals"].tolist()]
            scale = learner.budget.progress / intervals[-1].progress  # a branch comes from a smaller budget
            self.intervals += (
                replace(interval, progress=scale * interval.progress) for interval in intervals
            )
            self._earlier_peak_memory = history["peak_memory"] or 0
            if monitor:
                monitor.load_state_dict(history["monitor"])
            if self.best_weights:
                self.best_weights.load_state_dict(history["best_weights"])
        self.resumed_tokens = round(sum(interval.tokens for interval in self.intervals))

    def _get_history(self, monitor: TrainingMonitor | None) -> dict[str, Any]:
        """Return the measurements so far, which a resumed training continues."""
        get_values = attrgetter(*(field.name for field in fields(Interval)))
        return {
            "intervals": torch.tensor(list(map(get_values, self.intervals)), dtype=torch.float64),
            "peak_memory": self.get_peak_memory(),
            "monitor": monitor and monitor.state_dict(),
            "best_weights": self.best_weights and self.best_weights.state_dict(),
        }

    def find_transient_failure(self, learner: Learner) -> str | None:
        """Return why this training must not be reused for its spec, or None."""
        if self.spec.is_timed and compute_wait_fraction(self.intervals) > _MAX_WAIT_FRACTION:
            return CORE_CONTENTION_REASON
        return "its build failed" if learner.engine and learner.engine.has_transient_failure else None
