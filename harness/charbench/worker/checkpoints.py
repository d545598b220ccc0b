"""Saving a training at intervals and on SIGTERM, and deciding whether a saved one can be resumed."""

import signal
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from charbench.errors import format_error
from charbench.hashing import hash_value
from charbench.plugins.registry import Registry
from charbench.schema.spec import CheckpointOptions, Environment, TrainSpec
from charbench.training import python_state
from charbench.training.seeding import preserve_rng_state
from charbench.training.step import TrainingStep
from charbench.training.trainer import Trainer
from charbench.worker.checkpoint_file import read_checkpoint, write_checkpoint

LateFiles = dict[str, dict[str, str | None]]


class _UnusableError(Exception):
    """Raised with the reason why a checkpoint cannot be resumed."""


class Checkpointer:
    """Manages the checkpoint of one training or trial, and the branch that it shares with other budgets."""

    def __init__(
        self,
        options: CheckpointOptions,
        spec: TrainSpec,
        environment: Environment,
        behaviour: str,
        registries: Mapping[str, Registry],
    ) -> None:
        self.notes: dict[str, None] = {}  # an ordered set
        self._options, self._registries = options, registries
        # The budget is part of the checkpoint's path, and a branch serves several budgets.
        self._identity = {
            "its plugin has changed": hash_value((replace(spec.train_spec, budget=None), behaviour)),
            "charbench, torch or the hardware has changed": hash_value(environment),
        }
        self._late_files: LateFiles = {}
        self._initial_state: dict[str, str] = {}
        self._saved_seconds, self._is_terminating = 0.0, False
        self._commit_thread = ThreadPoolExecutor(1)
        self._commit: Future[None] | None = None
        self._saved, self._branch = self._load(options.path), self._load(options.branch_path)
        self._branch_tokens = self._branch["trainer"]["budget"]["tokens"] if self._branch else 0
        # This is set if the training was restarted after a failed audit.
        self.eager_reason: str | None = self._saved["eager_reason"] if self._saved else None

    def _load(self, path: Path | None) -> dict[str, Any] | None:
        if path is None or not path.exists():
            return None
        with self._note_restart():
            try:
                saved = read_checkpoint(path)
            except ValueError as error:
                raise _UnusableError(f"its checkpoint is damaged ({error})") from None
            for change, digest in self._identity.items():
                if saved.get("identity", {}).get(change) != digest:
                    raise _UnusableError(f"{change} since its checkpoint")
            for role, files in saved["late_files"].items():
                if name := self._registries[role].source.find_changed_file(files):
                    raise _UnusableError(f"{name} has changed since its checkpoint")
            return saved if saved["is_forced"] or not self._options.is_forced else None
        return None

    @contextmanager
    def _note_restart(self) -> Iterator[None]:
        try:
            yield
        except _UnusableError as error:
            self.notes[f"could not resume, as {error}"] = None

    def resume(self, trainer: Trainer) -> dict[str, Any] | None:
        """Prepare to save the new `trainer`. If it can be resumed, do so and return the saved history."""
        saved = self._saved or (self._branch if self._branch_tokens <= trainer.shared_tokens else None)
        self._saved = self._branch = None
        self._initial_state, self._saved_seconds = _summarize_python_state(trainer.step), 0.0
        if saved is None:
            return None
        with self._note_restart():
            if saved["engine"] != trainer.engine.name:
                raise _UnusableError(f"its checkpoint is from the {saved['engine']} engine")
            if saved["python_state"] and (path := _rebuild_caches(trainer, saved["python_state"])):
                raise _UnusableError(f"it keeps training state outside its parameters and buffers ({path})")
            trainer.load_state_dict(saved["trainer"])
            self._late_files, self._saved_seconds = saved["late_files"], trainer.budget.seconds
            return saved["history"]
        return None

    @contextmanager
    def defer_termination(self) -> Iterator[None]:
        """Delay the effect of SIGTERM until `save_if_due` has run, as only a whole step can be saved."""
        previous_handler = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_terminating", True))
        try:
            yield
        finally:
            self._wait_for_commit()
            signal.signal(signal.SIGTERM, previous_handler)
            if self._is_terminating:
                signal.raise_signal(signal.SIGTERM)

    def save_if_due(self, trainer: Trainer, get_history: Callable[[], Mapping[str, Any]]) -> None:
        """Call this between intervals. After SIGTERM it saves and raises `SystemExit`."""
        is_terminating = self._is_terminating
        paths = []
        if is_terminating or trainer.budget.seconds >= self._saved_seconds + self._options.interval_seconds:
            self._saved_seconds = trainer.budget.seconds
            paths.append(self._options.path)
        if (
            self._options.branch_path
            and trainer.is_at_branch_point
            and trainer.budget.tokens > self._branch_tokens
        ):
            paths.append(self._options.branch_path)
        for path in paths:
            self._wait_for_commit()
            with self._note_write_error():
                commit = write_checkpoint(path, self._collect_state(trainer, get_history()))
                self._commit = self._commit_thread.submit(commit)
            trainer.timer.record_phase("checkpoint")
        if is_terminating:
            raise SystemExit

    def _wait_for_commit(self) -> None:
        if self._commit:
            with self._note_write_error():
                self._commit.result()

    @contextmanager
    def _note_write_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the previous checkpoint is intact, and training can go on
            self.notes[f"could not write a checkpoint ({format_error(error)})"] = None

    def hash_late_files(self) -> LateFiles:
        """Return the late files of the plugins, including those that were read before the checkpoint."""
        return {
            role: self._late_files.get(role, {}) | registry.hash_late_files()
            for role, registry in self._registries.items()
        }

    def _collect_state(self, trainer: Trainer, history: Mapping[str, Any]) -> dict[str, Any]:
        initial, current = self._initial_state, _summarize_python_state(trainer.step)
        return {
            "identity": self._identity,
            "is_forced": self._options.is_forced,
            "late_files": self.hash_late_files(),
            "engine": trainer.engine.name,
            "eager_reason": self.eager_reason,
            "python_state": {
                path: current.get(path)
                for path in initial | current
                if initial.get(path) != current.get(path)
            },
            "trainer": trainer.state_dict(),
            "history": history,
        }


def _summarize_python_state(step: TrainingStep) -> dict[str, str]:
    return python_state.summarize_reachable(step.train().model, step.optimizer.update)


def _rebuild_caches(trainer: Trainer, expected: Mapping[str, str | None]) -> str | None:
    """Give the model the Python state `expected` by one pass for each batch shape, which refills a cache.

    If that fails on a replica, leave the model as it is, and return the path of a value that differs.
    """
    if shared_path := next((path for path in expected if not path.startswith("self.")), None):
        return shared_path  # a replica would change it too
    with preserve_rng_state(trainer.network.device):
        for step in (trainer.step.build_replica(), trainer.step):
            for bucket in trainer.loader.buckets:
                step.train().compute_gradients(*step.make_example_inputs(bucket)[:2])
            step.pop_losses()
            state = _summarize_python_state(step)
            if differing_path := next((path for path in expected if state.get(path) != expected[path]), None):
                return differing_path
    return None
