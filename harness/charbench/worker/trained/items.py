"""A trained model of a list of items."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from charbench import limits
from charbench.data.item_corpus import ItemCorpus
from charbench.errors import InputError
from charbench.measure.sampling import Sampler, SamplingOptions
from charbench.worker.trained.model import SampleFilter, Scores, TrainedModel

_MIN_ROUND_ITEMS, _MAX_ROUND_ITEMS = 32, 2048
_ROUND_TOKENS = 2**19
_MAX_REJECTED_DRAWS = 40_000  # consecutive
_MAX_UTF8_BYTES = 4


class ItemModel(TrainedModel):
    default_samples = 20
    _corpus: ItemCorpus

    @cached_property
    def _origins(self) -> dict[str, str]:
        return self._corpus.map_item_origins()

    def origin(self, item: str) -> str:
        return self._origins.get(item, "new")

    def _normalize_unicode(self, text: str) -> str:
        return unicodedata.normalize("NFC", text)

    def _draw_samples(
        self, count: int, sampler: Sampler, options: SamplingOptions, sample_filter: SampleFilter
    ) -> list[str]:
        def is_accepted(item: str) -> bool:
            has_valid_length = 0 < len(item) <= (sample_filter.max_length or len(item))
            return has_valid_length and not (sample_filter.new_only and self.origin(item) != "new")

        # One extra token distinguishes a truncated item from one that ended.
        options = replace(
            options, max_length=self._find_max_tokens(sample_filter.max_length, len(options.prefix)) + 1
        )
        return self._collect_items(count, sampler, options, is_accepted, sample_filter.unique)

    def _find_max_tokens(self, max_length: int | None, prefix_tokens: int) -> int:
        """Return the number of tokens beyond which a drawn item is rejected."""
        if max_length is None:
            max_tokens = self._corpus.max_item_length - 1
        elif self._corpus.tokenizer.widths is None:
            max_tokens = max_length
        else:
            max_tokens = min(_MAX_UTF8_BYTES * max_length, limits.MAX_ITEM_LENGTH)
        max_tokens = max(max_tokens, prefix_tokens)
        self._require_length(max_tokens)
        return max_tokens

    def _collect_items(
        self,
        count: int,
        sampler: Sampler,
        options: SamplingOptions,
        is_accepted: Callable[[str], bool],
        unique: bool,
    ) -> list[str]:
        items: list[str] = []
        seen, rejected_draws = set(), 0
        # The round size is independent of `count`, so for one seed a longer list starts with the shorter.
        mean_length = self._corpus.train.units.lengths.mean()
        round_size = int(np.clip(_ROUND_TOKENS / mean_length, _MIN_ROUND_ITEMS, _MAX_ROUND_ITEMS))
        while len(items) < count and rejected_draws < _MAX_REJECTED_DRAWS:
            sampled = sampler.sample_items(round_size, options)
            for item, length in zip(
                self._corpus.decode_units(sampled), sampled.lengths.tolist(), strict=True
            ):
                is_truncated = length > options.max_length
                if is_truncated or item in seen or not is_accepted(item):
                    rejected_draws += 1
                    continue
                items.append(item)
                rejected_draws = 0
                if unique:
                    seen.add(item)
        return items[:count]

    def _score_texts(self, texts: list[str]) -> Scores:
        tokens = self._encode(texts)
        self._require_length(int(np.diff(np.flatnonzero(tokens == 0), prepend=-1).max(initial=1)) - 1)
        return Scores(
            texts, np.fromiter(map(len, texts), np.int64) + 1, self._compute_character_losses(tokens)
        )

    def _require_length(self, token_count: int) -> None:
        limit = max(limits.MAX_ITEM_LENGTH, self._corpus.max_item_length - 1)
        if token_count > limit:
            unit = "characters" if self._corpus.tokenizer.widths is None else "tokens"
            raise InputError(
                f"{self.record.spec.model} takes items of up to {limit:,} {unit}, not {token_count:,}"
            )
