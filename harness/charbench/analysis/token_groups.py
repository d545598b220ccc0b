"""The groups into which `bench diff` divides the characters of val."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from charbench.analysis.forms import get_presenter
from charbench.data.arrays import Ints
from charbench.data.context_matches import MAX_MATCH_LENGTH, find_train_matches, find_window_matches
from charbench.data.context_window import ContextWindow
from charbench.data.corpus import Corpus
from charbench.schema.data_summary import DataSummary
from charbench.schema.difference import GroupKind

END_LABEL = "(end)"
REMEMBERING, COPYING, GENERALISING = SOURCES = ("remembering", "copying", "generalising")

_MATCH_BINS = (0, 1, 2, 3, 4, 5, 6, 8, 12, 16, MAX_MATCH_LENGTH)  # the lowest value of each
_POSITION_BINS = (*range(1, 18), 33, 65, 257)


@dataclass(frozen=True)
class Grouping:
    labels: Sequence[str]
    group_indexes: Ints  # into `labels`, for each token


def group_tokens(corpus: Corpus, data: DataSummary, targets: Ints) -> dict[GroupKind, Grouping]:
    """Return each kind's groups of the indexes `targets` in val. `corpus` must be in characters."""
    tokens, window = corpus.val.tokens, ContextWindow(data.block, data.stride) if data.block else None
    in_train = find_train_matches(corpus.train.tokens, tokens, targets)
    in_window = find_window_matches(tokens, targets, window)
    is_copied = in_window.predicts_target & (in_window.lengths > in_train.lengths)
    sources = np.select(
        [is_copied, in_train.predicts_target],
        [SOURCES.index(COPYING), SOURCES.index(REMEMBERING)],
        SOURCES.index(GENERALISING),
    )
    return {
        GroupKind.SOURCE: Grouping(SOURCES, sources),
        GroupKind.CHARACTER: Grouping(
            [END_LABEL, *corpus.tokenizer.alphabet], tokens[targets].astype(np.int64)
        ),
        GroupKind.POSITION: _group_by_position(corpus, targets),
        GroupKind.TRAIN_MATCH: _group_into_bins(in_train.lengths, _MATCH_BINS),
        GroupKind.WINDOW_MATCH: _group_into_bins(in_window.lengths, _MATCH_BINS),
    }


def _group_by_position(corpus: Corpus, targets: Ints) -> Grouping:
    presenter, tokens = get_presenter(corpus.form), corpus.val.tokens
    is_separator = np.array([True, *map(presenter.is_separator, corpus.tokenizer.alphabet)])[tokens]
    separators = np.concatenate([[-1], np.flatnonzero(is_separator)])
    positions = targets - separators[np.searchsorted(separators, targets, side="right") - 1]
    binned = _group_into_bins(positions, _POSITION_BINS)
    return Grouping(
        [*binned.labels, presenter.separator_label],
        np.where(positions, binned.group_indexes, len(binned.labels)),
    )


def _group_into_bins(values: Ints, bins: Sequence[int]) -> Grouping:
    labels = [str(low) if high == low + 1 else f"{low} to {high - 1}" for low, high in pairwise(bins)]
    return Grouping([*labels, f"{bins[-1]} or more"], np.searchsorted(bins, values, side="right") - 1)
