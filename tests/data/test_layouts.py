"""Every layout gives a model the same inputs and targets, in scoring, sampling and training."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from charbench.data.context_window import ContextWindow
from charbench.data.items import ItemList
from charbench.data.layouts import SequenceLayout, WindowLayout
from charbench.data.running_text import RunningText
from charbench.data.tokenizers import CharacterTokenizer

TOKENIZER = CharacterTokenizer("ab中😀")
texts = st.lists(st.text(TOKENIZER.alphabet, min_size=1, max_size=9), min_size=1, max_size=12)
windows = st.integers(1, 12).flatmap(
    lambda length: st.builds(ContextWindow, st.just(length), st.integers(1, length))
)
layouts = st.builds(WindowLayout, st.integers(0, 40)) | st.builds(SequenceLayout, windows)


@given(texts)
def test_decode_inverts_encode(items):
    tokens = TOKENIZER.encode(items)
    assert TOKENIZER.decode(tokens).split("\0") == [*items, ""]


@st.composite
def dataset_splits(draw):
    """Draw a list, or a chunk of a text."""
    items = draw(texts)
    if draw(st.booleans()):
        return ItemList.from_tokens(TOKENIZER.encode(items))
    text = RunningText.from_tokens(TOKENIZER.encode_text("".join(items)))
    return draw(st.sampled_from(list(text.iter_chunks(draw(st.integers(1, 60))))))


@settings(max_examples=150)
@given(dataset_splits(), layouts, st.integers(1, 30))
def test_scoring_predicts_each_token_once_from_only_its_prefix(split, layout, batch_size):
    scored = []
    for batch in layout.iter_scoring_batches(split, TOKENIZER.vocab_size, batch_size):
        width = batch.inputs.shape[1]
        for prediction, index in zip(batch.predictions, batch.tokens, strict=True):
            prefix = split.get_prefix(index)
            if layout.predicts_every_position:
                actual = batch.inputs[prediction // width, : prediction % width + 1]
                expected = layout.build_next_token_inputs(
                    prefix[None], layout.window.count_visible(len(prefix))
                )
                assert width <= layout.window.length
            else:
                actual, expected = batch.inputs[prediction], layout.build_next_token_inputs(prefix[None], 0)
            assert actual.tolist() == expected[0].tolist()
            scored.append(index)
    assert sorted(scored) == list(range(len(split.tokens)))


@given(texts, layouts, st.integers(1, 30))
def test_buckets_contain_each_token_once(items, layout, batch_size):
    split = ItemList.from_tokens(TOKENIZER.encode(items))
    targets = [bucket.gather(bucket.members)[1].ravel() for bucket in layout.build_buckets(split, batch_size)]
    assert sorted(target for target in np.concatenate(targets) if target >= 0) == sorted(split.tokens)
