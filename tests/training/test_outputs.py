"""An auxiliary loss reaches training in every form in which `forward` may return it."""

from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from charbench.errors import ModelError
from support import make_builder, train_network

Output = namedtuple("Output", ["logits", "hidden", "aux_loss"])


def train_table(make_output):
    class Table(nn.Embedding):
        def __init__(self, vocab_size):
            super().__init__(vocab_size, vocab_size)

        def forward(self, tokens):
            logits = super().forward(tokens)
            return make_output(logits, 10 * logits.square().mean())

    network = make_builder(Table, kind="sequence").build(0)
    train_network(network, steps=3, optimizer="sgd")
    return network.module.weight


@pytest.mark.parametrize(
    "make_output",
    [
        lambda logits, penalty: {"logits": logits, "aux_loss": penalty},
        lambda logits, penalty: {"logits": logits, "aux_loss": penalty[None], "z_loss": penalty / 2},
        lambda logits, penalty: SimpleNamespace(logits=logits, aux_loss=penalty),
        lambda logits, penalty: Output(logits, None, penalty),
    ],
)
def test_aux_loss_trains_like_a_returned_penalty(make_output):
    weights = train_table(make_output)
    assert torch.equal(weights, train_table(lambda logits, penalty: (logits, penalty)))
    assert not torch.equal(weights, train_table(lambda logits, penalty: {"logits": logits, "aux_loss": 0}))


def test_loss_term_under_another_name_is_rejected():
    with pytest.raises(ModelError, match="'balance_loss', which training would ignore"):
        train_table(lambda logits, penalty: {"logits": logits, "balance_loss": penalty})


def test_transformers_aux_loss_gets_the_weight_of_the_models_own_loss():
    outputs = pytest.importorskip("transformers.modeling_outputs")

    class Mixture(nn.Embedding):
        router_aux_loss_coef = 0.25

        def __init__(self, vocab_size):
            super().__init__(vocab_size, vocab_size)

        def forward(self, tokens):
            return outputs.MoeCausalLMOutputWithPast(
                logits=super().forward(tokens), aux_loss=torch.tensor(2.0)
            )

    assert make_builder(Mixture, kind="sequence").build(0).forward(torch.zeros(1, 2).long())[1] == 0.5
