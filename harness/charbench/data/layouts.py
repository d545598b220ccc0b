"""The layouts of model inputs: windows with a fixed context, or whole sequences.

Training, scoring, sampling and the audits are written once, against `Layout`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from charbench.data.arrays import Ints, Tokens
from charbench.data.context_window import ContextWindow
from charbench.data.corpus import DatasetSplit
from charbench.data.running_text import RunningText

Targets = Ints | NDArray[np.float32]
"""A token for each prediction, or -1 for padding. Pooled targets are a weight for each token instead."""

_SHAPE_COST = 0.2
"""The cost of building one more batch shape, as the fraction of the tokens that it must save in padding."""


@dataclass(frozen=True)
class Bucket:
    """Training batches of one shape."""

    row_count: int
    width: int
    members: Ints | range  # the indexes of its windows or sequences; for a text, a range of start positions
    token_count: int  # the number of tokens of the split that are in this bucket
    gather: Callable[[Ints], tuple[Ints, Ints]]  # maps members to their inputs and targets
    stream: int  # identifies the random stream that shuffles this bucket
    offset_count: int = 1  # each epoch shifts a range's members by a random offset below this
    expand_targets: Callable[[Ints], Targets] = np.asarray  # converts gathered targets to a step's targets

    def sample_members(self, generator: np.random.Generator) -> Ints:
        """Return `row_count` random members, for one batch."""
        indexes = generator.integers(len(self.members), size=self.row_count)
        if isinstance(self.members, range):
            return self.members.start + self.members.step * indexes
        return self.members[indexes]


@dataclass(frozen=True)
class ScoringBatch:
    """A batch in which row `predictions[n]` of the flattened logits predicts token `tokens[n]` of a split."""

    inputs: Ints | Tokens
    predictions: Ints
    tokens: Ints


class Layout(Protocol):
    @property
    def context(self) -> int:
        """The number of tokens in the model's context, or 0 if the context is the whole prefix."""

    @property
    def predicts_every_position(self) -> bool:
        """True if the logits are (B, T, V), and False if they are (B, V)."""

    def get_input_width(self, length: int) -> int:
        """Return the input width for `length` positions of text."""

    def build_next_token_inputs(self, prefixes: Tokens, positions: int) -> Tokens:
        """Return inputs whose last prediction is of the token that follows each row of `prefixes`.

        A sequence model's input is the last `positions` tokens of the boundary followed by the prefix.
        """

    def build_buckets(self, split: DatasetSplit, batch_size: int, held_out: int = 0) -> list[Bucket]:
        """Return the buckets for training on `split`, in batches of about `batch_size` predictions.

        The first `held_out` tokens are in no batch. This changes no shape, so the same builds are reused.
        """

    def iter_scoring_batches(self, split: DatasetSplit, vocab_size: int, size: int) -> Iterator[ScoringBatch]:
        """Yield batches of about `size` predictions that cover each token of `split` once."""


@dataclass(frozen=True)
class WindowLayout:
    context: int
    predicts_every_position = False

    def get_input_width(self, length: int) -> int:
        return self.context

    def build_next_token_inputs(self, prefixes: Tokens, positions: int) -> Tokens:
        return _take_last_columns(prefixes, self.context)

    def build_buckets(self, split: DatasetSplit, batch_size: int, held_out: int = 0) -> list[Bucket]:
        def gather(index: Ints) -> tuple[Ints, Ints]:
            inputs = np.ascontiguousarray(split.gather_contexts(self.context, index), np.int64)
            return inputs, split.tokens[index].astype(np.int64)

        count = len(split.tokens)
        members = range(held_out, count) if isinstance(split, RunningText) else np.arange(held_out, count)
        return [Bucket(batch_size, self.context, members, count, gather, stream=0)]

    def iter_scoring_batches(self, split: DatasetSplit, vocab_size: int, size: int) -> Iterator[ScoringBatch]:
        """Yield batches that contain each distinct context once."""
        keys = self.compute_context_keys(split, vocab_size)
        order = np.argsort(keys)
        is_new_context = np.diff(keys[order], prepend=-1) != 0
        contexts = split.gather_contexts(self.context, order[is_new_context])
        context_of_token = np.cumsum(is_new_context) - 1
        first_token_of_context = np.append(np.flatnonzero(is_new_context), len(order))
        for start in range(0, len(contexts), size):
            end = min(start + size, len(contexts))
            tokens = slice(first_token_of_context[start], first_token_of_context[end])
            yield ScoringBatch(contexts[start:end], context_of_token[tokens] - start, order[tokens])

    def compute_context_keys(self, split: DatasetSplit, vocab_size: int) -> Ints:
        """Return a key for each token's context: its tokens as digits in base `vocab_size`.

        Two keys are equal if and only if their contexts are.
        """
        keys, bound = np.zeros(len(split.tokens), np.int64), 1
        for column in split.gather_contexts(self.context).T[::-1]:
            if bound * vocab_size >= 2**63:  # one more digit would overflow int64, so renumber the keys
                keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
            keys *= vocab_size
            keys += column
            bound *= vocab_size
        return keys


