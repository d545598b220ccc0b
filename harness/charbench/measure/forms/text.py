"""Evaluation for running text: sampling passages, and the loss by context length."""

import numpy as np

from charbench.data.arrays import Tokens
from charbench.measure.context import compute_loss_by_context
from charbench.measure.forms.interface import FormEvaluator, LossAnalysis, Samples
from charbench.measure.sampling import PASSAGE_LENGTH, Sampler, SamplingOptions
from charbench.measure.scoring import compute_token_losses
from charbench.measure.split_scores import CorpusScores
from charbench.training.timers import PhaseTimer


class TextEvaluator(FormEvaluator):
    def draw_samples(self, count: int, timer: PhaseTimer) -> Samples:
        sampler, tokenizer = Sampler(self.network, self.network.seed), self.corpus.tokenizer
        timer.record_phase("setup")
        passages = sampler.sample_passages(count, SamplingOptions(PASSAGE_LENGTH), self.corpus)
        seconds = timer.record_phase("sample")
        texts = [tokenizer.decode(tokens)[:PASSAGE_LENGTH] for tokens in passages]
        return Samples(texts, list(map(self._score_passage, passages)), count * PASSAGE_LENGTH / seconds)

    def _score_passage(self, tokens: Tokens) -> float:
        passage = self.corpus.val.replace_tokens(tokens)
        losses = passage.to_character_losses(compute_token_losses(self.network, passage))[:PASSAGE_LENGTH]
        return round(float(losses[np.isfinite(losses)].sum()) / max(1, len(losses)), 4)

    def analyze_losses(self, scores: CorpusScores) -> LossAnalysis:
        val = scores.splits["val"]
        assert val.loss is not None
        return LossAnalysis(
            loss_by_context=compute_loss_by_context(self.network, self.corpus, val.token_losses, val.loss)
        )
