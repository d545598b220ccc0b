"""Obtaining the records of stored runs on other data or in other windows, without any training."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from charbench.data.corpus import Corpus
from charbench.data.tokenizers import Vocabulary
from charbench.errors import InputError
from charbench.executors.interface import map_in_parallel
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import EncodeVal, Rescore, VerifyRun
from charbench.experiment.discovery import SLOW_PLUGIN_TIMEOUT, get_plugin_timeout
from charbench.experiment.progress import ProgressDisplay
from charbench.experiment.study import FinishedRun
from charbench.hashing import hash_value
from charbench.plugins.catalog import Catalog, Entry, EntryIndex
from charbench.schema.findings import StoredWeights
from charbench.schema.record import RunRecord
from charbench.schema.spec import Environment, Failure, Status
from charbench.storage.files import CorruptFileError
from charbench.storage.store import Store


@dataclass(frozen=True)
class RescoringTarget:
    """What one table of `bench eval` scores. A field that is None is as in each stored run."""

    corpus: Corpus | None = None  # stored, in characters, with the runs' train and a new val
    block: int | None = None
    stride: int | None = None
    samples: int | None = None


@dataclass(frozen=True)
class Rescorer:
    store: Store
    catalog: Catalog
    local: LocalExecutor
    display: ProgressDisplay
    device: str | None = None  # None means the one that each run trained on
    timeout: float | None = None
    _corpora: dict[str, Corpus] = field(default_factory=dict)  # those of the stored runs, by digest
    _environments: dict[str, Environment] = field(default_factory=dict)  # by device

    def rescore_runs(
        self, runs: Sequence[tuple[str, RunRecord]], target: RescoringTarget, title: str
    ) -> dict[str, FinishedRun]:
        """Return a new run for each (label, record), by the record's id. A stored one is not scored again."""
        distinct = {record.id: (label, record) for label, record in runs}
        corpora: dict[str, Corpus | Failure] = {}
        for _, record in distinct.values():
            self._require_model(record)
            if record.spec.data not in corpora:
                corpora[record.spec.data] = self._encode_target(record, target)

        def obtain_run(run: tuple[str, RunRecord]) -> FinishedRun:
            label, record = run
            return self._obtain_run(label, record, corpora[record.spec.data], target)

        with self.display.track_batch(title, len(distinct)):
            finished = map_in_parallel(obtain_run, distinct.values(), self.local.capacity)
        return dict(zip(distinct, finished, strict=True))

    def _require_model(self, record: RunRecord) -> None:
        """Raise `InputError` unless the plugin and the device of `record` are available."""
        _find_entry(self.catalog.models, record.spec.model, record.plugin)
        if (device := self.device or record.spec.device) not in self._environments:
            try:
                self._environments[device] = self.local.describe_host(device).environment
            except InputError as error:
                raise InputError(f"{error}; --device chooses another") from None

    def _encode_target(self, record: RunRecord, target: RescoringTarget) -> Corpus | Failure:
        """Return the data of `target` in the tokens of `record`."""
        if record.spec.data not in self._corpora:
            self._corpora[record.spec.data] = self.store.load_corpus(record.spec.data)
        original = self._corpora[record.spec.data]
        if target.corpus is None or not isinstance(original.tokenizer, Vocabulary):
            return target.corpus or original
        entry = _find_entry(self.catalog.tokenizers, record.spec.tokenizer, original.tokenizer.plugin)
        timeout = get_plugin_timeout(self.timeout, SLOW_PLUGIN_TIMEOUT)
        reply = self.local.call(EncodeVal(entry, original, target.corpus), timeout)
        return reply if isinstance(reply, Failure) else self.store.save_corpus(reply.value)

    def _obtain_run(
        self, label: str, original: RunRecord, corpus: Corpus | Failure, target: RescoringTarget
    ) -> FinishedRun:
        seed = original.spec.seed
        name = f"{label}, seed {seed}"
        with self.display.track_run(name, show_bar=False):
            if isinstance(corpus, Failure):
                return self._record_failure(name, original, corpus)
            request = self._make_request(original, corpus, target)
            for run_id in reversed(self.store.list_versions(request.draft.id)):
                with suppress(CorruptFileError):
                    return FinishedRun(run_id, seed, self.store.load_run(run_id), cached=True)
            with self.local.reserve_cores(request.spec.threads):
                outcome = self._execute_request(request)
        if isinstance(outcome, Failure):
            return self._record_failure(name, original, outcome)
        self.display.log_completion(f"{name}: val loss {outcome.val_loss:.4f}")
        return FinishedRun(outcome.id, seed, outcome)

    def _make_request(self, original: RunRecord, corpus: Corpus, target: RescoringTarget) -> Rescore:
        entry, original_corpus = self.catalog.models[original.spec.model], self._corpora[original.spec.data]
        spec = replace(
            original.spec,
            code={"model": entry.fingerprint},
            data=corpus.digest,
            device=self.device or original.spec.device,
            threads=min(original.spec.threads, self.local.capacity),
            samples=target.samples or 0,
            max_length=original_corpus.find_max_length(original.spec) if entry.takes_max_length else None,
        )
        if target.block and not spec.kind.has_context:  # a window model has no block
            spec = replace(spec, block=target.block, stride=target.stride)
        has_same_window = (spec.block, spec.stride) == (original.spec.block, original.spec.stride)
        keeps_samples = target.samples is None
        identity = original.id, original.tensors, spec, keeps_samples, self._environments[spec.device]
        draft = replace(
            original,
            id=hash_value(identity)[:16],
            origin=original.id,
            spec=spec,
            train_loss=original.train_loss if has_same_window else None,
            curve=original.curve if has_same_window and corpus is original_corpus else None,
        )
        if not keeps_samples:
            draft = replace(draft, samples=[], sample_losses=[], sample_tokens_per_s=None)
        weights = StoredWeights(self.store.get_tensors_path(original.id).absolute())
        return Rescore(spec, corpus, {"model": entry.source}, weights, draft, original.spec, original_corpus)

    def _execute_request(self, request: Rescore) -> RunRecord | Failure:
        """Score a run in one process, verify its losses in another, and store it."""
        scored = self.local.call(request, self.timeout)
        if isinstance(scored, Failure):
            return scored
        run = scored.value
        verified = self.local.call(
            VerifyRun(
                request.spec, request.corpus, request.sources, request.weights, run.record, run.loss_samples
            ),
            self.timeout,
        )
        if isinstance(verified, Failure):
            return verified
        return self.store.save_run(run.record, run.tensors, deduplicate=True)

    def _record_failure(self, name: str, original: RunRecord, failure: Failure) -> FinishedRun:
        log_path = None
        if failure.status is not Status.TOO_LONG and self.local.is_alive:
            log_path = str(self.store.save_failure_log(original.id, name, failure))
        self.display.log_completion(f"{name}: {failure.status.label}")
        return FinishedRun(original.id, original.spec.seed, None, failure, log_path=log_path)


def _find_entry[E: Entry](index: EntryIndex[E], name: str, plugin: str) -> E:
    """Return the entry `name`. The file `plugin` is never imported merely because a record names it."""
    if name not in index.list_names():
        raise InputError(f"{name} came from the plugin {plugin}; install that, or give it with --plugin")
    return index[name]
