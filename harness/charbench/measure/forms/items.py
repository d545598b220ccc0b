"""Evaluation for a list: sampling items, and the loss by position in the item."""

import numpy as np

from charbench.data.items import ItemList
from charbench.measure import overlap
from charbench.measure.forms.interface import FormEvaluator, LossAnalysis, Samples
from charbench.measure.sampling import Sampler, SamplingOptions
from charbench.measure.scoring import compute_token_losses
from charbench.measure.split_scores import CorpusScores
from charbench.training.timers import PhaseTimer

_MAX_POSITIONS = 128


class ItemEvaluator(FormEvaluator):
    def draw_samples(self, count: int, timer: PhaseTimer) -> Samples:
        # One token longer than any training item, so that a truncated sample never counts as a copy.
        sampler, max_length = Sampler(self.network, self.network.seed), self.network.window.length
        timer.record_phase("setup")
        samples = sampler.sample_items(count, SamplingOptions(max_length=max_length))
        seconds = timer.record_phase("sample")
        character_count = (
            int(np.minimum(samples.lengths, max_length).sum()) / self.corpus.tokens_per_character
        )
        return Samples(
            self.corpus.decode_units(samples), self._score_samples(samples), character_count / seconds
        )

    def _score_samples(self, samples: ItemList) -> list[float]:
        """Return each sample's loss per character.

        A truncated sample loses its last token, to fit the window.
        """
        is_kept = (samples.units.compute_positions() < self.network.window.length - 1) | (samples.tokens == 0)
        scored = ItemList.from_tokens(samples.tokens[is_kept], self.corpus.tokenizer.widths)
        losses = compute_token_losses(self.network, scored)
        losses[~np.isfinite(losses)] = 0  # the model may give probability 0 to the end of a truncated sample
        return (np.add.reduceat(losses, scored.starts) / scored.units.lengths).round(4).tolist()

    def analyze_losses(self, scores: CorpusScores) -> LossAnalysis:
        val, units = self.corpus.val, self.corpus.val.units
        losses = val.to_character_losses(scores.splits["val"].token_losses)
        positions, repeats = units.compute_positions(), np.repeat(units.counts, units.lengths)
        means = np.bincount(positions, losses * repeats) / np.bincount(positions, repeats)
        train = None if self.corpus.tokenizer.is_ambiguous else scores.splits.get("train")
        return LossAnalysis(
            loss_by_position=means[:_MAX_POSITIONS].tolist(),
            overlap_exact=overlap.compute_exact_overlap(train.unit_losses) if train else None,
        )
