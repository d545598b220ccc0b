import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from charbench import InputError
from charbench.data.layouts import WindowLayout
from charbench.data.split import build_item_split
from charbench.errors import DivergedError
from charbench.experiment.settings.presets import DataSize, get_preset_budget, make_recipe
from charbench.schema.budget import Budget
from charbench.schema.recipe import Recipe
from charbench.training import timers
from charbench.training.batches import BatchLoader
from charbench.training.budget import TrainingLimit
from charbench.training.schedule import compute_learning_rates
from support import NAMES, WHOLE_ITEMS, compute_loss, load_installed, make_builder, make_corpus, train_network


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("12epochs", 12_000),
        ("0.5 Epoch", 500),
        ("2Mtokens", 2_000_000),
        ("200000steps", 6_400_000),
        ("500Gflops", 5_000_000),
        ("30s", None),
    ],
)
def test_budget_converts_to_tokens(text, tokens):
    budget = Budget.parse(text)
    assert budget.to_token_count(1000, 32, 1e5) == tokens
    assert Budget.parse(str(budget)) == budget


@pytest.mark.parametrize("text", ["", "12", "epochs", "-1epochs", "0steps", "3hours", "nans", "1e99tokens"])
def test_malformed_budget_is_rejected(text):
    with pytest.raises(InputError, match="malformed budget"):
        Budget.parse(text)


def test_the_lecture_recipe_is_the_published_one():
    recipe = make_recipe("lecture", {}, DataSize(10**5, 10**5), 5.0, 1.0)
    assert (recipe.optimizer, recipe.batch_size, recipe.weight_decay, recipe.head_scale) == (
        "sgd",
        32,
        0,
        0.1,
    )
    assert compute_learning_rates(recipe, np.array([0, 0.74, 0.75, 1]), np.ones(4)) == pytest.approx(
        [0.1, 0.1, 0.01, 0.01]
    )


