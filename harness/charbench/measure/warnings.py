"""Warnings about errors that degrade a model but do not invalidate its loss."""

import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from charbench.measure import audit
from charbench.text import format_list
from charbench.training.module_tensors import get_trainable_parameters
from charbench.training.network import Network
from charbench.training.python_state import hash_tensor
from charbench.training.seeding import seed_everything
from charbench.training.torch_internals import OperatorCall, observe_operators

_PROBE_ROWS = 7
_MAX_PROBE_LENGTH = 256
_MIN_RANDOM_VALUES = 24  # fewer values cannot be distinguished from a pattern
_MAX_CORRELATION_Z = 4  # standard errors


def find_warnings(network: Network) -> Iterator[str]:
    """Yield the warnings for an untrained `network`. This modifies its weights."""
    if unseeded := _find_unseeded_weights(network):
        yield (
            f"the random initial weights of {format_list(unseeded)} ignore the seed, so all seeds start "
            "alike; call no manual_seed, and use no generator of your own"
        )
    with torch.no_grad():
        # Perturb the weights, so that a zero-initialized gate masks no dependency.
        for weights in get_trainable_parameters(network.module).values():
            weights.add_(0.1 * torch.randn_like(weights))
    network.apply_max_norms()
    tokens = _make_random_tokens(network)
    if unused_positions := _find_unused_positions(network, tokens):
        yield (
            f"context position {format_list(unused_positions)} (0 is the oldest) has no effect; "
            "a slice may drop it"
        )
    if unused_parameters := _find_unused_parameters(network, tokens):
        yield (
            f"{format_list(unused_parameters)} gets no gradient, yet is counted; "
            "look for an unused layer or a detach()"
        )
    if _uses_unregistered_weights(network, tokens):
        yield (
            "it uses weights that are not among its parameters(), so they are neither trained nor counted; "
            "keep layers in an nn.ModuleList, not a list"
        )
    if network.layout.predicts_every_position and _mixes_positions_in_training(network, tokens):
        yield (
            "in training mode it mixes positions, so it trains with a glimpse of the future; "
            "BatchNorm over time does this, and LayerNorm does not"
        )


def _find_unseeded_weights(network: Network) -> list[str]:
    """Return the names of the parameters that are random, yet identical for another seed.

    A deliberate constant, such as a sinusoid or a pretrained table, is also identical. So evidence of a fixed
    seed is required: a random draw that repeats, or no weight at all that depends on the seed.
    """
    parameters = get_trainable_parameters(network.module)
    reseeded = get_trainable_parameters(network.rebuild(network.seed + 1, "cpu").module)
    identical = [
        name
        for name, weights in parameters.items()
        if name in reseeded and torch.equal(weights.cpu(), reseeded[name])
    ]
    candidates = [name for name in identical if _is_random_like(parameters[name])]
    if not candidates or len(identical) == len(parameters):
        return candidates
    return candidates if _record_draws(network, seed=0) & _record_draws(network, seed=1) else []


def _is_random_like(weights: Tensor) -> bool:
    """Return True if at least half of the entries are distinct, and adjacent entries are uncorrelated."""
    values = weights.detach().cpu().to_dense().flatten().real.double()
    if len(values.unique()) < max(_MIN_RANDOM_VALUES, len(values) / 2):
        return False
    correlation = torch.corrcoef(torch.stack([values[:-1], values[1:]]))[0, 1]
    return bool(correlation.abs() < _MAX_CORRELATION_Z / len(values) ** 0.5)


def _record_draws(network: Network, seed: int) -> set[str]:
    """Build the model, and return digests of torch's random draws and of the other generators' next ones."""
    draws = set()

    def record_draw(call: OperatorCall) -> None:
        is_random = torch.Tag.nondeterministic_seeded in call.tags and isinstance(call.result, Tensor)
        if is_random and _is_random_like(call.result):
            draws.add(hash_tensor(call.result))

    with observe_operators(record_draw):
        network.rebuild(seed, "cpu")
    return draws | {repr(random.random()), repr(np.random.random())}


@torch.no_grad()
def _find_unused_positions(network: Network, tokens: Tensor) -> list[str]:
    logits = network.compute_logits(tokens).clone()
    return [
        str(column)
        for column in range(min(network.layout.context, _MAX_PROBE_LENGTH))
        if torch.equal(
            logits, network.compute_logits(_perturb_tokens(network, tokens, slice(column, column + 1)))
        )
    ]


def _find_unused_parameters(network: Network, tokens: Tensor) -> list[str]:
    parameters = get_trainable_parameters(network.module)
    logits, penalty = _run_training_forward(network, tokens)
    objective = (logits * torch.randn_like(logits)).sum() + (0 if penalty is None else penalty)
    if not objective.requires_grad:
        return list(parameters)
    gradients = torch.autograd.grad(objective, list(parameters.values()), allow_unused=True)
    return [
        name
        for name, gradient in zip(parameters, gradients, strict=True)
        if gradient is None or not gradient.to_dense().any()
    ]


def _uses_unregistered_weights(network: Network, tokens: Tensor) -> bool:
    """Return True if the autograd graph of the logits has a parameter that the module does not register."""
    registered = {id(parameter) for parameter in network.module.parameters()}
    pending, seen = [_run_training_forward(network, tokens)[0].grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, torch.nn.Parameter) and id(leaf) not in registered:
            return True
        pending += [next_node for next_node, _ in node.next_functions]
    return False


@torch.no_grad()
def _mixes_positions_in_training(network: Network, tokens: Tensor) -> bool:
    half = tokens.shape[1] // 2
    with audit.compute_in_float32(network, tokens):
        logits = _run_training_forward(network, tokens)[0].clone()
        perturbed_logits = _run_training_forward(
            network, _perturb_tokens(network, tokens, slice(half, None))
        )[0]
    return audit.has_logit_mismatch(logits[:, :half], perturbed_logits[:, :half])


def _run_training_forward(network: Network, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
    seed_everything(0, network.device)  # the same dropout masks each time
    network.module.train()
    return network.forward(tokens)


def _make_random_tokens(network: Network) -> Tensor:
    """Return random inputs in which, as in real ones, the boundary starts a sequence or pads some windows."""
    width = network.layout.get_input_width(min(network.window.length, _MAX_PROBE_LENGTH))
    tokens = np.random.default_rng(0).integers(1, network.vocab_size, (_PROBE_ROWS, width))
    for row in range(_PROBE_ROWS):
        padding = max(0, row - 3) if network.kind.has_context else 1
        tokens[row, :padding] = 0
    return network.to_tensor(tokens)


def _perturb_tokens(network: Network, tokens: Tensor, columns: slice) -> Tensor:
    perturbed = tokens.clone()
    perturbed[:, columns] = (tokens[:, columns] + 1) % network.vocab_size
    return perturbed
