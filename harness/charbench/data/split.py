"""Splitting items or a text into train, val and test."""

import random
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from charbench import limits
from charbench.data.arrays import CodePoints, Ints, Tokens
from charbench.data.copy_detection import compute_copied_fraction
from charbench.data.corpus import Corpus
from charbench.data.item_corpus import ItemCorpus
from charbench.data.items import ItemList
from charbench.data.running_text import RunningText
from charbench.data.text_corpus import TextCorpus
from charbench.data.tokenizers import ENCODE_CHUNK_SIZE, CharacterTokenizer, to_code_points
from charbench.errors import InputError

Hashes = NDArray[np.uint64]
MIN_CHARACTERS = 200
_MIN_FRACTION_TOKENS = 100
_CHUNK_CHARACTERS = 2**16
_COPY_SEARCH_CHARACTERS = 2**17  # characters of val; more would exceed the CPU cache


@dataclass(frozen=True)
class SplitResult:
    corpus: Corpus
    distinct_count: int  # over all splits
    val_in_train: float  # the fraction of val's items, or of its characters, that also occur in train


def split_items(items: list[str], method: str) -> SplitResult:
    if method == "distinct":
        return _split_by_distinct_item(items)
    _require_min_items(len(items), "items")
    train_end, val_end = int(0.8 * len(items)), int(0.9 * len(items))
    if method == "ordered":
        return build_item_split(items[:train_end], items[train_end:])
    shuffled = items.copy()
    random.Random(42).shuffle(shuffled)
    return build_item_split(shuffled[:train_end], shuffled[train_end:val_end], shuffled[val_end:])


def build_item_split(train: Sequence[str], val: Sequence[str], test: Sequence[str] = ()) -> SplitResult:
    counters = [Counter(items) for items in (train, val, test)]
    tokenizer = _build_tokenizer(points for items in counters for points in _iter_code_points(list(items)))
    splits = [_build_item_list(tokenizer, counter) for counter in counters]
    leaked_count = sum(count for item, count in counters[1].items() if item in counters[0])
    return SplitResult(ItemCorpus(tokenizer, *splits), len(set().union(*counters)), leaked_count / len(val))


def _build_item_list(tokenizer: CharacterTokenizer, counter: Counter[str]) -> ItemList:
    items = list(counter)
    split = ItemList(_encode_items(tokenizer, items), np.fromiter(counter.values(), np.int64, len(counter)))
    return split.take(np.argsort(_hash_items(items)))


def replace_val_items(corpus: Corpus, items: Sequence[str]) -> SplitResult:
    """Return the train of `corpus` with `items` as val, and no test. They must be in its alphabet."""
    tokenizer, counter = CharacterTokenizer(corpus.tokenizer.alphabet), Counter(items)
    val, test = (_build_item_list(tokenizer, counts) for counts in (counter, Counter[str]()))
    train_items = corpus.get_train_set()
    leaked_count = sum(count for item, count in counter.items() if item in train_items)
    return SplitResult(
        replace(corpus, val=val, test=test), len(counter.keys() | train_items), leaked_count / len(items)
    )


def replace_val_text(corpus: Corpus, text: str) -> SplitResult:
    """Return the train of `corpus` with `text` as val, and no test. It must be in its alphabet."""
    tokenizer = CharacterTokenizer(corpus.tokenizer.alphabet)
    split = _assemble_text_split(tokenizer, [corpus.train.tokens, *map(tokenizer.encode_text, (text, ""))])
    return replace(split, corpus=replace(split.corpus, train=corpus.train))  # which keeps its mapped file


def take_train_fraction(corpus: Corpus, fraction: float) -> Corpus:
    """Return `corpus` with `fraction` of its train. Raise `InputError` if too little is left."""
    subset = corpus.take_train_fraction(fraction)
    if fraction < 1 and subset.train.token_count < _MIN_FRACTION_TOKENS:
        raise InputError(
            f"--train-fraction {fraction:g} leaves {subset.train.token_count} characters, and the minimum is "
            f"{_MIN_FRACTION_TOKENS}"
        )
    return subset


def hold_out_items(items: list[str]) -> tuple[list[str], list[str]]:
    """Divide the train split of a data set that has no val: val gets a tenth of the distinct items."""
    corpus = _split_by_distinct_item(items).corpus
    held_out = set(corpus.decode_units(corpus.test))
    return [item for item in items if item not in held_out], [item for item in items if item in held_out]


def hold_out_text(text: str) -> tuple[str, str]:
    """Divide the train split of a data set that has no val: val gets the last twentieth."""
    _require_min_characters(text)
    train_end = len(text) * 19 // 20
    return text[:train_end], text[train_end:]


def split_text(text: str, method: str) -> SplitResult:
    """Split `text` in order, so that val and test follow train."""
    _require_min_characters(text)
    train_end = len(text) * 9 // 10
    val_end = len(text) if method == "ordered" else len(text) * 19 // 20
    tokenizer = _build_text_tokenizer([text])
    return _assemble_text_split(tokenizer, np.split(tokenizer.encode_text(text), [train_end, val_end]))


