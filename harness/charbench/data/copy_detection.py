"""Detecting the spans of some texts that also occur in a long source text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from charbench.data.arrays import Ints, Tokens

MIN_COPY_LENGTH = 32
"""The minimum length of a copy, in characters. The rolling hash requires a power of two."""

Hashes = NDArray[np.uint64]
Span = tuple[int, int]  # (start, end), with `end` exclusive

_HASH_CHUNK_SIZE = 2**15  # tokens hashed at a time, so that they fit in the CPU cache
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class CopiedSpans:
    """The spans of one text that also occur in the source."""

    spans: list[Span]  # sorted; the union of all copied substrings
    longest: int  # the length of the longest substring that is contiguous in the source; 0 if there is none


def compute_copied_fraction(source: Tokens, texts: Sequence[Tokens]) -> float:
    """Return the fraction of the characters of `texts` that lie in a substring copied from `source`."""
    spans, _ = _search_spans(source, texts, keep_originals=False)
    return sum(end - start for text_spans in spans for start, end in text_spans) / max(
        1, sum(map(len, texts))
    )


def find_copies(source: Tokens, texts: Sequence[Tokens]) -> list[CopiedSpans]:
    """Return each text's copied spans, in one pass over `source`. A negative token matches nothing."""
    spans, originals = _search_spans(source, texts, keep_originals=True)
    return [
        CopiedSpans(
            text_spans,
            max((_find_longest_match(text[start:end], originals) for start, end in text_spans), default=0),
        )
        for text, text_spans in zip(texts, spans, strict=True)
    ]


def _search_spans(
    source: Tokens, texts: Sequence[Tokens], keep_originals: bool
) -> tuple[list[list[Span]], str]:
    """Return each text's copied spans, and a string of their matches in `source`.

    The matches are joined by NULs. The string is empty unless `keep_originals` is True.
    """
    hashes_by_text = [_compute_rolling_hashes(text) for text in texts]
    query_hashes = np.unique(np.concatenate([np.zeros(0, np.uint64), *hashes_by_text]))
    is_matched, match_starts = np.zeros(len(query_hashes), bool), [np.zeros(0, np.int64)]
    for source_indexes, query_indexes in _iter_matches(source, query_hashes):
        is_matched[query_indexes] = True
        if keep_originals:
            match_starts.append(source_indexes)
    spans = [
        _merge_spans(np.flatnonzero(is_matched[np.searchsorted(query_hashes, hashes)]))
        for hashes in hashes_by_text
    ]
    originals = {_to_string(source[start:end]) for start, end in _merge_spans(np.concatenate(match_starts))}
    return spans, "\0".join(originals)


def _iter_matches(source: Tokens, query_hashes: Hashes) -> Iterator[tuple[Ints, Ints]]:
    """Yield the positions in `source` whose hash is in the sorted `query_hashes`, and the hashes' indexes."""
    if not len(query_hashes):
        return
    # A lookup table of the hashes' high bits rejects most positions much faster than a binary search.
    bits = min(25, len(query_hashes).bit_length() + 6)
    shift, may_match = np.uint64(64 - bits), np.zeros(2**bits, bool)
    may_match[query_hashes >> shift] = True
    for start in range(0, len(source), _HASH_CHUNK_SIZE):
        hashes = _compute_rolling_hashes(source[start : start + _HASH_CHUNK_SIZE + MIN_COPY_LENGTH - 1])
        candidates = np.flatnonzero(may_match.take((hashes >> shift).view(np.int64)))
        query_indexes = np.searchsorted(query_hashes, hashes[candidates]) % len(query_hashes)
        is_match = query_hashes[query_indexes] == hashes[candidates]
        yield start + candidates[is_match], query_indexes[is_match]


def _compute_rolling_hashes(tokens: Tokens) -> Hashes:
    """Return the polynomial hash of the `MIN_COPY_LENGTH` tokens at each position.

    Each iteration combines the hashes of two substrings of half the length.
    """
    if len(tokens) < MIN_COPY_LENGTH:
        return np.zeros(0, np.uint64)
    hashes, length = tokens.astype(np.uint64) * np.uint64(_HASH_MULTIPLIER), 1
    while length < MIN_COPY_LENGTH:
        joined = hashes[:-length] * np.uint64(pow(_HASH_MULTIPLIER, length, 2**64))
        joined += hashes[length:]
        hashes, length = joined, 2 * length
    return hashes


def _merge_spans(match_starts: Ints) -> list[Span]:
    """Return the spans covered by the substrings at `match_starts`, merging those that overlap or touch."""
    if not len(match_starts):
        return []
    gaps = np.flatnonzero(np.diff(match_starts) > MIN_COPY_LENGTH)
    starts, ends = match_starts[np.append(0, gaps + 1)], match_starts[np.append(gaps, -1)] + MIN_COPY_LENGTH
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _to_string(tokens: Tokens) -> str:
    return tokens.astype("<u4").tobytes().decode("utf-32-le")


def _find_longest_match(span: Tokens, originals: str) -> int:
    """Return the length of the longest substring of `span` in `originals`.

    A span may consist of matches at different positions of the source.
    """
    text, start, longest = _to_string(span), 0, MIN_COPY_LENGTH
    while start + longest < len(text):
        if text[start : start + longest + 1] in originals:
            longest += 1
        else:
            start += 1
    return longest
