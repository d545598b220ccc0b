"""How much of each token's context also occurs in train, or earlier in the token's own window.

Both searches extend all suffixes by one token at a time, as 64-bit hashes, and drop those without a match.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from charbench.data.arrays import Ints, Tokens
from charbench.data.context_window import ContextWindow

MAX_MATCH_LENGTH = 32
"""Longer matches are reported as this long."""

Hashes = NDArray[np.uint64]

_LENGTHS = range(1, MAX_MATCH_LENGTH + 2)  # of a context with its target
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SOURCE_CHUNK_SIZE = 2**22
_MAX_FILTER_BITS = 22


@dataclass(frozen=True)
class ContextMatches:
    """For each target: the longest end of its context that occurs elsewhere."""

    lengths: Ints  # in characters
    predicts_target: NDArray[np.bool_]  # the target follows at least one such occurrence


def find_train_matches(train: Tokens, tokens: Tokens, targets: Ints) -> ContextMatches:
    """Return the matches in `train` for the indexes `targets` of `tokens`. No match crosses a boundary."""
    padded, boundary_distances = _pad_tokens(tokens)
    ends = _sort_distinct(np.concatenate([targets, targets + 1]))
    max_lengths = boundary_distances[ends] + 1
    queries = [_sort_distinct(hashes) for _, hashes in _iter_suffix_hashes(padded, ends, max_lengths)]
    is_found = [np.zeros(len(hashes), bool) for hashes in queries]
    for start in range(0, len(train), _SOURCE_CHUNK_SIZE):
        chunk = train[max(0, start - MAX_MATCH_LENGTH) : start + _SOURCE_CHUNK_SIZE]
        _mark_occurrences(np.pad(chunk, (0 if start else MAX_MATCH_LENGTH + 1, 0)), queries, is_found)
    lengths = np.zeros(len(padded), np.int64)
    for index, (active_ends, hashes) in enumerate(_iter_suffix_hashes(padded, ends, max_lengths)):
        candidates = np.flatnonzero(lengths[active_ends] == index)
        order = candidates[
            np.argsort(hashes[candidates])
        ]  # a search for sorted values stays in the CPU cache
        lengths[active_ends[order]] += is_found[index][np.searchsorted(queries[index], hashes[order])]
    # The boundary is part of a match, but it is not a character.
    context_lengths = np.minimum(lengths[targets], boundary_distances[targets + 1]).clip(max=MAX_MATCH_LENGTH)
    character_counts = np.minimum(context_lengths, boundary_distances[targets + 1] - 1)
    return ContextMatches(character_counts, lengths[targets + 1] > context_lengths)


def find_window_matches(tokens: Tokens, targets: Ints, window: ContextWindow | None) -> ContextMatches:
    """Return the matches earlier in each target's `window`, or in its item if that is None."""
    padded, boundary_distances = _pad_tokens(tokens)
    # For each position, the first character that its prediction sees. The last entry is a placeholder.
    positions = np.arange(len(padded) + 1)
    window_starts = positions - np.append(boundary_distances, 1) + 1
    if window:
        assert window.stride
        window_starts = np.maximum(1, ((positions - 1 - window.length) // window.stride + 1) * window.stride)
    range_edges = np.bincount(window_starts[targets + 1], minlength=len(positions))
    range_edges -= np.bincount(targets + 2, minlength=len(positions))
    ends = np.flatnonzero(range_edges.cumsum())

    # The longest match that ends at a position: within that position's window, and within the next one's.
    as_target, as_context = np.zeros((2, len(padded)), np.int64)
    hashes = np.zeros(len(ends), np.uint64)
    for length in _LENGTHS:
        hashes = _extend_hashes(hashes, padded[ends - length + 1])
        order = np.argsort(hashes, kind="stable")
        earlier, later = order[:-1], order[1:]
        match_starts = ends[earlier] - length + 1
        is_repeat = (hashes[earlier] == hashes[later]) & (match_starts >= window_starts[ends[later]])
        as_target[ends[later[is_repeat]]] = length
        as_context[ends[later[is_repeat & (match_starts >= window_starts[ends[later] + 1])]]] = length
        kept = _sort_distinct(np.concatenate([earlier[is_repeat], later[is_repeat]]))
        ends, hashes = ends[kept], hashes[kept]
    context_lengths = np.minimum(as_context[targets], MAX_MATCH_LENGTH)
    return ContextMatches(context_lengths, as_target[targets + 1] > context_lengths)


def _pad_tokens(tokens: Tokens) -> tuple[Tokens, Ints]:
    """Return `tokens` after one boundary, and each position's distance from the last boundary before it."""
    padded = np.pad(tokens, (1, 0))
    positions = np.arange(len(padded))
    last_boundaries = np.maximum.accumulate(np.where(padded == 0, positions, 0))
    return padded, positions - np.pad(last_boundaries[:-1], (1, 0))


def _sort_distinct[Array: NDArray[np.integer]](values: Array) -> Array:
    """Return the same as `np.unique`, whose hash table is many times slower on so many distinct values."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def _extend_hashes(hashes: Hashes, tokens: Tokens) -> Hashes:
    extended = hashes + (tokens.astype(np.uint16) + np.uint16(1))
    extended *= _HASH_MULTIPLIER
    return extended


def _iter_suffix_hashes(tokens: Tokens, ends: Ints, max_lengths: Ints) -> Iterator[tuple[Ints, Hashes]]:
    """Yield, for each length, those of `ends` at which a suffix may be that long, and its hash."""
    hashes = np.zeros(len(ends), np.uint64)
    for length in _LENGTHS:
        is_active = max_lengths >= length
        ends, max_lengths = ends[is_active], max_lengths[is_active]
        hashes = _extend_hashes(hashes[is_active], tokens[ends - length + 1])
        yield ends, hashes


def _mark_occurrences(chunk: Tokens, queries: list[Hashes], is_found: list[NDArray[np.bool_]]) -> None:
    """Set `is_found` for each of the sorted `queries` that ends in `chunk` after its first tokens."""
    ends = np.arange(MAX_MATCH_LENGTH, len(chunk), dtype=np.int32)
    hashes = np.zeros(len(ends), np.uint64)
    for length, expected, found in zip(_LENGTHS, queries, is_found, strict=True):
        if not len(ends) or not len(expected):
            return
        hashes = _extend_hashes(hashes, chunk.take(ends - (length - 1)))
        # A table of the hashes' high bits rejects most positions: 1 if a query has them, 2 if one is unfound.
        bits = min(_MAX_FILTER_BITS, len(expected).bit_length() + 5)
        shift, table = np.uint64(64 - bits), np.zeros(2**bits, np.uint8)
        slots = (expected >> shift).view(np.int64)
        table[slots] = 1
        table[slots[~found]] = 2
        states = table.take((hashes >> shift).view(np.int64))
        candidates = np.sort(hashes[states == 2])
        indexes = np.searchsorted(expected, candidates) % len(expected)
        found[indexes[expected[indexes] == candidates]] = True
        survivors = np.flatnonzero(states != 0)  # which is faster for booleans
        ends, hashes = ends.take(survivors), hashes.take(survivors)
