"""Scoring a stored run's weights again, on other held-out data or in other windows."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from charbench.data.corpus import Corpus
from charbench.errors import LengthError, ModelError
from charbench.measure import audit
from charbench.measure.forms import create_evaluator
from charbench.measure.split_scores import score_corpus
from charbench.plugins.sources import PluginSource
from charbench.schema.findings import StoredWeights, UnverifiedRun
from charbench.schema.record import RunRecord
from charbench.schema.spec import RunSpec
from charbench.training.timers import PhaseTimer
from charbench.worker import host, weights
from charbench.worker.loading import create_evaluation_builder, load_model_plugin


def rescore_model(
    spec: RunSpec,
    corpus: Corpus,
    sources: Mapping[str, PluginSource],
    stored: StoredWeights,
    draft: RunRecord,
    original_spec: RunSpec,
    original_corpus: Corpus,
) -> UnverifiedRun:
    """Return `draft` with its held-out losses, and with new samples if `spec` asks for any.

    The plugin may have changed since the run, so it must first reproduce some of the run's stored losses.
    """
    timer, content = PhaseTimer(), stored.read_content()
    plugin = load_model_plugin(spec, sources)
    builder = create_evaluation_builder(plugin, spec, corpus)
    network = weights.restore_network(builder, spec.seed, weights.load_weights(content), spec.device)
    host.configure_torch(spec.device, spec.threads)
    timer.record_phase("setup")

    original_builder = create_evaluation_builder(plugin, original_spec, original_corpus)
    as_trained = original_builder.wrap_module(network.module, spec.seed, spec.device)
    if not audit.reproduces_unit_losses(as_trained, original_corpus.val, weights.load_val_losses(content)):
        if builder.is_lengthened:
            raise LengthError(f"its predictions change if max_length is raised from {spec.max_length:,}")
        raise ModelError(
            f"it no longer gives the losses of run {draft.origin}, so its plugin has changed; install the "
            "version that it was trained with, or train it again"
        )
    if network.window.length > as_trained.window.length:
        audit.require_window_length(network)
    timer.record_phase("audit")

    scores = score_corpus(network, corpus, timer, split_names=("val", "test"))
    evaluator = create_evaluator(network, corpus)
    analysis = evaluator.analyze_losses(scores)
    if spec.samples:
        samples = evaluator.draw_samples(spec.samples, timer)
        draft = replace(
            draft,
            samples=samples.texts,
            sample_losses=samples.losses,
            sample_tokens_per_s=samples.tokens_per_s,
        )
    losses_file = weights.serialize_run({}, scores, corpus)
    timer.record_phase("evaluate")
    record = replace(
        draft,
        val_loss=scores.splits["val"].loss,
        test_loss=scores.splits["test"].loss,
        loss_by_position=analysis.loss_by_position,
        loss_by_context=analysis.loss_by_context,
        clocks=dict(timer.seconds),
        tensors=hashlib.sha256(losses_file).hexdigest(),
    )
    return UnverifiedRun(record, losses_file, scores.loss_samples)