@given(st.sampled_from(["bigram", "gru"]), st.integers(1, 900), st.integers(1, 200))
def test_training_consumes_exactly_the_token_budget(model, tokens, batch_size):
    _, intervals = train_network(
        make_builder(model).build(0), limit=TrainingLimit(tokens), batch_size=max(batch_size, tokens // 8)
    )
    assert sum(interval.tokens for interval in intervals) == tokens


@pytest.mark.parametrize("layout", [WindowLayout(3), WHOLE_ITEMS])
def test_epoch_contains_each_token_once(layout):
    split = make_corpus().train
    chunk = BatchLoader(split, layout, 1, 0).take(10_000, split.token_count)
    targets = np.concatenate(
        [chunk.batches[n][1][: (chunk.buckets == n).sum()].ravel() for n in chunk.batches]
    )
    assert np.bincount(targets[targets >= 0]).tolist() == np.bincount(split.tokens).tolist()


def test_one_long_item_does_not_pad_the_others():
    split = build_item_split([*NAMES, "a" * 3000], ["b"]).corpus.train
    buckets = BatchLoader(split, WHOLE_ITEMS, 512, 0).buckets
    assert sum(len(bucket.members) * bucket.width for bucket in buckets) < 1.3 * split.token_count


@pytest.mark.parametrize("model", ["mlp", "wavenet"])
def test_seed_determines_the_weights(model):
    def train_weights(seed):
        network = make_builder(model, **{"dropout": 0.2} if model == "wavenet" else {}).build(seed)
        train_network(network)
        return torch.cat([tensor.flatten() for tensor in network.get_weights().values()])

    assert torch.equal(train_weights(0), train_weights(0))
    assert not torch.equal(train_weights(0), train_weights(1))


def test_budget_in_seconds_follows_the_timer(monkeypatch):
    ticks = iter(np.arange(0, 1000, 0.05))
    monkeypatch.setattr("charbench.training.timers.perf_counter", lambda: next(ticks))
    _, intervals = train_network(make_builder("bigram").build(0), limit=TrainingLimit(seconds=3.0))
    assert sum(interval.seconds for interval in intervals) == pytest.approx(3.0, abs=0.15)


def test_divergence_is_reported():
    with pytest.raises(DivergedError, match="lower --lr"):
        train_network(make_builder("mlp").build(0), optimizer="sgd", lr=1e30)


def test_averaging_scores_the_mean_of_the_last_weights():
    def train_weights(steps, **settings):
        network = make_builder("bigram").build(0)
        train_network(network, steps=steps, schedule="constant", lr=0.1, **settings)
        return network.module.table.weight

    assert torch.allclose(train_weights(6, average=0.5), sum(map(train_weights, (4, 5, 6))) / 3, atol=1e-6)


class Penalised(nn.Module):
    context = 1

    def __init__(self, vocab_size):
        super().__init__()
        self.table, self.pulled = nn.Embedding(vocab_size, vocab_size), nn.Parameter(torch.zeros(()))

    def forward(self, tokens):
        return self.table(tokens[:, 0]), 1000 + (self.pulled - 2) ** 2


def test_a_penalty_is_trained_on_and_never_reported():
    network = make_builder(Penalised).build(0)
    _, intervals = train_network(network, steps=40, optimizer="sgd", lr=0.3)
    assert network.module.pulled.item() == pytest.approx(2, abs=0.01)
    assert max(interval.loss for interval in intervals) < 5


def repeat_names(counts):
    return [name for name, count in zip(NAMES, counts, strict=False) for _ in range(count)]


@pytest.mark.parametrize(
    "items",
    [
        NAMES[:160],
        NAMES[:800],
        repeat_names([20] * 300),
        repeat_names([400 // rank + 1 for rank in range(1, 500)]),
    ],
    ids=["tiny", "small", "even repeats", "Zipf's law"],
)
def test_networks_with_default_settings_beat_the_bigram_on_small_data(items):
    data, losses = build_item_split(items, NAMES[2000:]).corpus, {}
    size = DataSize(data.train.token_count, len(data.train.tokens))
    for model in ("bigram", "mlp", "hierarchical", "wavenet"):
        rates = load_installed("models")[model].rates["muon"]
        recipe = make_recipe("default", {}, size, rates["lr"], rates["weight_decay"])
        network = make_builder(model, data).build(0)
        train_network(
            network,
            data,
            limit=TrainingLimit(get_preset_budget("default", size).to_token_count(size.tokens, 1, None)),
            **vars(recipe),
        )
        losses[model] = compute_loss(network, data.val)
    assert max(losses, key=losses.__getitem__) == "bigram"


@pytest.mark.parametrize(
    ("size", "budget"),
    [
        (DataSize(182_625, 171_000, 0.13), "12epochs"),
        (DataSize(400_000, 100_000), "1.2Mtokens"),
        (DataSize(400_000, 100_000, 0.9), "12epochs"),
    ],
)
def test_repeats_add_to_the_default_budget_only_if_they_are_few_or_val_has_them_too(size, budget):
    assert str(get_preset_budget("default", size)) == budget


def test_active_time_retries_after_a_wait_between_readings(monkeypatch):
    waits, times = iter([0, 5, 5, 5]), iter([10, 16])
    monkeypatch.setattr(timers, "_read_wait_seconds", lambda: next(waits))
    monkeypatch.setattr(timers, "perf_counter", lambda: next(times))
    assert timers.read_active_time() == 11


@pytest.mark.parametrize(
    ("schedule", "settings", "expected"),
    [
        ("wsd", {"warmup": "20steps"}, [0.25, 1, 1, 0.25]),
        ("wsd", {"warmup": 0.1, "cooldown": 0.8}, [0.5, 1, 0.5, 0.125]),
        ("linear", {"warmup": "20steps"}, [0.25, 1, 0.5, 0.125]),
        ("linear", {"warmup": 0.0}, [0.95, 0.8, 0.4, 0.1]),
        ("cosine", {"warmup": 0.2}, [0.25, 1, 0.55, 0.1343]),
        ("constant", {"warmup": "10steps"}, [0.5, 1, 1, 1]),
        ("step", {"warmup": "500steps"}, [0.01, 0.04, 0.12, 0.1]),
    ],
)
def test_warmup_and_cooldown_shape_the_rate_of_100_steps(schedule, settings, expected):
    steps, recipe = np.array([5.0, 20, 60, 90]), Recipe("sgd", 1.0, 0.0, 32, schedule, **settings)
    assert compute_learning_rates(recipe, steps / 100, steps) == pytest.approx(expected, abs=1e-4)
