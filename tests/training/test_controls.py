"""The recipe's finer controls: micro-batches, rates by parameter, optimizer options and averages."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from charbench.errors import ModelError
from charbench.training import sparse_embedding
from charbench.training.step import TrainingStep
from support import (
    QUICK_FLAGS,
    ROOT,
    compute_loss,
    create_trainer,
    get_usage_error,
    make_builder,
    make_corpus,
    make_text_corpus,
    run_to_table,
    train_network,
)


class Penalized(nn.Module):
    context = 2

    def __init__(self, vocab_size):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab_size, 4), nn.Linear(8, vocab_size)

    def forward(self, tokens):
        hidden = self.embed(tokens).flatten(1)
        return {"logits": self.head(hidden), "aux_loss": hidden.square().mean()}


@pytest.mark.parametrize(
    ("model", "data", "options", "recipe"),
    [
        (Penalized, make_corpus(), {}, {"pool": "context"}),
        ("wavenet", make_corpus(), {"hidden": 8}, {}),
        ("gru", make_text_corpus(), {"width": 8}, {}),
        ("bigram", make_text_corpus(), {"context": 2}, {}),
    ],
    ids=["pooled, with a penalty", "padded items", "text", "sparse embedding"],
)
def test_micro_batches_give_the_gradient_of_the_whole_batch(model, data, options, recipe, monkeypatch):
    monkeypatch.setattr(sparse_embedding, "_MIN_WEIGHTS", 1000)
    network = make_builder(model, data, **options).build(0)
    trainer = create_trainer(network, data, batch_size=160, **recipe)
    whole = trainer.step.train()
    divided = TrainingStep(network, whole.optimizer, replace(whole.recipe, micro_batch=70)).train()
    assert (divided.sparse_embedding is not None) == (model == "bigram")
    inputs, targets, _ = whole.make_example_inputs(trainer.loader.buckets[0])
    expected, row_counts = whole.compute_gradients(inputs, targets), []
    network.module.register_forward_pre_hook(lambda module, arguments: row_counts.append(len(arguments[0])))
    torch.testing.assert_close(divided.compute_gradients(inputs, targets), expected)
    torch.testing.assert_close(divided.loss, whole.loss)
    assert (sum(row_counts), max(row_counts) <= len(inputs) * 70 / 160) == (len(inputs), True)


def test_lr_scales_multiply_the_steps_of_the_matching_parameters():
    def compute_changes(lr_scales):
        network = make_builder(Penalized, register={"lr_scales": lr_scales}).build(0)
        before = {name: tensor.clone() for name, tensor in network.get_weights().items()}
        train_network(network, steps=1, optimizer="sgd", lr=1.0, schedule="constant")
        return {name: tensor - before[name] for name, tensor in network.get_weights().items()}

    plain = compute_changes({})
    expected = plain | {"head.weight": plain["head.weight"] * 0.25, "head.bias": plain["head.bias"] * 0}
    torch.testing.assert_close(compute_changes({"head.*": 0.25, "*.bias": 0}), expected)
    with pytest.raises(ModelError, match=r"'haed' of lr_scales matches none of embed\.weight"):
        compute_changes({"haed": 0.1})


def test_the_example_keeps_its_best_rate_over_three_widths():
    example, data = runpy.run_path(str(ROOT / "examples/width_transfer.py")), make_corpus(4000)
    rates = 2.0 ** np.arange(-9, -2)

    def find_best_rate(width, lr_scales):
        builder = make_builder(example["WideMLP"], data, register={"lr_scales": lr_scales}, width=width)
        losses = []
        for lr in rates:
            network = builder.build(0)
            train_network(network, data, steps=60, optimizer="adamw", lr=lr, weight_decay=0.0, batch_size=128)
            losses.append(compute_loss(network, data.val))
        return rates[np.argmin(losses)]

    best_rates = [find_best_rate(width, example["compute_lr_scales"]) for width in (32, 128, 512)]
    assert rates[0] < min(best_rates) <= max(best_rates) <= 2 * min(best_rates) < 2 * rates[-1]
    assert find_best_rate(32, {}) >= 4 * find_best_rate(512, {})


def test_ema_is_the_normalized_exponential_mean_of_the_weights_after_each_step():
    builder = make_builder(Penalized)
    plain, history = create_trainer(builder.build(0), steps=6), []
    for _ in range(6):
        plain.train_interval(1)
        history.append(plain.network.get_weights()["head.weight"].clone())
    factors = 0.7 ** torch.arange(5.0, -1, -1)
    averaged = builder.build(0)
    train_network(averaged, steps=6, ema=0.7)
    expected = torch.tensordot(factors / factors.sum(), torch.stack(history), 1)
    torch.testing.assert_close(averaged.get_weights()["head.weight"], expected)


def test_optimizer_options_are_axes_and_batch_norm_is_told_of_micro_batches(project):
    variants = ("mlp:optimizer=adamw:optimizer.beta2=0.5,0.99", "mlp:optimizer=adamw99")
    table = run_to_table(*variants, *QUICK_FLAGS, "--seeds", "1", "--micro-batch", "8")
    losses = {row["variant"]: row["val_loss"] for row in table["rows"]}
    assert losses["mlp:optimizer=adamw:optimizer.beta2=0.99"] == losses["mlp:optimizer=adamw99"]
    assert len(set(losses.values())) == 2
    assert "has BatchNorm" in " ".join(table["notes"])
    assert "Did you mean 'momentum'" in get_usage_error("run", "mlp:optimizer.momentun=0.9", *QUICK_FLAGS)
    assert "must be a number" in get_usage_error("run", "mlp:optimizer.beta2=high", *QUICK_FLAGS)


def test_an_interval_has_its_rate_gradient_norm_and_auxiliary_loss():
    builder = make_builder(Penalized)
    trainer, reference = (create_trainer(builder.build(0), schedule="constant") for _ in range(2))
    inputs, targets = (torch.from_numpy(array[0]) for array in reference.loader.take(1).batches[0])
    output = reference.network.module(inputs)
    (nn.functional.cross_entropy(output["logits"], targets) + output["aux_loss"]).backward()
    norm = nn.utils.get_total_norm([parameter.grad for parameter in reference.network.module.parameters()])
    interval = trainer.train_interval(1)
    expected = (0.01, norm.item(), output["aux_loss"].item())
    assert (interval.lr, interval.gradient_norm, interval.aux_loss) == pytest.approx(expected)
    assert np.isnan(create_trainer(make_builder("bigram").build(0)).train_interval(1).aux_loss)
