"""Pooled targets reduce gradient noise, and leave the expected gradient unchanged."""

from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from charbench.data.items import ItemList
from charbench.data.layouts import WindowLayout
from charbench.data.pooling import TargetPooling, measure_prefix_repetition
from charbench.data.tokenizers import CharacterTokenizer
from charbench.experiment.settings.presets import DataSize, get_preset_budget, get_preset_pool
from charbench.schema.recipe import Recipe
from charbench.training.batches import BatchLoader
from charbench.training.step import TrainingStep
from support import (
    QUICK_FLAGS,
    WHOLE_ITEMS,
    compute_loss,
    get_usage_error,
    load_installed,
    make_builder,
    make_corpus,
    make_dialogue,
    make_text_corpus,
    run_to_table,
    train_network,
)

TOKENIZER = CharacterTokenizer("abc")
VOCAB_SIZE = TOKENIZER.vocab_size
lists = st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=25)
layouts = st.builds(WindowLayout, st.integers(0, 6)) | st.just(WHOLE_ITEMS)


def iter_pooled_buckets(items, layout, mode, held_out_items=0):
    """Yield each bucket's members, inputs and pooled targets."""
    split = ItemList.from_tokens(TOKENIZER.encode(items))
    loader = BatchLoader(
        split, layout, 4, 0, int(split.starts[held_out_items]), TargetPooling(mode, VOCAB_SIZE)
    )
    for bucket in loader.buckets:
        inputs, targets = bucket.gather(bucket.members)
        yield bucket.members, inputs, bucket.expand_targets(targets)


def compute_next_fractions(prefix, items):
    following = [f"{item}\0"[len(prefix)] for item in items if item.startswith(prefix)]
    return [following.count(character) / len(following) for character in "\0abc"]


@given(lists, layouts, st.data())
def test_prefix_targets_are_next_token_fractions_without_held_out_items(items, layout, data):
    held_out_items = data.draw(st.integers(0, len(items) - 1))
    kept, prefixes = items[held_out_items:], [item[:end] for item in items for end in range(len(item) + 1)]
    checked = 0
    for members, _, targets in iter_pooled_buckets(items, layout, "prefix", held_out_items):
        for member, actual in zip(members, targets, strict=True):
            if isinstance(layout, WindowLayout):
                assert actual == pytest.approx(compute_next_fractions(prefixes[member], kept))
                checked += 1
                continue
            length = len(items[member]) + 1
            expected = [compute_next_fractions(items[member][:end], kept) for end in range(length)]
            assert actual[:length] == pytest.approx(np.array(expected))
            assert not actual[length:].any()
            checked += length
    assert checked == sum(len(item) + 1 for item in kept)


@given(lists, st.integers(0, 3), st.data())
def test_context_pooling_weights_each_pair_by_its_count(items, context, data):
    held_out_items = data.draw(st.integers(0, len(items) - 1))
    kept = ItemList.from_tokens(TOKENIZER.encode(items[held_out_items:]))
    counts = Counter(zip(map(tuple, kept.gather_contexts(context)), kept.tokens, strict=True))
    ((members, inputs, targets),) = iter_pooled_buckets(
        items, WindowLayout(context), "context", held_out_items
    )
    weights = defaultdict(float)
    for row, token in zip(*targets.nonzero(), strict=True):
        weights[tuple(inputs[row]), token] += targets[row, token] / len(members) * len(kept.tokens)
    assert dict(weights) == pytest.approx(dict(counts), rel=1e-5)


@given(lists)
def test_prefix_repetition_is_the_fraction_of_duplicate_prefixes(items):
    prefixes = [item[:end] for item in items for end in range(len(item) + 1)]
    actual = measure_prefix_repetition(ItemList.from_tokens(TOKENIZER.encode(items)), VOCAB_SIZE)
    assert actual == pytest.approx(1 - len(set(prefixes)) / len(prefixes))


