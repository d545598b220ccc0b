"""The hashed searches agree with a search for substrings."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from charbench.data import context_matches
from charbench.data.context_matches import MAX_MATCH_LENGTH, find_train_matches, find_window_matches
from charbench.data.context_window import ContextWindow
from charbench.data.tokenizers import CharacterTokenizer

TOKENIZER = CharacterTokenizer("abc")
TEXTS = st.lists(st.sampled_from(["a", "b", "c", "ab" * 20]), min_size=1, max_size=25).map("".join)
LISTS = st.lists(TEXTS, min_size=1, max_size=4).map(lambda items: "\0".join([*items, ""]))


def find_match(context, target, source, source_with_target):
    """Return the longest end of `context` in `source`, and whether `target` follows it in the other."""
    lengths = range(min(len(context), MAX_MATCH_LENGTH) + 1)
    match = max(
        (
            context[len(context) - length :]
            for length in lengths
            if context[len(context) - length :] in source
        ),
        key=len,
    )
    return len(match.lstrip("\0")), match + target in source_with_target


def list_matches(matches):
    return list(zip(matches.lengths.tolist(), matches.predicts_target.tolist(), strict=True))


@given(st.tuples(TEXTS, TEXTS) | st.tuples(LISTS, LISTS), st.sampled_from([40, 2**22]), st.integers(1, 3))
def test_train_matches_are_the_longest_ends_of_the_context(texts, chunk_size, step):
    (train, val), targets = texts, np.arange(0, len(texts[1]), step)
    with patch.object(context_matches, "_SOURCE_CHUNK_SIZE", chunk_size):
        matches = find_train_matches(*map(TOKENIZER.encode_text, texts), targets)
    contexts = ["\0" + val[:index].rpartition("\0")[2] for index in targets]
    assert list_matches(matches) == [
        find_match(context, val[index], "\0" + train, "\0" + train)
        for context, index in zip(contexts, targets, strict=True)
    ]


@given(LISTS, st.integers(1, 3))
def test_window_matches_of_a_list_stay_within_the_item(val, step):
    targets = np.arange(0, len(val), step)
    contexts = [val[:index].rpartition("\0")[2] for index in targets]
    assert list_matches(find_window_matches(TOKENIZER.encode_text(val), targets, None)) == [
        find_match(context, val[index], context[:-1], context)
        for context, index in zip(contexts, targets, strict=True)
    ]


@given(TEXTS, st.integers(1, 60), st.integers(1, 60), st.integers(1, 70))
def test_window_matches_of_a_text_use_only_what_a_sequence_model_sees(val, length, stride, step):
    window, targets = ContextWindow(length, min(stride, length)), np.arange(0, len(val), step)
    contexts = [val[max(0, window.find_start(index) - 1) : index] for index in targets]
    assert list_matches(find_window_matches(TOKENIZER.encode_text(val), targets, window)) == [
        find_match(context, val[index], context[:-1], context)
        for context, index in zip(contexts, targets, strict=True)
    ]
