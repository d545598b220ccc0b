"""One trial of a search: a training followed by one loss. No weights are stored.

A trial skips the checks and the loss audit. It only selects settings, and the runs that use them are checked
in full.
"""

import math
from collections.abc import Mapping

import numpy as np

from charbench.data.corpus import Corpus, DatasetSplit
from charbench.errors import DivergedError
from charbench.measure.scoring import compute_split_loss
from charbench.plugins.sources import PluginSource
from charbench.schema.findings import StoredWeights
from charbench.schema.record import TrialRecord
from charbench.schema.spec import CheckpointOptions, ProgressCallback, RunSpec, TrialKind, compute_run_id
from charbench.training.learners import Learner
from charbench.worker.session import TrainingSession

_SHORT_BUDGET_FRACTION = 0.25
_MIN_STEPS = 400  # a shorter trial is a poor predictor of a longer run
_HELD_OUT_FRACTION, _MAX_HELD_OUT = 0.1, 20_000  # of train's tokens


def run_trial(
    spec: RunSpec,
    corpus: Corpus,
    sources: Mapping[str, PluginSource],
    progress: ProgressCallback,
    checkpoint: CheckpointOptions | None = None,
    initial_weights: StoredWeights | None = None,
) -> TrialRecord:
    session = TrainingSession(spec, corpus, sources, checkpoint, initial_weights)
    scored_split, held_out, budget_fraction = corpus.val, 0, 1.0
    if spec.trial is TrialKind.SHORT:
        scored_split, held_out = select_held_out_slice(corpus.train)
        budget_fraction = min(1.0, max(_SHORT_BUDGET_FRACTION, _MIN_STEPS / session.planned_steps))

    def train_and_score(learner: Learner) -> tuple[float, str | None]:
        session.train(learner, progress)
        if session.best_weights:
            session.best_weights.restore()
        return compute_split_loss(learner.network, scored_split), session.find_transient_failure(learner)

    try:
        loss, transient_failure = session.run_audited(train_and_score, budget_fraction, held_out)
    except DivergedError:
        loss, transient_failure = math.inf, None
    return TrialRecord(
        id=compute_run_id(spec, session.environment),
        spec=spec,
        environment=session.environment,
        late_files=session.hash_late_files(),
        behaviour=session.behaviour,
        accident=transient_failure,
        loss=loss if math.isfinite(loss) else None,
        share=budget_fraction,
        resumed_tokens=session.resumed_tokens,
        unigram_loss=_compute_unigram_loss(corpus, scored_split),
    )


def select_held_out_slice(train: DatasetSplit) -> tuple[DatasetSplit, int]:
    """Return the split that a short trial is scored on, and the number of leading train tokens to hold out.

    A list is ordered by item hash, so its first items are an unbiased sample. Each counts once in the score,
    so that one frequent item cannot determine the rate. Nothing is held out of a split that is too small to
    divide.
    """
    size = min(_MAX_HELD_OUT, math.ceil(_HELD_OUT_FRACTION * len(train.tokens)))
    first_chunk = next(train.iter_chunks(size))
    return (
        first_chunk.drop_repeats(),
        first_chunk.token_count if first_chunk.token_count < train.token_count else 0,
    )


def _compute_unigram_loss(corpus: Corpus, scored_split: DatasetSplit) -> float:
    """Return the loss on `scored_split` of train's add-one token frequencies, in nats per character."""
    counts = 1 + corpus.count_train_tokens()
    losses = -np.log(counts / counts.sum())[scored_split.tokens]
    return scored_split.units.compute_mean_loss(
        scored_split.units.sum_losses(scored_split.to_character_losses(losses))
    )
