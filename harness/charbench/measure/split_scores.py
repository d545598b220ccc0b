"""Scoring a trained model on the splits of a corpus, and choosing the tokens for the audit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from charbench.data.arrays import Floats
from charbench.data.corpus import SAMPLED_TOKENS, Corpus, DatasetSplit
from charbench.errors import DivergedError, ModelError
from charbench.measure.conformance import require_finite
from charbench.measure.loss_samples import select_loss_samples
from charbench.measure.scoring import compute_token_losses
from charbench.schema.record import TokenLossSample
from charbench.training.network import Network
from charbench.training.timers import PhaseTimer


@dataclass(frozen=True)
class SplitScores:
    loss: float | None  # nats per character; None if the split is empty
    token_losses: Floats  # for a sampled split, this and `unit_losses` cover only the first chunk
    unit_losses: Floats


@dataclass(frozen=True)
class CorpusScores:
    splits: dict[str, SplitScores]
    loss_samples: list[TokenLossSample]


def score_corpus(
    network: Network, corpus: Corpus, timer: PhaseTimer, split_names: Sequence[str] = ("train", "val", "test")
) -> CorpusScores:
    """Score all of val and test, and all of train unless it is a long text."""
    split_scores, loss_samples = {}, {"train": list[TokenLossSample]()}
    for name in split_names:
        split = corpus.splits[name]
        chunks = split.sample_chunks(SAMPLED_TOKENS) if name == "train" else [split]
        scored = [score_split(network, chunk, name) for chunk in chunks]
        losses = [scores.loss for scores in scored if scores.loss is not None]
        character_counts = [chunk.units.lengths.sum() for chunk in chunks]
        loss = float(np.average(losses, weights=character_counts)) if len(losses) > 1 else scored[0].loss
        split_scores[name] = SplitScores(loss, scored[0].token_losses, scored[0].unit_losses)
        timer.record_phase("evaluate")
        loss_samples[name] = select_loss_samples(name, chunks[0], network.window, scored[0].token_losses)
        timer.record_phase("audit")
    return CorpusScores(split_scores, loss_samples["val"] + loss_samples["test"] + loss_samples["train"])


def score_split(network: Network, split: DatasetSplit, name: str) -> SplitScores:
    """Raise `ModelError` unless every loss on the split called `name` is finite."""
    try:
        by_token = compute_token_losses(network, split)
        if network.kind.is_trained and np.isnan(by_token).any():
            raise DivergedError(f"its {name} loss is nan: some logits are NaN or infinite")
        require_finite(by_token, name)
    except ModelError as error:
        raise type(error)(f"after training, {error}") from None
    units = split.units
    by_unit = units.sum_losses(split.to_character_losses(by_token))
    return SplitScores(units.compute_mean_loss(by_unit) if split.token_count else None, by_token, by_unit)
