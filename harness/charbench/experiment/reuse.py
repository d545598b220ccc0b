"""Deciding whether a stored run, training or trial can be reused for a planned one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from charbench.data.corpus import Corpus
from charbench.executors.interface import Executor, Reply, map_in_parallel
from charbench.executors.requests import HashBehaviour
from charbench.experiment.plan import PlannedWork
from charbench.hashing import hash_value
from charbench.schema.record import Record
from charbench.schema.spec import Environment, TrainSpec, compute_run_id
from charbench.storage.files import CorruptFileError
from charbench.storage.store import Store


@dataclass(frozen=True)
class RunCache:
    store: Store
    corpora: Mapping[str, Corpus]  # by tokenizer
    executor: Executor
    environments: Mapping[str, list[Environment]]  # by device
    timeout: float  # seconds, for hashing one model's behaviour
    print_note: Callable[[str], None]
    _behaviour_digests: dict[str, str | None] = field(default_factory=dict)  # measured by this command
    _changed_labels: set[str] = field(default_factory=set)  # for which a note has been printed

    def compute_ids(self, spec: TrainSpec) -> list[str]:
        """Return the id of `spec` in each environment in which it may run."""
        return [compute_run_id(spec, environment) for environment in self.environments[spec.device]]

    def has_record(self, spec: TrainSpec) -> bool:
        return bool(self._list_stored_ids(spec))

    def find_records(self, runs: Sequence[PlannedWork]) -> list[Record | None]:
        """Return for each run the newest record whose behaviour digest still matches its model, or None."""
        candidates = [self._load_candidates(run) for run in runs]
        self._hash_behaviours(runs, candidates)
        reusable = []
        for run, records in zip(runs, candidates, strict=True):
            matching = [
                record
                for record in records
                if record.behaviour == self._behaviour_digests[_make_behaviour_key(record)]
            ]
            reusable.append(matching[0] if matching else None)
            if records and not matching and run.label not in self._changed_labels:
                self._changed_labels.add(run.label)
                self.print_note(f"{run.label}: it no longer behaves as in its stored run; running it again")
        return reusable

    def _load_candidates(self, run: PlannedWork) -> list[Record]:
        """Return the intact records of `run` with no `accident` and unchanged late files, newest first."""
        if run.failure:
            return []
        records, corruption_error = [], None
        for stored_id in self._list_stored_ids(run.spec):
            try:
                record = self.store.load_verified(run.spec, stored_id)
            except CorruptFileError as error:
                corruption_error = error
                continue
            if not record.accident and _has_unchanged_files(run, record):
                records.append(record)
        if corruption_error and not records:
            self.print_note(f"{run.label}: {corruption_error}; running it again")
        return records

    def _list_stored_ids(self, spec: TrainSpec) -> list[str]:
        return [
            stored_id
            for first_id in self.compute_ids(spec)
            for stored_id in self.store.list_records(spec, first_id)
        ]

    def _hash_behaviours(self, runs: Sequence[PlannedWork], candidates: list[list[Record]]) -> None:
        """Compute each candidate's current behaviour digest. Seeds, rates and budgets share one."""
        requests = {}
        for run, records in zip(runs, candidates, strict=True):
            for record in records:
                if (key := _make_behaviour_key(record)) not in self._behaviour_digests:
                    corpus = self.corpora[run.spec.tokenizer]
                    requests[key] = HashBehaviour(run.spec, corpus, run.sources, record.environment)
        replies = map_in_parallel(
            lambda request: self.executor.call(request, self.timeout),
            requests.values(),
            self.executor.capacity,
        )
        for key, reply in zip(requests, replies, strict=True):
            # After a failure nothing is reused, and the new run reports the error.
            self._behaviour_digests[key] = reply.value if isinstance(reply, Reply) else None


def _make_behaviour_key(record: Record) -> str:
    spec = record.spec
    recipe = spec.recipe and (spec.recipe.optimizer, spec.recipe.optimizer_options, spec.recipe.piece)
    return hash_value(
        (spec.model, spec.options, spec.code, spec.data, spec.max_length, recipe, record.environment)
    )


def _has_unchanged_files(run: PlannedWork, record: Record) -> bool:
    return not any(run.sources[role].find_changed_file(files) for role, files in record.late_files.items())
