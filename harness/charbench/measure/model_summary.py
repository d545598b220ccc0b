"""Summarizing an untrained model: its layers, costs and receptive field."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from charbench.data.arrays import Ints
from charbench.data.corpus import DatasetSplit
from charbench.measure.flops import count_forward_flops
from charbench.plugins.options import takes_max_length
from charbench.schema.findings import ROOT_LAYER, Description, Layer
from charbench.training.network import Network
from charbench.training.roles import find_roles

_PROBE_LENGTH = 130
_ROUNDING_THRESHOLD = 5e-6  # a smaller change in a logit is rounding error


def describe_network(network: Network, train: DatasetSplit) -> Description:
    name, layout = network.plugin.name, network.layout
    shape = (1, layout.get_input_width(min(network.window.length, _PROBE_LENGTH)))
    if not network.kind.is_trained:  # a count model is empty until it is fitted
        return Description(name, network.kind, shape, [], None, layout.context, None, {})
    layers, flops = _list_layers(network, shape), count_forward_flops(network.rebuild(0, "cpu"), train)
    roles = {parameter: str(role) for parameter, role in find_roles(network).items()}
    receptive_field = _measure_receptive_field(network)
    return Description(
        name, network.kind, shape, layers, network.count_parameters(), receptive_field, flops, roles
    )


def _list_layers(network: Network, input_shape: tuple[int, int]) -> list[Layer]:
    """Return the leaf modules and the modules that have parameters, in call order."""
    modules = dict(network.module.named_modules())
    shapes = _record_output_shapes(network, modules, input_shape)
    params = dict.fromkeys(modules, 0)
    for name, parameter in network.module.named_parameters():  # a tied parameter is counted once
        if parameter.requires_grad:
            params[name.rpartition(".")[0]] += parameter.numel()

    layers = []
    for name in dict.fromkeys([*shapes, *modules]):
        is_leaf = not list(modules[name].children())
        if params[name] or (name in shapes and is_leaf):
            layers.append(
                Layer(name or ROOT_LAYER, type(modules[name]).__name__, shapes.get(name), params[name])
            )
    return layers


def _record_output_shapes(
    network: Network, modules: dict[str, nn.Module], input_shape: tuple[int, int]
) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}

    def record_shape(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) else getattr(output, "logits", output)
        shapes.setdefault(name, tuple(getattr(first, "shape", ())))

    hooks = [layer.register_forward_hook(partial(record_shape, name)) for name, layer in modules.items()]
    network.module(network.to_tensor(np.zeros(input_shape)))
    for hook in hooks:
        hook.remove()
    return shapes


@torch.no_grad()
def _measure_receptive_field(network: Network) -> int | None:
    """Return the distance of the farthest token that affects a prediction, or None if it is unbounded."""
    is_limited = takes_max_length(network.plugin.factory)
    max_length = min(network.window.length, _PROBE_LENGTH) if is_limited else _PROBE_LENGTH
    width = network.layout.get_input_width(max_length)
    for weights in network.module.parameters():  # so that a zero-initialized gate masks no dependency
        weights.add_(0.05 * torch.randn_like(weights))
    network.apply_max_norms()

    tokens = np.random.default_rng(0).integers(1, network.vocab_size, (4, width))
    baseline = _compute_last_logits(network, tokens)
    for column in range(width):
        perturbed = tokens.copy()
        perturbed[:, column] = (tokens[:, column] + 1) % network.vocab_size
        change = (_compute_last_logits(network, perturbed) - baseline).nan_to_num(0).abs().max().item()
        if change:
            # A recurrent model has no cutoff: the effect of a token decays into rounding error.
            is_unbounded = not network.kind.has_context and (column == 0 or change < _ROUNDING_THRESHOLD)
            return None if is_unbounded else width - column
    return 0


def _compute_last_logits(network: Network, tokens: Ints) -> Tensor:
    return network.compute_logits(network.to_tensor(tokens)).reshape(len(tokens), -1, network.vocab_size)[
        :, -1
    ]
