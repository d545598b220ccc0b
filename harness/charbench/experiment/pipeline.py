"""The steps of one run, each in its own process: train, evaluate, and verify the evaluation."""

from dataclasses import dataclass, field, replace

from charbench.data.corpus import Corpus
from charbench.executors.interface import Executor, Reply, make_timeout_failure
from charbench.executors.requests import Evaluate, RunRequest, Train, VerifyRun
from charbench.experiment.plan import PlannedRun
from charbench.schema.findings import StoredWeights
from charbench.schema.record import RunRecord, TrainingRecord
from charbench.schema.spec import CheckpointOptions, Failure, ProgressCallback, Status
from charbench.storage.store import Store


@dataclass
class RunPipeline:
    """Executes the steps of one run, which share one timeout and one log."""

    run: PlannedRun
    corpus: Corpus
    store: Store
    executor: Executor
    timeout: float | None
    checkpoint: CheckpointOptions
    _seconds: float = field(default=0.0, init=False)
    _log: str = field(default="", init=False)

    def execute(
        self, training: TrainingRecord | None, progress: ProgressCallback, deduplicate: bool
    ) -> RunRecord | Failure:
        """Train unless `training` is given, and return the run as `Store.save_run` has stored it."""
        spec, corpus, sources = self.run.spec, self.corpus, self.run.sources
        if training is None:
            trained = self._call(
                Train(
                    spec.train_spec, corpus, sources, self.checkpoint, self.store.get_initial_weights(spec)
                ),
                progress,
            )
            if isinstance(trained, Failure):
                return trained
            training = trained.value.record
            self.store.save_training(training, trained.value.tensors)  # so a failure below loses nothing

        weights = StoredWeights(self.store.get_weights_path(training))
        evaluated = self._call(Evaluate(spec, corpus, sources, weights, training))
        if isinstance(evaluated, Failure):
            return evaluated
        record, loss_samples = evaluated.value.record, evaluated.value.loss_samples
        verified = self._call(VerifyRun(spec, corpus, sources, weights, record, loss_samples))
        if isinstance(verified, Failure):
            return verified

        record = replace(record, clocks=record.clocks | {"audit": record.clocks["audit"] + verified.seconds})
        record = self.store.save_run(record, evaluated.value.tensors, deduplicate=deduplicate)
        self.store.deduplicate_weights(training, record)
        if self._log:
            self.store.save_log(record.id, self._log)
        return record

    def _call[Answer](
        self, request: RunRequest[Answer], progress: ProgressCallback | None = None
    ) -> Reply[Answer] | Failure:
        remaining_seconds = max(self.timeout - self._seconds, 1e-3) if self.timeout else None
        reply = self.executor.call(request, remaining_seconds, progress)
        if isinstance(reply, Failure):
            log = self._log + reply.log
            return (
                make_timeout_failure(self.timeout, log)
                if reply.status is Status.TIMEOUT
                else replace(reply, log=log)
            )
        self._seconds += reply.seconds
        if reply.log not in self._log:  # each process prints what the plugin prints on import
            self._log += reply.log
        return reply
