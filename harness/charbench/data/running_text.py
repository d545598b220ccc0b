"""A split that is one running text. It starts after the boundary token, and has no end token."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from charbench.data.arrays import Floats, Ints, Tokens
from charbench.data.context_window import ContextWindow
from charbench.data.corpus import ScoringUnits
from charbench.data.tokenizers import distribute_token_losses

_SEGMENT_LENGTH = 1000  # characters; a lower bound, unless that would give fewer than `_MIN_SEGMENTS`
_MIN_SEGMENT_LENGTH = 100
_MIN_SEGMENTS, _MAX_SEGMENTS = 8, 100
_SAMPLED_CHUNKS = 128


@dataclass(frozen=True, eq=False)
class RunningText:
    """The targets `all_tokens[start:end]`, with all earlier tokens as context. Implements `DatasetSplit`."""

    all_tokens: Tokens
    start: int
    end: int
    widths: Ints | None = None  # see `Tokenizer.widths`
    path: Path | None = None  # the file that `all_tokens` is mapped from

    @classmethod
    def from_tokens(cls, tokens: Tokens, widths: Ints | None = None, path: Path | None = None) -> RunningText:
        return cls(tokens, 0, len(tokens), widths, path=path)

    def __getstate__(self) -> dict[str, Any]:
        """Omit memory-mapped tokens from the pickle; the receiving process maps `path` itself."""
        return {**vars(self), "all_tokens": None} if self.path else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.path:
            vars(self)["all_tokens"] = mmap_tokens(self.path)

    @property
    def tokens(self) -> Tokens:
        return self.all_tokens[self.start : self.end]

    @property
    def token_count(self) -> int:
        return self.end - self.start

    @property
    def units(self) -> ScoringUnits:
        """Segments of equal length. They are long, as the losses of adjacent characters are correlated."""
        character_count = self.token_count if self.widths is None else int(self.widths[self.tokens].sum())
        min_count = max(1, min(_MIN_SEGMENTS, character_count // _MIN_SEGMENT_LENGTH))
        count = min(max(min_count, character_count // _SEGMENT_LENGTH), _MAX_SEGMENTS, character_count)
        boundaries = np.arange(count + 1) * character_count // max(1, count)
        return ScoringUnits(boundaries[:-1], np.diff(boundaries), np.ones(count, np.int64))

    def to_character_losses(self, token_losses: Floats) -> Floats:
        return distribute_token_losses(token_losses, self.tokens, self.widths)

    def make_sequences(self, window: ContextWindow) -> ScoringWindows:
        assert window.stride
        first, last = window.find_start(self.start), window.find_start(self.end - 1)
        starts = np.arange(first, last + 1 if self.token_count else 0, window.stride) - self.start
        return ScoringWindows(self, starts, window.length, window.length - window.stride)

    def get_prefix(self, index: int) -> Tokens:
        return self.all_tokens[: self.start + index]

    def _gather_tokens(self, index: Ints) -> Tokens:
        """Return the tokens at `index`, with the boundary token for positions before the text."""
        absolute_index = index + self.start
        return np.where(absolute_index >= 0, self.all_tokens.take(absolute_index, mode="clip"), 0)

    def gather_contexts(self, context: int, index: Ints | None = None) -> Tokens:
        if index is not None:
            return self._gather_tokens(index[:, None] + np.arange(-context, 0))
        return sliding_window_view(self._prepend_context(context), context)[:-1]

    def build_examples(self, context: int) -> tuple[Ints, Ints]:
        """Return the contexts as overlapping views of one array, which the targets share."""
        stream = self._prepend_context(context).astype(np.int64)
        return sliding_window_view(stream, context, writeable=True)[:-1], stream[context:]

    def _prepend_context(self, context: int) -> Tokens:
        return np.concatenate([self._gather_tokens(np.arange(-context, 0)), self.tokens])

    def gather_rows(self, starts: Ints, length: int) -> tuple[Ints, Ints]:
        """Return (N, length) inputs and targets. Outside the split, a target is -1 and an input may be 0."""
        index = starts[:, None] + np.arange(-1, length)
        tokens = np.where(index < self.token_count, self._gather_tokens(index), 0).astype(np.int64)
        is_inside = (index[:, 1:] >= 0) & (index[:, 1:] < self.token_count)
        return np.ascontiguousarray(tokens[:, :-1]), np.where(is_inside, tokens[:, 1:], -1)

    def replace_tokens(self, tokens: Tokens) -> RunningText:
        return replace(self, all_tokens=tokens, start=0, end=len(tokens), path=None)

    def expand_repeats(self) -> RunningText:
        return self

    def drop_repeats(self) -> RunningText:
        return self

    def iter_chunks(self, size: int) -> Iterator[RunningText]:
        for start in range(self.start, self.end, size):
            yield replace(self, start=start, end=min(start + size, self.end))

    def sample_chunks(self, size: int) -> list[RunningText]:
        """Return evenly spaced chunks, as the start of a text may not be representative."""
        if self.token_count <= size:
            return [self]
        length = max(1, size // _SAMPLED_CHUNKS)
        starts = np.linspace(self.start, self.end - length, size // length).astype(int).tolist()
        return [replace(self, start=start, end=start + length) for start in starts]

    def take_fraction(self, fraction: float) -> RunningText:
        return self.take_subset(max(1, round(fraction * self.token_count)))

    def take_subset(self, size: int, min_length: int = 0) -> RunningText:
        return self.replace_tokens(self.tokens[: max(size, min_length)])


@dataclass(frozen=True)
class ScoringWindows:
    """Sliding windows that each score the positions beyond the previous one.

    Implements `ScoringSequences`.
    """

    text: RunningText
    starts: Ints  # negative if a window starts before the chunk that it scores
    block: int
    overlap: int  # the number of leading positions that the previous window scored

    @property
    def lengths(self) -> Ints:
        return np.minimum(self.block, self.text.token_count - self.starts)

    def gather_padded(self, index: Ints, length: int) -> tuple[Ints, Ints]:
        text, starts = self.text, self.starts[index]
        inputs, targets = text.gather_rows(starts, length)
        is_first_window = starts + text.start == 0
        targets[~is_first_window, : self.overlap] = -1
        return inputs, targets


def mmap_tokens(path: Path) -> Tokens:
    """Memory-map the array at `path`, so that processes share its pages and read only those that they use."""
    return np.asarray(np.load(path, mmap_mode="r"))
