"""A split that is a list of items, such as names. No context extends past the start of its item."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from charbench.data.arrays import Floats, Ints, Tokens
from charbench.data.context_window import ContextWindow
from charbench.data.corpus import ScoringUnits
from charbench.data.tokenizers import distribute_token_losses

_GATHER_CHUNK_TOKENS = 2**16  # gathered at a time, so that they fit in the CPU cache


@dataclass(frozen=True, eq=False)
class ItemList:
    """A list of distinct items with their counts. Implements `DatasetSplit`."""

    tokens: Tokens  # each item once, terminated by 0
    counts: Ints  # the number of occurrences of each item
    widths: Ints | None = None  # see `Tokenizer.widths`

    @classmethod
    def from_tokens(cls, tokens: Tokens, widths: Ints | None = None) -> ItemList:
        """Return the 0-terminated items in `tokens`, each with a count of 1."""
        return cls(tokens, np.ones(np.count_nonzero(tokens == 0), np.int64), widths)

    def __reduce__(self) -> tuple[type[ItemList], tuple[Tokens, Ints, Ints | None]]:
        """Pickle only the fields, as the cached properties are faster to recompute than to transfer."""
        return ItemList, (self.tokens, self.counts, self.widths)

    @cached_property
    def lengths(self) -> Ints:
        """The number of predictions in each item: its tokens and its terminator."""
        return np.diff(np.flatnonzero(self.tokens == 0), prepend=-1)

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def token_count(self) -> int:
        return int(self.lengths @ self.counts)

    @cached_property
    def max_length(self) -> int:
        return int(self.lengths.max(initial=0))

    @property
    def units(self) -> ScoringUnits:
        if self.widths is None:
            return ScoringUnits(self.starts, self.lengths, self.counts)
        characters = np.add.reduceat(self.widths[self.tokens], self.starts)
        return ScoringUnits(np.cumsum(characters) - characters, characters, self.counts)

    def to_character_losses(self, token_losses: Floats) -> Floats:
        return distribute_token_losses(token_losses, self.tokens, self.widths)

    def make_sequences(self, window: ContextWindow) -> ItemSequences:
        if window.stride is None or self.max_length <= window.length:
            return ItemSequences(self.tokens, self.starts, self.lengths)
        sequence_counts = 1 + np.maximum(0, -((window.length - self.lengths) // window.stride))
        items = np.repeat(np.arange(len(sequence_counts)), sequence_counts)
        offsets = (
            np.arange(len(items)) - (sequence_counts.cumsum() - sequence_counts)[items]
        ) * window.stride
        lengths = np.minimum(window.length, self.lengths[items] - offsets)
        overlaps = np.where(offsets > 0, window.length - window.stride, 0)
        return ItemSequences(self.tokens, self.starts[items] + offsets, lengths, overlaps)

    def gather_contexts(self, context: int, index: Ints | None = None) -> Tokens:
        if index is None:
            index = np.arange(len(self.tokens))
        windows = np.zeros((context, len(index)), np.int16)
        inside_item = np.ones(len(index), bool)
        for distance in range(1, context + 1):
            # Index -1 wraps to the last item's terminator.
            column = self.tokens.take(index - distance, mode="wrap")
            inside_item &= column != 0
            np.multiply(column, inside_item, out=windows[-distance])
        return windows.T

    def build_examples(self, context: int) -> tuple[Ints, Ints]:
        """Return the contexts in column-major order, so that each context position is contiguous."""
        expanded = self.expand_repeats()
        return expanded.gather_contexts(context).astype(np.int64, order="F"), expanded.tokens.astype(np.int64)

    def get_prefix(self, index: int) -> Tokens:
        item = np.searchsorted(self.starts, index, side="right") - 1
        return self.tokens[self.starts[item] : index]

    def take(self, index: Ints) -> ItemList:
        """Return the items at `index`, in that order."""
        chunks = [self.tokens[:0]]
        step = _GATHER_CHUNK_TOKENS * len(self.counts) // (len(self.tokens) + 1) + 1
        for start in range(0, len(index), step):
            items = index[start : start + step]
            lengths = self.lengths[items]
            new_starts = np.cumsum(lengths) - lengths
            shifts = np.repeat(self.starts[items] - new_starts, lengths)
            chunks.append(self.tokens[np.arange(len(shifts)) + shifts])
        return replace(self, tokens=np.concatenate(chunks), counts=self.counts[index])

    def replace_tokens(self, tokens: Tokens) -> ItemList:
        return ItemList.from_tokens(tokens, self.widths)

    def expand_repeats(self) -> ItemList:
        if self.counts.sum() == len(self.counts):
            return self
        return self.take(np.repeat(np.arange(len(self.counts)), self.counts)).drop_repeats()

    def drop_repeats(self) -> ItemList:
        return replace(self, counts=np.ones_like(self.counts))

    def iter_chunks(self, size: int) -> Iterator[ItemList]:
        first_items = np.flatnonzero(np.diff(self.starts // size, prepend=-1))
        for start, end in pairwise([*first_items, len(self.counts)]):
            end_token = self.starts[end - 1] + self.lengths[end - 1]
            yield ItemList(self.tokens[self.starts[start] : end_token], self.counts[start:end], self.widths)

    def sample_chunks(self, size: int) -> list[ItemList]:
        return [self]

    def take_fraction(self, fraction: float) -> ItemList:
        return self.take(np.arange(max(1, round(fraction * len(self.counts)))))

    def take_subset(self, size: int, min_length: int = 0) -> ItemList:
        """Return the first items, which are an unbiased sample because a split is ordered by item hash."""
        is_selected = self.starts < size
        if len(is_selected):
            is_selected[self.lengths.argmax()] = True
        return self.take(np.flatnonzero(is_selected))


@dataclass(frozen=True, eq=False)
class ItemSequences:
    """One sequence per item, or several if it exceeds the model's window. Implements `ScoringSequences`."""

    tokens: Tokens
    starts: Ints
    lengths: Ints
    overlaps: Ints | None = None  # the number of leading positions that the previous sequence scored

    def gather_padded(self, index: Ints, length: int) -> tuple[Ints, Ints]:
        positions = np.arange(length)
        is_scored = is_inside = positions < self.lengths[index, None]
        if self.overlaps is not None:
            is_scored = is_inside & (positions >= self.overlaps[index, None])
        target_index = self.starts[index, None] + positions
        inputs = self.tokens.take(target_index - 1, mode="wrap") * is_inside
        targets = np.where(is_scored, self.tokens.take(target_index, mode="wrap"), -1)
        return inputs.astype(np.int64), targets.astype(np.int64)
