"""The layout of a results directory, and access to its files.

    runs/ID.json, runs/ID.safetensors    a run's record; its weights and its loss on each held-out item
    trainings/ID.json, ID-*.safetensors  a training's record; its weights, as a hard link to its first run's
    trials/ID.json                       a trial of a search: its spec and its one loss
    checkpoints/KEY.safetensors          the state of an unfinished training or trial
    branches/KEY.safetensors             a checkpoint from before a cooldown, kept for larger budgets
    data/DIGEST.safetensors              the split that runs refer to, and its tokenizer
    data/DIGEST.SPLIT.npy                 the tokens of a running text
    logs/ID.log                          what a run printed, and its traceback
    tables/TIME/                         a table of `bench run` or `bench eval`, or a suite

Files are written atomically, and a record after its tensors. A run is never overwritten.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count, islice, takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
from filelock import FileLock
from safetensors import safe_open

from charbench.atomic_files import TEMPORARY_FILE_GLOB
from charbench.data.arrays import Floats
from charbench.data.corpus import Corpus
from charbench.errors import format_error
from charbench.hashing import hash_file, hash_value
from charbench.schema.checksum import add_checksum
from charbench.schema.findings import StoredWeights
from charbench.schema.record import ITEM_LOSSES_PREFIX, Record, RunRecord, TrainingRecord, TrialRecord
from charbench.schema.spec import Failure, RunSpec, TrainSpec
from charbench.storage import corpora
from charbench.storage.files import (
    CorruptFileError,
    link_atomic,
    make_write_error,
    write_atomic,
)
from charbench.storage.migrations import parse_document, parse_record

_MAX_WRITE_SECONDS = 60


def _iter_version_ids(first_id: str) -> Iterator[str]:
    yield first_id
    for version in count(2):
        yield hash_value((first_id, version))[:16]


def _write_record(path: Path, record: Record) -> None:
    document = msgspec.to_builtins(record)
    write_atomic(path, msgspec.json.encode({**document, "checksum": hash_value(document)}))


def _read_record[AnyRecord: Record](
    path: Path, convert: Callable[[dict[str, Any], Path], AnyRecord]
) -> AnyRecord:
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict)
        checksum = document.pop("checksum", None)
        record = convert(document, path)
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        raise CorruptFileError(f"the record {path} is missing or damaged ({format_error(error)})") from None
    if checksum != hash_value(document) or record.id != path.stem:
        raise CorruptFileError(f"the record {path} is damaged (its checksum is wrong)")
    return record


class Store:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)

    def get_record_path(self, run_id: str) -> Path:
        return self.directory / "runs" / f"{run_id}.json"

    def has_run(self, name: str) -> bool:
        return bool(re.fullmatch(r"[0-9a-f]{16}", name)) and self.get_record_path(name).exists()

    def get_tensors_path(self, run_id: str) -> Path:
        return self.directory / "runs" / f"{run_id}.safetensors"

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """Lock out other commands, which could interleave writes or remove our temporary files."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / ".lock"):
                yield
        except OSError as error:
            raise make_write_error(self.directory, error) from None

    def remove_temporary_files(self) -> None:
        """Remove the temporary files that a killed command has left."""
        if not self.directory.is_dir():
            return
        with self._acquire_lock():
            for subdirectory in ("runs", "trainings", "trials", "data", "logs", "tables/*", "histories/*"):
                for temporary_path in self.directory.glob(f"{subdirectory}/{TEMPORARY_FILE_GLOB}"):
                    temporary_path.unlink()
            for temporary_path in [
                *self.directory.glob(TEMPORARY_FILE_GLOB),
                *self.directory.glob(f"figures/{TEMPORARY_FILE_GLOB}"),
                *self.directory.glob("checkpoints/.*"),
                *self.directory.glob("branches/.*"),
            ]:
                with suppress(FileNotFoundError):  # reports and checkpoints are written without the lock
                    if temporary_path.stat().st_mtime < time.time() - _MAX_WRITE_SECONDS:
                        temporary_path.unlink()

    def list_versions(self, first_id: str) -> list[str]:
        """Return the ids of all stored runs of the spec with `first_id`, the oldest first."""
        return list(takewhile(self.has_run, _iter_version_ids(first_id)))

    def save_run(self, record: RunRecord, tensors: bytes, *, deduplicate: bool = False) -> RunRecord:
        """Store `record` under a new id, as older tables refer to earlier runs of its spec, and return it.

        With `deduplicate`, return the newest stored run instead if it is identical, as when another command
        has just stored it.
        """
        with self._acquire_lock():
            stored_ids = self.list_versions(record.id)
            if deduplicate and stored_ids and (identical := self._find_identical_run(stored_ids[-1], record)):
                return identical
            record = replace(record, id=next(islice(_iter_version_ids(record.id), len(stored_ids), None)))
            write_atomic(self.get_tensors_path(record.id), tensors)
            _write_record(self.get_record_path(record.id), record)
        return record

    def _find_identical_run(self, run_id: str, record: RunRecord) -> RunRecord | None:
        try:
            stored = self.load_run(run_id)
        except CorruptFileError:
            return None
        compared_fields = ("tensors", "behaviour", "late_files", "accident", "engine", "samples")
        return (
            stored
            if all(getattr(stored, name) == getattr(record, name) for name in compared_fields)
            else None
        )

    def list_runs(self) -> list[str]:
        return sorted(path.stem for path in self.directory.glob("runs/*.json"))

    def load_record(self, run_id: str) -> RunRecord:
        """Load a run's record without verifying its weights."""
        return _read_record(self.get_record_path(run_id), parse_record)

    def load_run(self, run_id: str) -> RunRecord:
        record = self.load_record(run_id)
        if hash_file(self.get_tensors_path(run_id)) != record.tensors:
            raise CorruptFileError(f"the weights {self.get_tensors_path(run_id)} are missing or damaged")
        return record

    def list_records(self, spec: TrainSpec, first_id: str) -> list[str]:
        """Return the ids of the stored trial, training or runs of `spec`, the newest first."""
        if isinstance(spec, RunSpec) and not spec.trial:
            return self.list_versions(first_id)[::-1]
        path = self._get_trial_path(first_id) if spec.trial else self._get_training_path(first_id)
        return [first_id] if path.exists() else []

    def load_verified(self, spec: TrainSpec, record_id: str) -> Record:
        """Load a record that `list_records` names. Raise `CorruptFileError` if any file is damaged."""
        if spec.trial:
            return self.load_trial(record_id)
        return self.load_run(record_id) if isinstance(spec, RunSpec) else self.load_training(record_id)

    def _get_training_path(self, training_id: str) -> Path:
        return self.directory / "trainings" / f"{training_id}.json"

    def get_weights_path(self, training: TrainingRecord) -> Path:
        """Return a path named after the weights' digest, so a worker never reads a later training's file."""
        return self.directory.absolute() / "trainings" / f"{training.id}-{training.weights[:16]}.safetensors"

    def save_training(self, training: TrainingRecord, tensors: bytes) -> None:
        """Replace any earlier record of its spec. No table refers to one, as each run has its own weights."""
        with self._acquire_lock():
            write_atomic(self.get_weights_path(training), tensors)
            _write_record(self._get_training_path(training.id), training)
        self.remove_checkpoint(training.spec)

    def get_checkpoint_path(self, spec: TrainSpec) -> Path:
        """Return a path that does not depend on the code, so that a stale checkpoint gets replaced."""
        key = hash_value(replace(spec.train_spec, code={}))[:16]
        return self.directory.absolute() / "checkpoints" / f"{key}.safetensors"

    def get_initial_weights(self, spec: TrainSpec) -> StoredWeights | None:
        run_id = spec.recipe and spec.recipe.init
        return StoredWeights(self.get_tensors_path(run_id).absolute()) if run_id else None

    def get_branch_path(self, spec: TrainSpec) -> Path | None:
        """Return the path that all budgets of `spec` share, or None if they have no steps in common."""
        name = self.get_checkpoint_path(replace(spec, budget=None)).name
        return self.directory.absolute() / "branches" / name if spec.can_branch else None

    def remove_checkpoint(self, spec: TrainSpec) -> None:
        with suppress(OSError):  # there is none, or the directory is read-only
            self.get_checkpoint_path(spec).unlink()

    def load_training(self, training_id: str) -> TrainingRecord:
        training = _read_record(self._get_training_path(training_id), partial(parse_document, TrainingRecord))
        if hash_file(path := self.get_weights_path(training)) != training.tensors:
            raise CorruptFileError(f"the weights {path} are missing or damaged")
        return training

    def deduplicate_weights(self, training: TrainingRecord, run: RunRecord) -> None:
        """Replace the training's own file with a hard link to that of `run`, which has the same weights."""
        if training.tensors != training.weights:  # it is a link already
            return
        with self._acquire_lock():
            if link_atomic(self.get_tensors_path(run.id), self.get_weights_path(training)):
                _write_record(self._get_training_path(training.id), replace(training, tensors=run.tensors))

    def _get_trial_path(self, trial_id: str) -> Path:
        return self.directory / "trials" / f"{trial_id}.json"

    def save_trial(self, record: TrialRecord) -> None:
        """Replace any earlier trial of its spec. No table refers to one, as tables embed their trials."""
        with self._acquire_lock():
            _write_record(self._get_trial_path(record.id), record)
        self.remove_checkpoint(record.spec)

    def load_trial(self, trial_id: str) -> TrialRecord:
        return _read_record(self._get_trial_path(trial_id), partial(parse_document, TrialRecord))

    def read_tensors(self, run_id: str) -> bytes:
        return self.get_tensors_path(run_id).read_bytes()

    def load_item_losses(self, run_id: str, split_name: str) -> Floats:
        with safe_open(self.get_tensors_path(run_id), "numpy") as file:
            return file.get_tensor(ITEM_LOSSES_PREFIX + split_name)

    def save_log(self, name: str, text: str) -> Path:
        path = self.directory / "logs" / f"{name}.log"
        with self._acquire_lock():
            write_atomic(path, text.encode(errors="replace"))
        return path

    def save_failure_log(self, run_id: str, title: str, failure: Failure) -> Path:
        text = f"{title}\n{failure.log}\n{failure.message}\n"
        return self.save_log(f"{run_id}-failed-{hash_value(text)[:6]}", text)

    def read_log(self, path: str) -> str | None:
        """Return a log's text, or None. Only the name in `path` is used, as the directory may have moved."""
        try:
            return (self.directory / "logs" / PureWindowsPath(path).name).read_text(encoding="utf-8")
        except OSError, UnicodeError:
            return None

    def save_corpus(self, corpus: Corpus) -> Corpus:
        """Store `corpus` unless an intact copy exists. Return it as stored, with a text memory-mapped."""
        try:
            return self.load_corpus(corpus.digest)
        except CorruptFileError:
            with self._acquire_lock():
                corpora.write_corpus(self.directory / "data", corpus)
            return self.load_corpus(corpus.digest)

    def load_corpus(self, digest: str) -> Corpus:
        return corpora.read_corpus(self.directory / "data", digest)

    def save_table(self, files: Mapping[str, str]) -> Path:
        with self._acquire_lock():
            directory = self._allocate_directory("tables")
            for name in sorted(files, key=lambda name: name.endswith(".json")):  # last: it marks completion
                write_atomic(directory / name, files[name].encode())
        return directory

    def save_history(self, history_json: str) -> Path:
        with self._acquire_lock():
            path = self._allocate_directory("histories") / "history.json"
            write_atomic(path, f"{add_checksum(history_json)}\n".encode())
        return path

    def _allocate_directory(self, subdirectory: str) -> Path:
        """Return an unused path in `subdirectory` whose name sorts after all earlier ones."""
        timestamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
        directories = (self.directory / subdirectory / f"{timestamp}-{index:02}" for index in count())
        return next(directory for directory in directories if not directory.exists())

    def list_tables(self) -> list[Path]:
        """Return the path of each `table.json`, the newest first."""
        return sorted(self.directory.glob("tables/*/table.json"), reverse=True)

    def list_trained_tables(self) -> list[Path]:
        """Return those of `list_tables` that `bench run` has made. Those of `bench eval` have no config."""
        return [path for path in self.list_tables() if path.with_name("config.toml").exists()]

    def list_suites(self) -> list[Path]:
        """Return the path of each `suite.json`, the newest first."""
        return sorted(self.directory.glob("tables/*/suite.json"), reverse=True)

    def list_histories(self) -> list[Path]:
        """Return the path of each `history.json` of `bench regress --each`, the newest first."""
        return sorted(self.directory.glob("histories/*/history.json"), reverse=True)
