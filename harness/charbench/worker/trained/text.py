"""A trained model of running text."""

from dataclasses import replace

import numpy as np

from charbench import limits
from charbench.errors import InputError
from charbench.measure.sampling import PASSAGE_LENGTH, Sampler, SamplingOptions
from charbench.worker.trained.model import SampleFilter, Scores, TrainedModel


class TextModel(TrainedModel):
    default_samples = 1

    def origin(self, item: str) -> str:
        raise InputError("only an item of a list has an origin; `bench report` marks a passage's copies")

    def _normalize_unicode(self, text: str) -> str:
        return text

    def _draw_samples(
        self, count: int, sampler: Sampler, options: SamplingOptions, sample_filter: SampleFilter
    ) -> list[str]:
        if sample_filter.unique or sample_filter.new_only:
            raise InputError("--unique and --new-only are for lists, and this model learned running text")
        prefix = sample_filter.prefix
        length = (
            PASSAGE_LENGTH if sample_filter.max_length is None else sample_filter.max_length - len(prefix)
        )
        if count * (len(prefix) + length) > limits.MAX_DATA_BYTES:
            raise InputError(
                f"{count:,} passages of {len(prefix) + length:,} characters are more than the limit of "
                f"{limits.MAX_DATA_BYTES:,} characters in all"
            )
        passages = sampler.sample_passages(count, replace(options, max_length=length), self._corpus)
        return [prefix + self._corpus.tokenizer.decode(tokens)[:length] for tokens in passages]

    def _score_texts(self, texts: list[str]) -> Scores:
        if not all(texts):
            raise InputError("an empty text has no loss")
        tokens = self._encode(texts)
        by_text = [terminated[:-1] for terminated in np.split(tokens, np.flatnonzero(tokens == 0) + 1)[:-1]]
        losses = np.concatenate([np.empty(0), *map(self._compute_character_losses, by_text)])
        return Scores(texts, np.fromiter(map(len, texts), np.int64), losses)
