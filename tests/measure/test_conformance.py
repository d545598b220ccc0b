import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from charbench.errors import ModelError
from support import check_model


def check_forward(forward, kind="window", prepare=lambda module: None):
    class Toy(nn.Module):
        context = 3

        def __init__(self, vocab_size):
            super().__init__()
            prepare(self)
            self.table = nn.Embedding(vocab_size, vocab_size)
            self.register_buffer("seen", torch.zeros(()))

        def forward(self, tokens):
            return forward(self, self.table(tokens))  # (B, T, V)

    return check_model(Toy, kind=kind)


def add_wrong_step(module):
    module.step = lambda token, state: (2 * module.table(token), None)


@pytest.mark.parametrize(
    ("kind", "forward", "symptom"),
    [
        ("window", lambda _, x: x, "wrong shape"),
        ("window", lambda _, x: x.sum(1)[:, 1:], "wrong shape"),
        ("window", lambda _, x: x.sum(1).squeeze(), "wrong shape"),
        ("window", lambda _, x: x.sum(1).long(), "wrong dtype"),
        ("window", lambda _, x: x.sum(1).log(), "NaN or infinite"),
        ("window", lambda _, x: x.sum(1).softmax(1), "returns probabilities"),
        ("window", lambda _, x: x.sum(1) - x.mean((0, 1)), "other rows of the batch"),
        (
            "window",
            lambda _, x: functional.batch_norm(x.sum(1), None, None, training=True),
            "batch of one row",
        ),
        ("window", lambda _, x: functional.dropout(x.sum(1)), "differ between calls"),
        ("window", lambda toy, x: x.sum(1) * toy.seen.add_(0.1), "differ between calls"),
        ("window", lambda _, x: x.sum(1).index_fill(1, torch.tensor(1), -torch.inf), "logit -inf to a token"),
        ("sequence", lambda _, x: x[:, [-1]], "only its last position"),
        ("sequence", lambda _, x: x[:, -1], "only its last position"),
        ("sequence", lambda _, x: [x], "returns a list"),
        ("sequence", lambda _, x: x + 0.01 * x.roll(-1, 1), "sees the future"),
        ("sequence", lambda _, x: x - x.mean(1, keepdim=True), "sees the future"),
        ("sequence", lambda _, x: x / x.shape[1], "or with their number"),
        ("sequence", lambda _, x: (x, x), "not a scalar penalty"),
    ],
)
def test_invalid_model_fails_with_a_specific_error(kind, forward, symptom):
    with pytest.raises(ModelError, match=symptom):
        check_forward(forward, kind)


def test_a_step_that_disagrees_with_forward_fails():
    with pytest.raises(ModelError, match="step disagrees"):
        check_forward(lambda _, x: x, "sequence", add_wrong_step)


def test_huge_logit_does_not_mask_a_wrong_step():
    def mask_logit(x):
        return x.index_fill(-1, torch.tensor(1), -1e9)

    def prepare(module):
        module.step = lambda token, state: (mask_logit(1.1 * module.table(token)), None)

    with pytest.raises(ModelError, match="step disagrees"):
        check_forward(lambda _, x: mask_logit(x), "sequence", prepare)


@pytest.mark.parametrize(
    ("kind", "forward", "prepare", "symptom"),
    [
        ("window", lambda _, x: x[:, 1:].sum(1), lambda _: None, "context position 0"),
        (
            "window",
            lambda _, x: x.sum(1),
            lambda toy: toy.add_module("idle", nn.Linear(2, 2)),
            "idle.bias gets no gradient",
        ),
        (
            "window",
            lambda toy, x: toy.layers[0](x.sum(1)),
            lambda toy: setattr(toy, "layers", [nn.PReLU()]),
            "not among its parameters",
        ),
        ("window", lambda _, x: x.sum(1), lambda _: torch.manual_seed(5), "ignore the seed"),
        ("sequence", lambda toy, x: x - toy.training * x.mean((0, 1)), lambda _: None, "mixes positions"),
    ],
)
def test_suspicious_model_gets_a_warning(kind, forward, prepare, symptom):
    (warning,) = check_forward(forward, kind, prepare)
    assert symptom in warning


@pytest.mark.parametrize(
    "make_weights",
    [
        lambda: torch.linspace(-1, 1, 27 * 27).view(27, 27),
        lambda: (torch.arange(27.0)[:, None] * 0.9 ** torch.arange(27)).sin(),
        lambda table=torch.randn(27, 27): table,  # noqa: B008
    ],
    ids=["ramp", "sinusoid", "pretrained"],
)
def test_deliberate_constant_initialization_gets_no_warning(make_weights):
    def build_model(vocab_size):
        table = nn.Embedding.from_pretrained(make_weights()[:vocab_size].clone(), freeze=False)
        return nn.Sequential(table, nn.Linear(27, vocab_size))

    assert check_model(build_model, kind="sequence") == []


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(27, 27, generator=torch.Generator().manual_seed(1)),
        lambda: torch.tensor(np.random.seed(1) or np.random.rand(27, 27)).float(),
    ],
    ids=["own generator", "numpy seed"],
)
def test_one_layer_with_a_fixed_seed_gets_a_warning(draw):
    def build_model(vocab_size):
        return nn.Sequential(nn.Embedding.from_pretrained(draw(), freeze=False), nn.Linear(27, vocab_size))

    (warning,) = check_model(build_model, kind="sequence")
    assert "0.weight ignore the seed" in warning
