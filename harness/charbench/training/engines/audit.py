"""Verifying a compiled step against an eager reference step, on real batches.

Both start from the same state and make the same random draws. First their gradients are compared. Then the
reference step applies the compiled step's gradients, and every parameter, buffer and optimizer state is
compared. If each applied its own, Adam would amplify the rounding error in a tiny gradient to a full-size
update.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from charbench.data.layouts import Bucket
from charbench.training.module_tensors import get_named_tensors, preserve_tensors
from charbench.training.seeding import preserve_rng_state, seed_everything
from charbench.training.step import LOSS_BUFFERS, Gradients, StepArguments, StepFunction, TrainingStep

_TOLERANCE = 2e-3  # relative to the norm of a gradient, or of the change in a tensor
# Relative to the norm of all gradients; the gradient of a bias before BatchNorm is only this noise.
_GRADIENT_NOISE = 1e-5
_ROUNDING_ERROR = 1e-6  # relative to the norm of a tensor
_BFLOAT16_TOLERANCE_FACTOR = 25  # scales the above; bfloat16 has 8 bits, and fused kernels round differently

# Rounding occasionally flips the sign of a ReLU's input, which changes a gradient slightly. So a small
# mismatch counts only if it recurs on other batches. A larger one counts immediately.
_MAX_RETRYABLE_ERROR = 25  # in multiples of the tolerance
_MAX_ATTEMPTS = 3


@dataclass(frozen=True, order=True)
class _Mismatch:
    error: float  # in multiples of the tolerance
    description: str


def find_mismatch(
    step: TrainingStep, compiled_steps: Sequence[StepFunction], buckets: Sequence[Bucket], rounds: int
) -> str | None:
    """Describe a tensor that one of `compiled_steps` computes wrongly, or return None.

    Each must agree with the reference `rounds` times. The state of `step` is restored.
    """
    reference, was_training = step.build_replica(), step.training
    with preserve_tensors(step.train()):
        try:
            for _ in range(rounds):  # the buckets alternate, as they do in training
                for compiled_step, bucket in zip(compiled_steps, buckets, strict=True):
                    if mismatch := _find_persistent_mismatch(step, reference, compiled_step, bucket):
                        return mismatch
        finally:
            step.train(was_training)
    return None


def _find_persistent_mismatch(
    step: TrainingStep, reference: TrainingStep, compiled_step: StepFunction, bucket: Bucket
) -> str | None:
    for _ in range(_MAX_ATTEMPTS):
        seed = int(torch.randint(2**31, ()))
        worst = _compare_one_step(
            step, reference, compiled_step, step.make_example_inputs(bucket, seed), seed
        )
        if worst.error <= 1:
            return None
        if worst.error > _MAX_RETRYABLE_ERROR:
            break
    return worst.description


def _compare_one_step(
    step: TrainingStep,
    reference: TrainingStep,
    compiled_step: StepFunction,
    arguments: StepArguments,
    seed: int,
) -> _Mismatch:
    """Take one step with both implementations, and return the largest mismatch, even if it is tolerable."""
    inputs, targets, rates = arguments
    step.pop_losses()
    before = {name: tensor.detach().clone() for name, tensor in get_named_tensors(step).items()}
    for name, tensor in get_named_tensors(reference).items():
        tensor.detach().copy_(before[name])

    seed_everything(seed, inputs.device)
    reference_gradients = reference.compute_gradients(inputs.clone(), targets)
    with preserve_rng_state(inputs.device):  # the reference step's optimizer may also draw
        seed_everything(seed, inputs.device)
        gradients = compiled_step(inputs.clone(), targets, rates)
    tolerance_factor = _BFLOAT16_TOLERANCE_FACTOR if step.uses_bfloat16 else 1
    worst = _compare_gradients(gradients, reference_gradients)
    worst = replace(worst, error=worst.error / tolerance_factor)
    if worst.error > 1:
        return worst

    reference.apply_gradients({name: gradient.clone() for name, gradient in gradients.items()}, rates)
    actual = get_named_tensors(step)
    for name, expected in get_named_tensors(reference).items():
        is_model_buffer = name.startswith("model.") and not expected.requires_grad
        error = _compute_state_error(actual[name].detach(), expected.detach(), before[name], is_model_buffer)
        if is_model_buffer or name in LOSS_BUFFERS:  # from the forward pass; the update is in float32
            error /= tolerance_factor
        if error > worst.error:
            worst = _Mismatch(error, step.describe_tensor(name))
    return worst


def _compare_gradients(actual: Gradients, expected: Gradients) -> _Mismatch:
    if unmatched_names := sorted(actual.keys() ^ expected.keys()):
        return _Mismatch(math.inf, f"the gradient of {unmatched_names[0]}")
    norms = {name: _compute_norm(gradient) for name, gradient in expected.items()}
    noise = _GRADIENT_NOISE * math.hypot(*norms.values())
    return max(
        _Mismatch(
            _compute_relative_error(actual[name] - gradient, _TOLERANCE * norms[name] + noise),
            f"the gradient of {name}",
        )
        for name, gradient in expected.items()
    )


def _compute_state_error(actual: Tensor, expected: Tensor, before: Tensor, is_model_buffer: bool) -> float:
    if torch.equal(actual, expected):
        return 0.0
    if expected.is_complex():
        actual, expected, before = (torch.view_as_real(tensor) for tensor in (actual, expected, before))
    if not expected.is_floating_point():
        return math.inf
    actual, expected, before = (
        tensor.nan_to_num(math.nan, 0.0, 0.0) for tensor in (actual, expected, before)
    )
    tolerance = _TOLERANCE * _compute_norm(expected - before) + _ROUNDING_ERROR * _compute_norm(expected)
    if is_model_buffer:  # the running mean of centred values consists of rounding error
        tolerance += _ROUNDING_ERROR * expected.numel() ** 0.5
    return _compute_relative_error(actual - expected, tolerance)


def _compute_relative_error(difference: Tensor, tolerance: float) -> float:
    if not math.isfinite(tolerance):  # the reference step diverges, which training will report
        return 0.0
    norm = _compute_norm(difference)
    return math.inf if math.isnan(norm) else norm / (tolerance + 1e-30)


def _compute_norm(tensor: Tensor) -> float:
    return torch.linalg.vector_norm(tensor).item()
