"""Finding each parameter's role, from how the forward pass uses it, and its factor of the learning rate."""

import math
from fnmatch import fnmatchcase
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from charbench.contract import Role
from charbench.errors import ModelError
from charbench.text import format_list
from charbench.training.module_tensors import get_trainable_parameters
from charbench.training.network import Network
from charbench.training.parameter_usage import ParameterUsage, UsageTracer, is_matrix
from charbench.training.seeding import preserve_rng_state
from charbench.training.torch_internals import observe_operators

_PROBE_PREDICTIONS = 64  # enough to reach most experts of a mixture
_PROBE_LENGTH = 8


def find_roles(network: Network) -> dict[str, Role]:
    """Return each trainable parameter's role. The plugin's `roles` patterns override the inferred ones."""
    usage = trace_usage(network)
    roles = {
        name: _infer_role(name, tensor, usage)
        for name, tensor in get_trainable_parameters(network.module).items()
    }
    for pattern, role in network.plugin.roles.items():
        roles |= {name: Role(role) for name in roles if fnmatchcase(name, pattern)}
    return roles


def find_lr_scales(network: Network) -> dict[str, float]:
    """Return each trainable parameter's factor of the learning rate. The last matching pattern applies."""
    scales, patterns = dict.fromkeys(get_trainable_parameters(network.module), 1.0), network.plugin.lr_scales
    for pattern, scale in (patterns(network.module) if callable(patterns) else patterns).items():
        if not (names := [name for name in scales if fnmatchcase(name, pattern)]):
            raise ModelError(
                f"the pattern {pattern!r} of lr_scales matches none of {format_list(list(scales))}"
            )
        if not isinstance(scale, Real) or not 0 <= float(scale) < math.inf:
            raise ModelError(f"lr_scales[{pattern!r}] must be a number of at least 0, got {scale!r}")
        scales |= dict.fromkeys(names, float(scale))
    return scales


def trace_usage(network: Network) -> ParameterUsage:
    """Trace a replica of the untrained model on the CPU, in training mode and in eval mode."""
    with preserve_rng_state(network.device):
        return _trace_forward_passes(network.rebuild(network.seed, "cpu"))


@torch.enable_grad()  # without gradients, torch may run a whole transformer layer as one operator
def _trace_forward_passes(network: Network) -> ParameterUsage:
    width = network.layout.get_input_width(min(network.window.length, _PROBE_LENGTH))
    row_count = _PROBE_PREDICTIONS // (width if network.layout.predicts_every_position else 1)
    tracer, generator = UsageTracer(get_trainable_parameters(network.module)), np.random.default_rng(0)
    for is_training in (True, False):
        network.module.train(is_training)
        tokens = network.to_tensor(generator.integers(network.vocab_size, size=(row_count, width)))
        tracer.mark_input(tokens)
        with observe_operators(tracer.observe_call):
            logits = network.compute_logits(tokens)
        tracer.mark_logits(logits)
    return tracer.usage


def _infer_role(name: str, parameter: Tensor, usage: ParameterUsage) -> Role:
    """Infer the role from `usage`. A table tied to the head is an embedding; an unused matrix is hidden."""
    if not is_matrix(parameter):
        return Role.VECTOR
    if name in usage.looked_up:
        return Role.EMBEDDING
    if name in usage.last_multiplied:
        return Role.HEAD
    if name in usage.elementwise and name not in usage.multiplied:
        return Role.EMBEDDING
    return Role.HIDDEN
