"""Evaluating stored weights to produce a run's record, and confirming that record in another process."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace

from charbench.data.corpus import Corpus
from charbench.errors import ModelError
from charbench.measure import audit, conformance, overlap
from charbench.measure.forms import create_evaluator
from charbench.measure.forms.interface import Samples
from charbench.measure.invariance import QUICK_COST, check_invariance
from charbench.measure.loss_samples import select_audit_subset
from charbench.measure.next_character import predict_next_characters
from charbench.measure.split_scores import score_corpus
from charbench.plugins.sources import PluginSource
from charbench.schema.findings import StoredWeights, UnverifiedRun
from charbench.schema.record import RunRecord, TokenLossSample, TrainingRecord, TrainingResult
from charbench.schema.spec import RunSpec, compute_run_id
from charbench.training.timers import PhaseTimer
from charbench.worker import host, weights
from charbench.worker.loading import create_evaluation_builder, load_model_plugin, load_run_plugins


def evaluate_model(
    spec: RunSpec,
    corpus: Corpus,
    sources: Mapping[str, PluginSource],
    training: TrainingRecord,
    stored: StoredWeights,
) -> UnverifiedRun:
    """Score and sample the model that `training` produced. `sources` is keyed like `spec.code`."""
    timer = PhaseTimer()
    plugins = load_run_plugins(spec, corpus, sources)
    tensors = weights.load_weights(stored.read_content())
    restored = weights.restore_network(plugins.builder, spec.seed, tensors, spec.device)
    host.configure_torch(spec.device, spec.threads)
    timer.record_phase("setup")

    # This fails if training left state outside the weights.
    with _report_after_training():
        audit.verify_loss_samples(
            restored, replace(corpus, train=select_audit_subset(corpus.train)), training.loss_samples
        )
    timer.record_phase("audit")

    builder = create_evaluation_builder(plugins.builder.plugin, spec, corpus)
    network = builder.wrap_module(restored.module, spec.seed, spec.device)
    scores = score_corpus(network, corpus, timer)
    conformance.check_predictions(network, corpus.train)
    timer.record_phase("check")

    evaluator = create_evaluator(network, corpus)
    samples = evaluator.draw_samples(spec.samples, timer) if spec.samples else Samples()
    analysis, next_character = evaluator.analyze_losses(scores), predict_next_characters(network, corpus)
    timer.record_phase("evaluate")

    content = weights.serialize_run(tensors, scores, corpus)
    content_digest = hashlib.sha256(content).hexdigest()
    timer.record_phase("save")

    late_files = plugins.hash_late_files()
    evaluation_fields = {
        "id": compute_run_id(spec, training.environment),
        "spec": spec,
        "late_files": {role: training.late_files[role] | files for role, files in late_files.items()},
        "notes": [*training.notes, *_iter_notes(spec)],
        "clocks": dict(Counter(training.clocks) + Counter(timer.seconds)),
        "train_loss": scores.splits["train"].loss,
        "val_loss": scores.splits["val"].loss,
        "test_loss": scores.splits["test"].loss,
        "samples": samples.texts,
        "sample_losses": samples.losses,
        "sample_tokens_per_s": samples.tokens_per_s,
        "next_character": next_character,
        "tensors": content_digest,
        **vars(analysis),
    }
    training_fields = {field.name: getattr(training, field.name) for field in fields(TrainingResult)}
    return UnverifiedRun(RunRecord(**training_fields | evaluation_fields), content, scores.loss_samples)


def _iter_notes(spec: RunSpec) -> Iterator[str]:
    piece = spec.recipe.piece if spec.recipe else None
    if spec.max_length and piece and spec.block and piece < spec.block:
        yield (
            f"{spec.model} trained on pieces of {piece:,} characters but is scored in blocks of "
            f"{spec.block:,}, so it meets positions that it never learned; lower --block, or raise --piece "
            "and --batch-size"
        )


def confirm_evaluation(
    record: RunRecord,
    corpus: Corpus,
    sources: Mapping[str, PluginSource],
    loss_samples: list[TokenLossSample],
    stored: StoredWeights,
) -> None:
    """Raise `ModelError` unless a new module on the CPU, given one prefix at a time, reproduces `record`."""
    spec = record.spec
    builder = create_evaluation_builder(load_model_plugin(spec, sources), spec, corpus)
    host.configure_torch("cpu", 1)
    with _report_after_training():
        network = weights.restore_network(builder, spec.seed, weights.load_weights(stored.read_content()))
        audit.verify_loss_samples(network, corpus, loss_samples)
        check_invariance(network, corpus.train, QUICK_COST)
        if record.overlap_exact is not None:
            train_items = corpus.get_train_set() if record.samples else frozenset()
            copy_count = sum(sample in train_items for sample in record.samples)
            overlap.verify_overlap(record.overlap_exact, copy_count, len(record.samples))


@contextmanager
def _report_after_training() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{error} (found after training)") from None