def build_text_split(train: str, val: str, test: str = "") -> SplitResult:
    tokenizer = _build_text_tokenizer([train, val, test])
    return _assemble_text_split(tokenizer, [tokenizer.encode_text(text) for text in (train, val, test)])


def _assemble_text_split(tokenizer: CharacterTokenizer, splits: Sequence[Tokens]) -> SplitResult:
    train, val, test = map(RunningText.from_tokens, splits)
    copied = compute_copied_fraction(
        train.tokens, [chunk.tokens for chunk in val.sample_chunks(_COPY_SEARCH_CHARACTERS)]
    )
    return SplitResult(TextCorpus(tokenizer, train, val, test), 0, copied)


def _build_text_tokenizer(texts: Sequence[str]) -> CharacterTokenizer:
    chunks = (
        text[start : start + ENCODE_CHUNK_SIZE]
        for text in texts
        for start in range(0, len(text), ENCODE_CHUNK_SIZE)
    )
    return _build_tokenizer(to_code_points([chunk]) for chunk in chunks)


def _split_by_distinct_item(items: list[str]) -> SplitResult:
    """Sort the items by a hash of their case-folded text, and split at 80% and 90% of the distinct hashes."""
    tokenizer, hashes = _build_tokenizer(_iter_code_points(items)), _hash_items(items)

    # Duplicates are found by hash, as a dictionary with millions of entries exceeds the CPU cache. Among two
    # million items, the probability of any collision is 1 in 10 million.
    order = np.argsort(hashes)
    starts = _find_run_starts(hashes[order])
    distinct, counts = order[starts], np.diff(starts, append=len(items))

    # Items that differ only in case form a group, which stays within one split.
    groups = hashes[distinct]
    if tokenizer.alphabet.casefold() != tokenizer.alphabet:
        groups = _hash_items(items, lambda text: unicodedata.normalize("NFC", text.casefold()))[distinct]
        by_group = np.argsort(groups, kind="stable")
        distinct, counts, groups = distinct[by_group], counts[by_group], groups[by_group]
    group_starts = _find_run_starts(groups)
    _require_min_items(len(group_starts), "distinct items")

    all_items = ItemList(_encode_items(tokenizer, items), np.zeros(len(items), np.int64))
    all_items.counts[distinct] = counts
    boundaries = group_starts[[len(group_starts) * 8 // 10, len(group_starts) * 9 // 10]]
    splits = (all_items.take(index) for index in np.split(distinct, boundaries))
    return SplitResult(ItemCorpus(tokenizer, *splits), len(distinct), 0)


def _find_run_starts(values: Hashes) -> Ints:
    """Return the start index of each run of equal values."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))


def _build_tokenizer(texts: Iterable[CodePoints]) -> CharacterTokenizer:
    seen = np.zeros(sys.maxunicode + 1, bool)
    for text in texts:
        seen[text] = True
    points = np.flatnonzero(seen)[1:]
    if len(points) > limits.MAX_ALPHABET_SIZE:
        raise InputError(
            f"the data has {len(points):,} different characters, "
            f"and the limit is {limits.MAX_ALPHABET_SIZE:,}"
        )
    return CharacterTokenizer("".join(map(chr, points)))


def _iter_code_points(items: Sequence[str], convert: Callable[[str], str] = str) -> Iterator[CodePoints]:
    """Yield the 0-terminated `items`, after `convert`, in chunks that fit in the CPU cache."""
    sample = items[:: len(items) // 1000 + 1]
    step = _CHUNK_CHARACTERS * len(sample) // (sum(map(len, sample)) + len(sample) + 1) + 1
    for start in range(0, len(items), step):
        yield to_code_points([convert("\0".join(items[start : start + step]))])


def _encode_items(tokenizer: CharacterTokenizer, items: Sequence[str]) -> Tokens:
    return np.concatenate(
        [np.empty(0, np.int16), *map(tokenizer.encode_code_points, _iter_code_points(items))]
    )


def _hash_items(items: Sequence[str], convert: Callable[[str], str] = str) -> Hashes:
    """Return a platform-independent 64-bit hash of each item, from its (position, character) pairs."""
    hashes = [np.empty(0, np.uint64)]
    for points in _iter_code_points(items, convert):
        ends = np.flatnonzero(points == 0) + 1
        lengths = np.diff(ends, prepend=0)
        positions = np.arange(len(points)) - np.repeat(ends - lengths, lengths)
        pairs = (positions << 32).astype(np.uint64) | points
        hashes.append(np.add.reduceat(_mix_bits(pairs), ends - lengths))
    return _mix_bits(np.concatenate(hashes))


def _mix_bits(values: Hashes) -> Hashes:
    """Apply SplitMix64's output function."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def _require_min_characters(text: str) -> None:
    if len(text) < MIN_CHARACTERS:
        raise InputError(
            f"too little text to split: {len(text)} characters, and the minimum is {MIN_CHARACTERS}. "
            "Add more, or give your own split with --train and --val"
        )


def _require_min_items(count: int, noun: str) -> None:
    if count < limits.MIN_ITEMS:
        raise InputError(
            f"too few items to split: {count} {noun}, and the minimum is {limits.MIN_ITEMS}. "
            "Add more, or give your own split with --train and --val"
        )
