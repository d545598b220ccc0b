"""Obtaining each planned run's record: from the store if it is reusable, else from a worker."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event, Semaphore

from charbench.contract import RunEvent
from charbench.data.corpus import Corpus
from charbench.executors.interface import Executor, map_in_parallel
from charbench.executors.requests import RunTrial
from charbench.experiment.pipeline import RunPipeline
from charbench.experiment.plan import PlannedRun, PlannedWork
from charbench.experiment.progress import ProgressDisplay
from charbench.experiment.reuse import RunCache
from charbench.experiment.run_queue import RunQueue
from charbench.experiment.settings.definitions import Experiment
from charbench.experiment.study import FinishedRun, FinishedTrial
from charbench.experiment.watchers import make_final_event, make_training_event
from charbench.hashing import hash_value
from charbench.schema.record import Record, RunRecord, TrainingRecord, TrialRecord
from charbench.schema.spec import (
    DEFAULT_TOKENIZER,
    CheckpointOptions,
    Failure,
    Progress,
    ProgressCallback,
    Status,
)
from charbench.storage.store import Store


@dataclass(frozen=True)
class Runner:
    experiment: Experiment
    corpora: Mapping[str, Corpus]  # by tokenizer
    store: Store
    run_cache: RunCache
    executor: Executor
    display: ProgressDisplay
    notify_watchers: Callable[[RunEvent], None]
    job_slots: Semaphore  # this and `cancelled` are shared by all studies of one command
    cancelled: Event

    def run(self, runs: list[PlannedRun], title: str) -> list[FinishedRun]:
        """Return the finished `runs`. One that is not stored reuses its stored training, if there is one."""
        distinct, stored_runs = self._find_stored(runs)
        finished = {
            key: FinishedRun(record.id, record.spec.seed, record, cached=True)
            for key, record in stored_runs.items()
            if isinstance(record, RunRecord)
        }
        missing = {key: run for key, run in distinct.items() if key not in finished}
        _, trainings = self._find_stored([run.training for run in missing.values()])

        def execute_run(run: PlannedRun, on_training: Callable[[], None]) -> FinishedRun:
            training = trainings.get(hash_value(run.spec.train_spec))
            assert isinstance(training, TrainingRecord | None)
            return self._execute_run(run, training, on_training)

        for stage in self._divide_into_stages(missing):
            finished |= self._execute_each(stage, title, execute_run)
        return [finished[hash_value(run.spec)] for run in runs]

    def _divide_into_stages(self, runs: dict[str, PlannedRun]) -> list[dict[str, PlannedRun]]:
        """Put runs that share a branch into successive stages, the smallest budget first."""

        def estimate_tokens(key: str) -> float:
            spec = runs[key].spec
            if not (spec.budget and spec.recipe):
                return 0
            train_tokens = self.corpora[DEFAULT_TOKENIZER].train.token_count
            return spec.budget.to_token_count(train_tokens, spec.recipe.batch_size, flops_per_token=1) or 0

        stage_by_key, counts = {}, Counter[Path | str]()
        for key in sorted(runs, key=estimate_tokens):
            branch_path = self.store.get_branch_path(runs[key].spec)
            if branch_path and self.experiment.force:
                branch_path.unlink(missing_ok=True)
            stage_by_key[key] = counts[branch_path or key]
            counts[branch_path or key] += 1
        return [
            {key: run for key, run in runs.items() if stage_by_key[key] == stage}
            for stage in range(max(counts.values(), default=0))
        ]

    def run_trials(self, trials: list[PlannedRun], title: str) -> list[FinishedTrial]:
        """Return the finished `trials`, with empty `settings` for the caller to fill in."""
        distinct, stored_trials = self._find_stored(trials)
        finished = {
            key: FinishedTrial({}, record, cached=True)
            for key, record in stored_trials.items()
            if isinstance(record, TrialRecord)
        }
        missing = {key: trial for key, trial in distinct.items() if key not in finished}
        finished |= self._execute_each(missing, title, self._execute_trial)
        return [finished[hash_value(trial.spec)] for trial in trials]

    def _find_stored[Work: PlannedWork](
        self, planned: list[Work]
    ) -> tuple[dict[str, Work], dict[str, Record]]:
        """Return the distinct work and its reusable records, both by the digest of the spec."""
        distinct = {hash_value(work.spec): work for work in planned}
        if self.experiment.force:
            return distinct, {}
        records = zip(distinct, self.run_cache.find_records(list(distinct.values())), strict=True)
        stored = {key: record for key, record in records if record}
        for record in stored.values():  # a command was killed just after storing it
            self.store.remove_checkpoint(record.spec)
        return distinct, stored

    def _make_checkpoint_options(self, run: PlannedRun) -> CheckpointOptions:
        path, branch_path = self.store.get_checkpoint_path(run.spec), self.store.get_branch_path(run.spec)
        return CheckpointOptions(path, self.experiment.checkpoint_every, branch_path, self.experiment.force)

    def _execute_each[Finished](
        self,
        runs: dict[str, PlannedRun],
        title: str,
        execute: Callable[[PlannedRun, Callable[[], None]], Finished],
    ) -> dict[str, Finished]:
        queue = RunQueue({key: run.spec for key, run in runs.items()})

        def execute_next(_: object) -> tuple[str, Finished]:
            key = queue.pop()
            result = execute(runs[key], partial(queue.mark_built, key))
            queue.mark_built(key)
            return key, result

        try:
            with self.display.track_batch(title, len(runs)):
                return dict(map_in_parallel(execute_next, runs, self.executor.capacity))
        except BaseException:
            self.cancelled.set()
            raise

    @contextmanager
    def _track_execution(
        self, run: PlannedRun, name: str, on_training: Callable[[], None]
    ) -> Iterator[ProgressCallback]:
        """Reserve the run's cores and yield its progress callback.

        The cores stay reserved until the run is verified, so that this does not disturb the next run's
        timing.
        """
        show_bar = self.experiment.scheduler is None
        with (
            self.job_slots,
            self.executor.reserve_cores(run.spec.threads),
            self.display.track_run(name, show_bar=show_bar) as update_bar,
        ):

            def report_progress(progress: Progress) -> None:
                on_training()
                update_bar(progress)
                if not run.spec.trial:
                    self.notify_watchers(make_training_event(run, progress))

            yield report_progress

    def _execute_trial(self, trial: PlannedRun, on_training: Callable[[], None]) -> FinishedTrial:
        recipe = trial.spec.recipe
        name = f"{trial.label}, trial at lr {recipe.lr:g}" if recipe else f"{trial.label}, trial"
        request = RunTrial(
            trial.spec,
            self.corpora[trial.spec.tokenizer],
            trial.sources,
            self._make_checkpoint_options(trial),
            self.store.get_initial_weights(trial.spec),
        )
        with self._track_execution(trial, name, on_training) as progress:
            reply = trial.failure or self.executor.call(request, self.experiment.timeout, progress)
        if isinstance(reply, Failure):
            self._record_failure(trial, name, reply)  # saves its log
            return FinishedTrial({}, None, reply)
        record = reply.value
        self.store.save_trial(record)
        self.display.log_completion(
            f"{name}: "
            + ("diverged" if record.loss is None else f"loss {record.loss:.4f}")
            + _describe_resumption(record)
        )
        return FinishedTrial({}, record)

    def _execute_run(
        self, run: PlannedRun, training: TrainingRecord | None, on_training: Callable[[], None]
    ) -> FinishedRun:
        name = f"{run.label}, seed {run.spec.seed}"
        corpus, experiment = self.corpora[run.spec.tokenizer], self.experiment
        pipeline = RunPipeline(
            run, corpus, self.store, self.executor, experiment.timeout, self._make_checkpoint_options(run)
        )
        with self._track_execution(run, name, on_training) as progress:
            outcome = run.failure or pipeline.execute(training, progress, deduplicate=not experiment.force)
        if isinstance(outcome, Failure):
            failed_run = self._record_failure(run, name, outcome)
            self.notify_watchers(make_final_event(run, outcome))
            return failed_run
        self.notify_watchers(make_final_event(run, outcome))
        duration_text = "from stored weights" if training else f"in {sum(outcome.clocks.values()):.1f} s"
        self.display.log_completion(
            f"{name}: val loss {outcome.val_loss:.4f} {duration_text}{_describe_resumption(outcome)}"
        )
        return FinishedRun(outcome.id, run.spec.seed, outcome, cached=training is not None)

    def _record_failure(self, run: PlannedRun, name: str, failure: Failure) -> FinishedRun:
        if self.cancelled.is_set():
            raise CancelledError  # the run was killed with the command, and is not at fault
        if failure.status is Status.DIVERGED:
            self.store.remove_checkpoint(run.spec)
        elif failure.status is Status.TIMEOUT and self.store.get_checkpoint_path(run.spec).exists():
            failure = replace(
                failure, message=f"{failure.message}; the same command continues from its checkpoint"
            )
        run_id = self.run_cache.compute_ids(run.spec)[0]
        log_path = self.store.save_failure_log(run_id, name, failure)
        self.display.log_completion(f"{name}: {failure.status}")
        return FinishedRun(run_id, run.spec.seed, None, failure, log_path=str(log_path))


def _describe_resumption(record: RunRecord | TrialRecord) -> str:
    return f", resumed after {record.resumed_tokens:,} tokens" if record.resumed_tokens else ""
