import numpy as np
import pytest
import torch
from torch import nn

from charbench.data.items import ItemList
from charbench.measure.flops import count_forward_flops
from charbench.measure.model_summary import describe_network
from support import make_builder, make_corpus

V, TRAIN = 27, ItemList.from_tokens(np.array([1, 2, 3, 4, 0], np.int16))


@pytest.mark.parametrize(
    ("model", "options", "looked_up", "multiplications"),
    [
        ("bigram", {}, V, 0),
        ("mlp", {}, 8 * 10, 80 * 200 + 200 * V),
        ("hierarchical", {}, 8 * 10, 4 * 20 * 68 + 3 * 136 * 68 + 68 * V),
        ("lstm", {"width": 10}, 10, 8 * 10 * 10 + 10 * V),
        ("gru", {"width": 10}, 10, 6 * 10 * 10 + 10 * V),
        ("transformer", {"width": 10, "depth": 1}, 10, 12 * 10 * 10 + 2 * 5 * 10 + 10 * V),
    ],
)
def test_flops_are_lookups_plus_twice_the_multiplications(model, options, looked_up, multiplications):
    flops = count_forward_flops(make_builder(model, make_corpus(4000), **options).build(0), TRAIN)
    assert flops == looked_up + 2 * multiplications


class Cube(nn.Module):
    context = 2

    def __init__(self, vocab_size):
        super().__init__()
        self.cube = nn.Parameter(torch.zeros(2, vocab_size, vocab_size))

    def forward(self, tokens):
        return self.cube[0][tokens[:, 0]] + self.cube[1][tokens[:, 1]]


def test_indexed_parameter_costs_the_elements_read():
    assert count_forward_flops(make_builder(Cube, make_corpus(4000)).build(0), TRAIN) == 2 * V


class UncountedProduct(nn.Module):
    context = 1

    def __init__(self, vocab_size):
        super().__init__()
        self.cube = nn.Parameter(torch.randn(9, 40, vocab_size))

    def forward(self, tokens):
        return (self.cube * tokens[:, :, None, None]).sum((1, 2))


def test_flops_are_none_if_the_counter_misses_the_operators():
    assert count_forward_flops(make_builder(UncountedProduct).build(0), TRAIN) is None


@pytest.mark.parametrize(
    ("model", "options", "field"),
    [
        ("mlp", {"context": 3}, 3),
        ("wavenet", {}, 8),
        ("wavenet", {"depth": 4}, 16),
        ("lstm", {}, None),
        ("transformer", {}, None),
    ],
)
def test_a_description_has_the_receptive_field_and_every_parameter(model, options, field):
    description = describe_network(make_builder(model, **options).build(0), TRAIN)
    assert description.receptive_field == field
    assert sum(layer.params for layer in description.layers) == description.params
    assert (description.roles["embed.weight"], description.roles["head.weight"]) == ("embedding", "head")


class SparseMixture(nn.Module):
    context = 1

    def __init__(self, vocab_size):
        super().__init__()
        self.embed, self.router = nn.Embedding(vocab_size, 8), nn.Linear(8, 16)
        self.experts = nn.ModuleList(nn.Linear(8, vocab_size) for _ in range(16))

    def forward(self, tokens):
        x = self.embed(tokens[:, 0])
        gates, choices = self.router(x).softmax(1).max(1)
        return (
            torch.stack([self.experts[choice](row) for choice, row in zip(choices, x, strict=True)])
            * gates[:, None]
        )


def test_sparse_mixture_costs_only_its_active_expert():
    assert count_forward_flops(make_builder(SparseMixture, make_corpus(4000)).build(0), TRAIN) == 8 + 2 * (
        8 * 16 + 8 * V
    )
