"""A parameter's role follows from its use in the forward pass, not from its layer's type or position."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from charbench.training.roles import find_roles
from support import load_installed, make_builder, make_corpus

VOCAB_SIZE, MAX_LENGTH = make_corpus().vocab_size, 16


def wrap_layer(layer, apply=lambda layer, x: layer(x)):
    return layer, lambda x: apply(layer, x)


def wrap_parameter(shape, apply):
    weight = nn.Parameter(torch.randn(shape))
    return nn.ParameterList([weight]), lambda x: apply(weight, x)


def encode_one_hot(tokens):
    return functional.one_hot(tokens, VOCAB_SIZE).float()


def add_in_place(table, x):
    result = x.clone()
    result[:, :] += table[: x.shape[1]]
    return result


# Each implementation takes the sizes of its input and output, and returns a module and a function.
TABLES = [
    lambda i, o: wrap_layer(nn.Embedding(i, o)),
    lambda i, o: wrap_layer(nn.Linear(i, o, bias=False), lambda layer, x: layer(encode_one_hot(x))),
    lambda i, o: wrap_parameter((i, o), lambda weight, x: weight[x]),
    lambda i, o: wrap_parameter((o, i), lambda weight, x: functional.embedding(x, weight.T)),
    lambda i, o: wrap_parameter((i, o), lambda weight, x: encode_one_hot(x) @ weight),
]
POSITIONS = [
    lambda i, o: wrap_layer(nn.Embedding(i, o), lambda layer, x: x + layer(torch.arange(x.shape[1]))),
    lambda i, o: wrap_layer(nn.Embedding(i, o), lambda layer, x: x + layer.weight[: x.shape[1]]),
    lambda i, o: wrap_parameter((1, i, o), lambda weight, x: x + weight[:, : x.shape[1]]),
    lambda i, o: wrap_parameter((i, o), add_in_place),
]
PRODUCTS = [
    lambda i, o: wrap_layer(nn.Linear(i, o, bias=False)),
    lambda i, o: wrap_layer(nn.Conv1d(i, o, 1, bias=False), lambda layer, x: layer(x.mT).mT),
    lambda i, o: wrap_layer(nn.utils.parametrizations.weight_norm(nn.Linear(i, o, bias=False))),
    lambda i, o: wrap_parameter((i, o), lambda weight, x: x @ weight),
    lambda i, o: wrap_parameter((o, i), lambda weight, x: torch.einsum("oi,bti->bto", weight, x)),
    lambda i, o: wrap_parameter((i, o), lambda weight, x: (x[..., None] * weight).sum(-2)),
]
EXPECTED_ROLES = {"table": "embedding", "positions": "embedding", "body": "hidden", "output": "head"}


@given(
    st.tuples(*map(st.sampled_from, (TABLES, POSITIONS, PRODUCTS, PRODUCTS))),
    st.permutations(list(EXPECTED_ROLES)),
    st.sampled_from([6, VOCAB_SIZE]),
)
def test_equivalent_implementations_get_the_same_roles(implementations, declaration_order, width):
    sizes = [(VOCAB_SIZE, width), (MAX_LENGTH, width), (width, width), (width, VOCAB_SIZE)]

    class Composite(nn.Module):
        def __init__(self, vocab_size):
            super().__init__()
            layers = zip(EXPECTED_ROLES, implementations, sizes, strict=True)
            self.built = {name: make_layer(*size) for name, make_layer, size in layers}
            for name in declaration_order:
                self.add_module(name, self.built[name][0])

        def forward(self, tokens):
            table, positions, body, output = (function for _, function in self.built.values())
            x = positions(table(tokens))
            return output(x + body(x).tanh()).log_softmax(-1)

    roles = find_roles(make_builder(Composite, kind="sequence").build(0))
    assert {
        name.partition(".")[0]: role for name, role in roles.items() if role != "vector"
    } == EXPECTED_ROLES


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("mlp", {"layers.0.weight": "hidden", "layers.1.weight": "vector", "head.weight": "head"}),
        ("lstm", {"rnn.weight_ih_l0": "hidden", "rnn.weight_hh_l0": "hidden", "head.weight": "head"}),
        ("gru", {"rnn.weight_ih_l0": "hidden", "rnn.weight_hh_l0": "hidden", "head.weight": "head"}),
        ("gpt", {"embed.weight": "embedding", "positions.weight": "embedding"}),  # the first is tied
    ],
)
def test_installed_models_get_the_conventional_roles(model, expected):
    assert find_roles(make_builder(model).build(0)).items() >= expected.items()


def test_pattern_overrides_a_role_and_may_match_nothing():
    hints = {"roles": {"head.w*": "hidden", "absent*": "head"}}
    roles = find_roles(make_builder(load_installed("models")["mlp"].factory, register=hints).build(0))
    assert (roles["head.weight"], roles["embed.weight"]) == ("hidden", "embedding")


def test_compiled_submodule_is_traced_like_a_plain_one():
    def build_model(vocab_size):
        body = torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, vocab_size)), backend="eager")
        return nn.Sequential(nn.Embedding(vocab_size, 4), body)

    roles = find_roles(make_builder(build_model, kind="sequence").build(0))
    assert [role for role in roles.values() if role != "vector"] == ["embedding", "hidden", "head"]