@dataclass(frozen=True)
class SequenceLayout:
    window: ContextWindow  # for scoring
    piece_length: int | None = None  # the length of a text's training rows; None means `window.length`
    context = 0
    predicts_every_position = True

    def get_input_width(self, length: int) -> int:
        return length

    def build_next_token_inputs(self, prefixes: Tokens, positions: int) -> Tokens:
        return _take_last_columns(prefixes, positions)

    def build_buckets(self, split: DatasetSplit, batch_size: int, held_out: int = 0) -> list[Bucket]:
        if isinstance(split, RunningText):
            return [_build_text_bucket(split, self.piece_length or self.window.length, batch_size, held_out)]
        sequences, buckets, previous_length = split.make_sequences(self.window), [], 0
        for length in choose_padded_lengths(sequences.lengths):
            members = np.flatnonzero((sequences.lengths > previous_length) & (sequences.lengths <= length))
            token_count = int(sequences.lengths[members].sum())
            row_count = min(len(members), max(1, round(batch_size * len(members) / token_count)))
            gather = partial(sequences.gather_padded, length=length)
            members = members[sequences.starts[members] >= held_out]
            if len(members):
                buckets.append(Bucket(row_count, length, members, token_count, gather, stream=length))
            previous_length = length
        return buckets

    def iter_scoring_batches(self, split: DatasetSplit, vocab_size: int, size: int) -> Iterator[ScoringBatch]:
        """Yield batches of sequences of similar length, to minimize padding."""
        sequences = split.make_sequences(self.window)
        remaining = np.argsort(-sequences.lengths.astype(np.int16), kind="stable")
        while len(remaining):
            length = int(sequences.lengths[remaining[0]])
            row_count = max(1, size // length)
            index, remaining = remaining[:row_count], remaining[row_count:]
            inputs, targets = sequences.gather_padded(index, length)
            row, position = np.nonzero(targets >= 0)
            yield ScoringBatch(inputs, row * length + position, sequences.starts[index[row]] + position)


def _take_last_columns(prefixes: Tokens, count: int) -> Tokens:
    """Return the last `count` columns of `prefixes`, left-padded with the boundary token."""
    copied_count = min(count, prefixes.shape[1])
    inputs = np.zeros((len(prefixes), count), prefixes.dtype)
    inputs[:, count - copied_count :] = prefixes[:, prefixes.shape[1] - copied_count :]
    return inputs


def _build_text_bucket(text: RunningText, length: int, batch_size: int, held_out: int) -> Bucket:
    """Return a bucket of pieces of `length` tokens, which start at a new random offset in each epoch."""
    count = text.token_count
    starts = range(held_out, max(held_out, count - length) + 1, length)
    row_count, gather = max(1, round(batch_size / length)), partial(text.gather_rows, length=length)
    offset_count = length if count - held_out > length else 1
    return Bucket(row_count, length, starts, count, gather, stream=length, offset_count=offset_count)


def choose_padded_lengths(lengths: Ints) -> list[int]:
    """Return the padded lengths that minimize the cost of padding and shapes, by dynamic programming."""
    values, counts = np.unique(lengths, return_counts=True)
    cumulative_counts = np.concatenate([[0], counts.cumsum()])
    shape_cost = _SHAPE_COST * (values @ counts)
    # For the `end` smallest values: the minimum cost, and the index at which the last shape starts.
    min_cost, last_start = np.zeros(len(values) + 1), np.zeros(len(values) + 1, np.int64)
    for end, value in enumerate(values, 1):
        costs = min_cost[:end] + (cumulative_counts[end] - cumulative_counts[:end]) * value + shape_cost
        min_cost[end], last_start[end] = costs.min(), costs.argmin()
    padded_lengths, end = [], len(values)
    while end:
        padded_lengths.append(int(values[end - 1]))
        end = int(last_start[end])
    return padded_lengths[::-1]
