import math
from types import SimpleNamespace

import pytest
import torch

from charbench import Role, Slot
from charbench.contract import OptimizerPlugin
from charbench.experiment.plan import Planner
from charbench.experiment.settings.definitions import Experiment
from charbench.experiment.settings.presets import DataSize
from charbench.plugins.catalog import build_catalog
from charbench.plugins.registry import Registry
from charbench.plugins.sources import PluginSource
from charbench.schema.spec import DataForm
from charbench.training.batches import BatchLoader
from support import load_installed, make_builder, make_text_corpus, train_network


@pytest.mark.parametrize("shape", [(6, 10), (10, 6), (24, 6)])
@pytest.mark.parametrize(
    ("name", "role", "torch_class", "tolerance"),
    [
        ("sgd", Role.HIDDEN, torch.optim.SGD, 1e-6),
        ("adamw", Role.HIDDEN, torch.optim.AdamW, 1e-5),
        ("muon", Role.EMBEDDING, torch.optim.AdamW, 1e-5),
        ("muon", Role.HIDDEN, torch.optim.Muon, 5e-3),  # which iterates in bfloat16
    ],
)
def test_update_matches_the_torch_optimizer(name, role, torch_class, tolerance, shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    actual, expected = start.clone(), start.clone().requires_grad_()
    plugin, reference = load_installed("optimizers")[name], torch_class([expected], lr=0.02, weight_decay=0.1)
    state = tuple(plugin.state(actual, role))
    for _ in range(12):
        expected.grad = torch.randn(shape)
        plugin.update(
            [Slot(actual, expected.grad.clone(), state, role)], torch.tensor(0.02), torch.tensor(0.1)
        )
        reference.step()
    assert torch.allclose(actual, expected, atol=tolerance)
    assert (actual - start).abs().max() > 10 * tolerance


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_biases_and_gains_are_never_decayed(name):
    plugin, gain = load_installed("optimizers")[name], torch.ones(3)
    slot = Slot(gain, torch.zeros(3), tuple(plugin.state(gain, Role.VECTOR)), Role.VECTOR)
    plugin.update([slot], torch.tensor(0.1), torch.tensor(0.5))
    assert gain.tolist() == [1, 1, 1]


@pytest.mark.parametrize("rank", [1, 3, 200])
def test_muon_orthogonalization_matches_the_svd(rank):
    torch.manual_seed(0)
    gradient, weights = torch.randn(200, rank) @ torch.randn(rank, 800), torch.zeros(200, 800)
    slot = Slot(weights, gradient, (torch.zeros_like(weights),), Role.HIDDEN)
    load_installed("optimizers")["muon"].update([slot], torch.tensor(1.0), torch.tensor(0.0))
    left, values, right = torch.linalg.svd(gradient.double() / gradient.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left * values @ right
    assert (weights + expected).norm() < 0.02 * expected.norm()


def test_nanogpt_recipe_matches_a_plain_torch_loop():
    """The recipe is AdamW with nanoGPT's betas, gradient clipping, and a cosine schedule after a warm-up."""
    data = make_text_corpus()
    actual, expected = (make_builder("gpt", data, window=(16, 16), width=8).build(0) for _ in range(2))
    settings = {"optimizer": "adamw99", "weight_decay": 0.1, "schedule": "cosine", "clip": 0.5}
    train_network(actual, data, steps=40, **settings)

    matrices = [weight for weight in expected.module.parameters() if weight.dim() == 2]
    gains = [weight for weight in expected.module.parameters() if weight.dim() == 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": gains, "weight_decay": 0.0}]
    optimizer, norms = torch.optim.AdamW(groups, betas=(0.9, 0.99)), []
    inputs, targets = map(
        torch.from_numpy, BatchLoader(data.train, expected.layout, 64, 0).take(40).batches[0]
    )
    for step in range(40):
        decayed_lr = 0.001 + 0.009 * (1 + math.cos(math.pi * (step + 0.5 - 2) / 38)) / 2
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * (step + 0.5) / 2 if step < 2 else decayed_lr
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            expected.module(inputs[step]).flatten(0, 1), targets[step]
        ).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(expected.module.parameters(), 0.5))
        optimizer.step()
    assert max(norms) > 0.5
    for name, weight in expected.get_weights().items():
        assert torch.allclose(actual.get_weights()[name], weight, atol=1e-4), name


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_parameter_with_a_late_first_gradient_moves_as_in_torch(name):
    torch.manual_seed(0)
    plugin, actual = load_installed("optimizers")[name], [torch.zeros(4), torch.zeros(4)]
    expected = [torch.zeros(4, requires_grad=True) for _ in actual]
    states = [tuple(plugin.state(parameter, Role.VECTOR)) for parameter in actual]
    reference = torch.optim.AdamW(expected, lr=0.02, weight_decay=0)
    for active in [[1]] * 30 + [[0, 1]] * 3 + [[0]] * 3:
        reference.zero_grad()
        for index in active:
            expected[index].grad = torch.randn(4)
        slots = [
            Slot(actual[index], expected[index].grad.clone(), states[index], Role.VECTOR) for index in active
        ]
        plugin.update(slots, torch.tensor(0.02), torch.tensor(0.0))
        reference.step()
    assert torch.allclose(torch.stack(actual), torch.stack(expected), atol=1e-5)


@pytest.mark.parametrize("tune", ["auto", 0])
def test_registered_defaults_do_not_change_the_weight_decay(tune):
    def plan_decay(preset="default", **registration):
        registry = Registry(PluginSource("here", "here"), None)
        registry.models["gru"] = load_installed("models")["gru"]
        registry.optimizers["copy"] = OptimizerPlugin(
            "copy", load_installed("optimizers")["adamw"].update, **registration
        )
        settings = {"optimizer": "copy", "lr": 0.01}
        experiment = Experiment(models=("gru",), recipe=preset, tune=tune, recipe_settings=settings)
        data = SimpleNamespace(form=DataForm.ITEMS, block=None)
        planner = Planner(
            experiment, build_catalog(registry, registry.source), data, DataSize(512_000, 512_000)
        )
        return planner.build_recipe(planner.plan_rows()[0]).weight_decay

    defaults = [
        {"lr": 0.01, "weight_decay": 0.05},
        {"lr": 0.01},
        {"lr": 0.001, "weight_decay": 0.01},
        {"lr": 1.0},
    ]
    assert {plan_decay(**default) for default in defaults} == {0.045}  # 0.45 over 1,000 steps
    assert {plan_decay("lecture", **default) for default in defaults} == {0}
    assert plan_decay(lr=0.01, weight_decay=0.002, decay_rule=False) == 0.002
