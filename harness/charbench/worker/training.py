"""Running a training from its spec, to produce weights and a record. The loop is in `training/trainer.py`."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from torch import nn

from charbench.data.corpus import Corpus
from charbench.measure import conformance
from charbench.measure.loss_samples import select_audit_subset, select_loss_samples
from charbench.measure.monitor import TrainingMonitor
from charbench.measure.speed import compute_throughput
from charbench.measure.split_scores import score_split
from charbench.plugins.sources import PluginSource
from charbench.schema.findings import StoredWeights, TrainedWeights
from charbench.schema.record import TrainingRecord
from charbench.schema.run_metrics import FLOPS_DEFINITION
from charbench.schema.spec import CheckpointOptions, ProgressCallback, TrainSpec, compute_run_id
from charbench.text import format_count
from charbench.training.learners import Learner
from charbench.worker import host, weights
from charbench.worker.session import CORE_CONTENTION_REASON, TrainingSession


def train_model(
    spec: TrainSpec,
    corpus: Corpus,
    sources: Mapping[str, PluginSource],
    progress: ProgressCallback,
    checkpoint: CheckpointOptions | None = None,
    initial_weights: StoredWeights | None = None,
) -> TrainedWeights:
    """Check the model, train it, and return its weights. `sources` is keyed like `spec.code`."""
    session = TrainingSession(spec, corpus, sources, checkpoint, initial_weights)
    warnings = conformance.check_untrained(session.plugins.builder, corpus, spec.device)
    notes = [f"{spec.model}: {warning}" for warning in warnings]
    session.timer.record_phase("check")
    trained = session.run_audited(partial(_train_and_record, session, notes, progress))
    return replace(trained, record=replace(trained.record, clocks=dict(session.timer.seconds)))


def _train_and_record(
    session: TrainingSession, notes: list[str], progress: ProgressCallback, learner: Learner
) -> TrainedWeights:
    spec, corpus, timer, network = session.spec, session.corpus, session.timer, learner.network
    intervals = session.intervals
    monitor = TrainingMonitor(network, corpus.val, timer, intervals)
    session.train(learner, progress, monitor)
    curve = monitor.build_curve() if learner.engine else None
    if curve and session.best_weights:
        session.best_weights.restore()
        curve = replace(curve, kept_val_loss=monitor.compute_val_loss())
    timer.record_phase("curve")
    speed, peak_memory = monitor.compute_speed(), session.get_peak_memory()
    timer.record_phase("reference")

    content = weights.serialize_weights(network)
    content_digest = hashlib.sha256(content).hexdigest()
    timer.record_phase("save")
    # The evaluation predicts these tokens again from the stored weights alone.
    audit_subset = select_audit_subset(corpus.train)
    losses = score_split(network, audit_subset, "train").token_losses
    loss_samples = select_loss_samples("train", audit_subset, network.window, losses)
    timer.record_phase("audit")

    tokens_seen = round(sum(interval.tokens for interval in intervals))
    flops_per_token, transient_failure = session.flops_per_character, session.find_transient_failure(learner)
    timer.record_phase("check")
    record = TrainingRecord(
        id=compute_run_id(spec, session.environment),
        spec=spec,
        environment=session.environment,
        plugin=session.plugins.registries["model"].source.name,
        late_files=session.hash_late_files(),
        behaviour=session.behaviour,
        accident=transient_failure,
        params=network.count_parameters(),
        tokens_seen=tokens_seen,
        kept_tokens=round(session.best_weights.progress * tokens_seen) if session.best_weights else None,
        resumed_tokens=session.resumed_tokens,
        train_tokens_per_s=compute_throughput(intervals),
        train_seconds=timer.seconds["train"],
        flops=flops_per_token * tokens_seen if flops_per_token else None,
        flops_per_token=flops_per_token,
        flops_definition=FLOPS_DEFINITION,
        peak_memory=peak_memory,
        relative_speed=speed.relative,
        speed=speed,
        engine=learner.engine.name if learner.engine else None,
        precision="bfloat16" if session.uses_bfloat16 else "float32",
        notes=[
            *notes,
            *(f"{spec.model} {note}" for note in _iter_notes(session, learner, transient_failure)),
        ],
        clocks={},
        curve=curve,
        loss_samples=loss_samples,
        weights=content_digest,
        tensors=content_digest,
    )
    return TrainedWeights(record, content)


def _iter_notes(session: TrainingSession, learner: Learner, transient_failure: str | None) -> Iterator[str]:
    spec = session.spec
    yield from session.checkpoint_notes
    if learner.engine and learner.engine.note:
        yield learner.engine.note
    if spec.recipe and spec.recipe.has_micro_batches and _has_batch_norm(learner.network.module):
        yield "has BatchNorm, which takes its statistics from each micro-batch, so its result changes"
    if transient_failure == CORE_CONTENTION_REASON:
        yield (
            "had no core to itself, so it trained less than its seconds allow; "
            "lower --jobs or stop other work, and the same command runs it again"
        )
    if spec.precision == "bfloat16" and not session.uses_bfloat16:
        yield "trained in float32: its processor has no instructions for bfloat16, and emulating them is slow"
    if spec.threads > (core_count := host.count_physical_cores()):
        yield f"ran {spec.threads} threads on {format_count(core_count, 'physical core')}"


def _has_batch_norm(module: nn.Module) -> bool:
    return any("BatchNorm" in base.__name__ for layer in module.modules() for base in type(layer).__mro__)
