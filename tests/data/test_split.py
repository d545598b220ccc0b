from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench import InputError
from charbench.data.items import ItemList
from charbench.data.split import build_item_split, split_items
from charbench.data.tokenizers import CharacterTokenizer
from charbench_models.names import names
from support import NAMES

lists = st.lists(st.text("aAbBßS.é中😀", min_size=1, max_size=3), max_size=80).map(
    lambda more: NAMES[:20] + more
)


def decode_splits(corpus):
    return [corpus.decode_units(split.expand_repeats()) for split in corpus.splits.values()]


@given(lists)
def test_splits_are_disjoint_and_contain_every_item(items):
    splits = decode_splits(split_items(items, "distinct").corpus)
    assert Counter(item for split in splits for item in split) == Counter(items)
    for first, second in combinations(splits, 2):
        assert {item.casefold() for item in first}.isdisjoint(item.casefold() for item in second)


@given(lists, st.randoms())
def test_split_does_not_depend_on_line_order(items, random):
    shuffled = random.sample(items, len(items))
    assert split_items(shuffled, "distinct").corpus.digest == split_items(items, "distinct").corpus.digest


def test_the_default_split_is_80_10_10():
    assert list(map(len, decode_splits(split_items(NAMES[:1000], "distinct").corpus))) == [800, 100, 100]


def test_ordered_split_takes_the_first_lines_and_has_no_test_split():
    train, val, test = decode_splits(split_items(NAMES[:50], "ordered").corpus)
    assert (set(train), set(val), test) == (set(NAMES[:40]), set(NAMES[40:50]), [])


def test_the_lecture_split_is_the_published_one(public_data_directory):
    result = split_items((public_data_directory / "names.txt").read_text().split(), "lecture")
    files = [
        (public_data_directory / "lecture-split" / f"{split}.txt").read_text().split()
        for split in ("train", "val", "test")
    ]
    assert list(map(sorted, decode_splits(result.corpus))) == list(map(sorted, files))
    assert [split.token_count for split in result.corpus.splits.values()] == [182_625, 22_655, 22_866]


def test_explicit_split_measures_its_leak_and_takes_its_alphabet_from_all_splits():
    result = build_item_split(["ab", "c"], ["ab", "ab", "d"], ["e"])
    assert (result.val_in_train, result.corpus.tokenizer.alphabet) == (2 / 3, "abcde")


def test_too_few_items_are_rejected():
    with pytest.raises(InputError, match="too few items to split: 3 distinct"):
        split_items(["a", "b", "c"] * 50, "distinct")


def test_oversized_alphabet_is_rejected():
    with pytest.raises(InputError, match="31,000 different characters"):
        split_items([chr(0x20000 + n) for n in range(31_000)], "distinct")


@given(st.lists(st.text("abc", min_size=1, max_size=6), min_size=1), st.integers(1, 9))
def test_context_is_the_preceding_tokens_within_the_item(items, context):
    padded = [[0] * context + [" abc".index(char) for char in item] for item in items]
    expected = [row[start : start + context] for row in padded for start in range(len(row) - context + 1)]
    assert (
        ItemList.from_tokens(CharacterTokenizer("abc").encode(items)).gather_contexts(context).tolist()
        == expected
    )


def test_the_embedded_names_are_distinct_and_lower_case():
    assert len(set(names())) == len(names()) > 29_000
    assert set("".join(names())) == set("abcdefghijklmnopqrstuvwxyz")
