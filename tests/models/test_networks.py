from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from charbench.data.context_window import ContextWindow
from charbench_sequence.deltanet import apply_delta_rule
from charbench_sequence.llama import rotate
from support import MODELS, check_model, compute_loss, make_builder, make_corpus, train_network


@pytest.mark.parametrize(
    ("model", "options", "params"),
    [
        ("bigram", {}, 729),
        ("bigram", {"context": 2}, 27**3),
        ("mlp", {"context": 3}, 12_097),
        ("mlp", {}, 22_097),
        ("hierarchical", {}, 22_397),
        ("hierarchical", {"embedding": 24, "hidden": 128}, 76_579),
        ("wavenet", {}, pytest.approx(22_397, rel=0.05)),
    ],
)
def test_parameter_counts_match_the_published_ones(model, options, params):
    assert make_builder(model, make_corpus(4000), **options).build(0).count_parameters() == params


@pytest.mark.parametrize("model", MODELS)
def test_every_model_passes_every_check_and_learns(model):
    assert check_model(model) == []
    network = make_builder(model).build(0)
    train_network(network, steps=80, lr=0.1 if model == "bigram" else 0.01)
    assert compute_loss(network, make_corpus().val) < 2.9  # a uniform distribution gives 3.3


def test_hierarchical_matches_a_dilated_convolution_stack_with_its_weights():
    network, data = make_builder("hierarchical").build(0), make_corpus()
    train_network(network)
    tree, item = network.module, data.val.take(np.array([0]))
    x = tree.embed(torch.tensor([0] * 8 + item.tokens[:-1].tolist())).T[None]
    for depth, level in enumerate(tree.levels):
        kernel = level.linear.weight.view(68, 2, -1).transpose(1, 2)
        x = torch.tanh(level.norm(functional.conv1d(x, kernel, dilation=2**depth)))
    assert torch.allclose(tree.head(x[0].T), tree(network.to_tensor(item.gather_contexts(8))), atol=1e-5)


def test_hierarchical_batch_norm_keeps_one_mean_per_channel():
    tree, tokens = make_builder("hierarchical").build(0).module.train(), torch.randint(20, (16, 8))
    tree(tokens)
    first = tree.levels[0]
    over_batch_and_position = first.linear(tree.embed(tokens).view(16, 4, 20)).mean((0, 1))
    assert torch.allclose(first.norm.running_mean, 0.1 * over_batch_and_position, atol=1e-6)


def test_hierarchical_context_must_be_a_power_of_merge():
    assert len(make_builder("hierarchical", context=9, merge=3).build(0).module.levels) == 2
    with pytest.raises(ValueError, match="context=6 does not fit a tree that merges 2"):
        make_builder("hierarchical", context=6).build(0)


def test_the_trained_bigram_recovers_the_count_matrix():
    data = make_corpus(4000)
    network = make_builder("bigram", data, alpha=0.0).build(0)
    train_network(network, data, steps=400, batch_size=2048, lr=0.2, weight_decay=0.0)
    counts = np.zeros((27, 27))
    np.add.at(counts, (np.roll(data.train.tokens, 1), data.train.tokens), 1)
    learned = network.compute_logits(torch.arange(27)[:, None]).softmax(1).detach().numpy()
    assert learned == pytest.approx(counts / counts.sum(1, keepdims=True), abs=0.02)


@pytest.mark.parametrize("option", ["gated", "residual", "skip"])
def test_each_wavenet_feature_can_be_disabled(option):
    builder = make_builder("wavenet", **{option: False})
    assert check_model("wavenet", **{option: False}) == []
    assert builder.build(0).count_parameters() < make_builder("wavenet").build(0).count_parameters()


def test_gpt_has_the_size_of_nanogpts_small_model():
    model = replace(
        make_builder("gpt", width=128, depth=4, heads=4), vocab_size=65, window=ContextWindow(64, 32)
    ).build(0)
    assert model.count_parameters() == 4 * (12 * 128**2 + 2 * 128) + 128 + (65 + 64) * 128 == 804_096


def test_llamas_switches_each_change_it_and_keep_it_valid():
    switches = {"rotary": False, "rms_norm": False, "swiglu": False, "qk_norm": True, "conv": 0}
    assert check_model("llama", **switches) == []
    tokens = torch.arange(12)[None]
    default = make_builder("llama").build(0).module(tokens)
    for name, value in switches.items():
        assert not torch.allclose(make_builder("llama", **{name: value}).build(0).module(tokens), default)


def test_rotary_attention_scores_depend_only_on_the_distance():
    query, key = torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(0))
    scores = [rotate(query, start) @ rotate(key, start).T for start in (0, 37)]
    assert torch.allclose(*scores, atol=1e-4)
    assert not torch.allclose(scores[0], query @ key.T, atol=0.1)


def test_the_parallel_delta_rule_equals_its_recurrence():
    generator = torch.Generator().manual_seed(0)
    query, key, value = functional.normalize(torch.randn(3, 1, 1, 9, 4, generator=generator), dim=-1)
    decay, rate = torch.rand(2, 1, 1, 9, 1, generator=generator)
    initial = torch.randn(1, 1, 4, 4, generator=generator)
    outputs, final = apply_delta_rule(query, key, value, decay.log(), rate, initial)
    memory = initial[0, 0]
    for position in range(9):
        q, k, v, a, b = (stream[0, 0, position] for stream in (query, key, value, decay, rate))
        memory = a * memory + torch.outer(k, b * (v - a * memory.T @ k))
        assert torch.allclose(outputs[0, 0, position], memory.T @ q, atol=1e-5)
    assert torch.allclose(final[0, 0], memory, atol=1e-5)