@pytest.mark.parametrize(
    ("repeated", "is_pooled", "budget"),
    [(0.66, True, "7epochs"), (0.66, False, "12epochs"), (0, True, "12epochs")],
)
def test_default_budget_is_shorter_only_if_pooling_helps(repeated, is_pooled, budget):
    size = DataSize(170_000, 170_000, repeated_prefixes=repeated)
    assert str(get_preset_budget("default", size, is_pooled)) == budget
    assert measure_prefix_repetition(make_text_corpus().train, 99) == 0


@pytest.mark.parametrize(
    ("preset", "tokens", "repeated", "vocab_size", "pool"),
    [
        ("default", 170_000, 0.66, 27, "prefix"),
        ("lecture", 170_000, 0.66, 27, "none"),
        ("default", 20_000, 0.66, 27, "none"),
        ("default", 170_000, 0.2, 27, "none"),
        ("default", 170_000, 0.66, 5000, "none"),
    ],
)
def test_pooling_is_the_default_only_where_it_is_beneficial(preset, tokens, repeated, vocab_size, pool):
    size = DataSize(tokens, tokens, repeated_prefixes=repeated, vocab_size=vocab_size)
    assert get_preset_pool(preset, size) == pool


def test_a_large_alphabet_gets_fewer_epochs():
    assert str(get_preset_budget("default", DataSize(60_000, 60_000, vocab_size=27))) == "10epochs"
    assert str(get_preset_budget("default", DataSize(60_000, 60_000, vocab_size=5000))) == "3epochs"


@pytest.mark.parametrize(("model", "pool"), [("bigram", "prefix"), ("bigram", "context"), ("gru", "prefix")])
def test_epoch_gradient_is_unchanged_by_pooling(model, pool):
    def compute_gradient(pooling):
        network = make_builder(model).build(0)
        step = TrainingStep(
            network, load_installed("optimizers")["sgd"], Recipe("sgd", 0.1, 0.0, 1, "constant")
        )
        total, weight = 0, 0
        for bucket in BatchLoader(make_corpus().train, network.layout, 64, 0, pooling=pooling).buckets:
            inputs, targets = bucket.gather(bucket.members)
            dense_targets = torch.from_numpy(bucket.expand_targets(targets.ravel()))
            gradients = step.compute_gradients(torch.from_numpy(inputs), dense_targets)
            total += torch.cat([tensor.ravel() for tensor in gradients.values()])
            weight += int((targets >= 0).sum())
        return total / weight

    assert torch.allclose(
        compute_gradient(None), compute_gradient(TargetPooling(pool, make_corpus().vocab_size)), atol=1e-6
    )


def test_pooled_training_supports_masked_tokens():
    class NoEmptyItems(nn.Module):
        context = 1

        def __init__(self, vocab_size):
            super().__init__()
            self.table = nn.Embedding(vocab_size, vocab_size)

        def forward(self, tokens):
            is_empty = (tokens == 0) & (torch.arange(self.table.embedding_dim) == 0)
            return self.table(tokens[:, 0]).masked_fill(is_empty, -torch.inf)

    network = make_builder(NoEmptyItems).build(0)
    before = compute_loss(network, make_corpus().val)
    train_network(network, pool="prefix")
    assert compute_loss(network, make_corpus().val) < before


def test_pooling_is_a_row_setting_and_is_rejected_for_text(project):
    rows = run_to_table("mlp:pool=none,prefix,context", *QUICK_FLAGS, "--seeds", "1")["rows"]
    assert {row["recipe"]["pool"] for row in rows} == {"none", "prefix", "context"}
    assert len({row["val_loss"] for row in rows}) == 3
    assert len({row["tokens_seen"] for row in rows}) == 1
    (project / "play.txt").write_text(make_dialogue(), encoding="utf-8")
    assert "--pool is for lists" in get_usage_error("run", "mlp", "--data", "play.txt", "--pool", "prefix")
