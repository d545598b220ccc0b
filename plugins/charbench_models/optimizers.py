"""SGD, AdamW and Muon as updates over tensors, so that they can be traced with the rest of a step.

torch's own functional forms read the rate or the step count back as a Python number, which tracing would
freeze. Each update here is tested against its `torch.optim` class.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from charbench import Role, Slot, foreach, hookimpl

_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315  # the coefficients of a Newton-Schulz step


def sgd(slots: Sequence[Slot], lr: Tensor, weight_decay: Tensor) -> None:
    """Plain stochastic gradient descent."""
    _apply_weight_decay(slots, lr, weight_decay)
    updates = foreach.mul([slot.gradient for slot in slots], lr)
    foreach.sub_([slot.parameter for slot in slots], updates)


def adamw_state(parameter: Tensor, role: Role) -> tuple[Tensor, ...]:
    """Return the running means of the gradient and of its square, and the step count."""
    step_count = parameter.new_zeros((), dtype=torch.float32)  # bfloat16 would stop counting at 256
    return torch.zeros_like(parameter), torch.zeros_like(parameter), step_count


def adamw(
    slots: Sequence[Slot],
    lr: Tensor,
    weight_decay: Tensor,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> None:
    """Adam with decoupled weight decay."""
    if not slots:
        return
    _apply_weight_decay(slots, lr, weight_decay)
    gradients = [slot.gradient for slot in slots]
    means = [slot.state[0] for slot in slots]
    squares = [slot.state[1] for slot in slots]
    # Each parameter has its own step count, as a step skips the parameters that have no gradient.
    step_counts = [slot.state[2] for slot in slots]
    foreach.add_(step_counts, 1)
    steps = torch.stack(step_counts)
    foreach.lerp_(means, gradients, 1 - beta1)
    foreach.lerp_(squares, foreach.mul(gradients, gradients), 1 - beta2)
    scales = (1 - beta2**steps).sqrt()
    denominators = foreach.sqrt(squares)
    foreach.add_(denominators, (epsilon * scales).unbind())
    updates = foreach.div(means, denominators)
    foreach.mul_(updates, (lr * scales / (1 - beta1**steps)).unbind())
    foreach.sub_([slot.parameter for slot in slots], updates)


def adamw99(slots: Sequence[Slot], lr: Tensor, weight_decay: Tensor) -> None:
    """AdamW with a second beta of 0.99 in place of 0.999, as nanoGPT has it for characters."""
    adamw(slots, lr, weight_decay, beta2=0.99)


def muon_state(parameter: Tensor, role: Role) -> tuple[Tensor, ...]:
    return (torch.zeros_like(parameter),) if role is Role.HIDDEN else adamw_state(parameter, role)


def muon(
    slots: Sequence[Slot], lr: Tensor, weight_decay: Tensor, momentum: float = 0.95, beta2: float = 0.999
) -> None:
    """Muon for hidden matrices, and AdamW at the same rate for the rest."""
    adamw([slot for slot in slots if slot.role is not Role.HIDDEN], lr, weight_decay, beta2=beta2)
    by_shape = defaultdict(list)
    for slot in slots:
        if slot.role is Role.HIDDEN:
            by_shape[slot.parameter.shape].append(slot)
    for shape, group in by_shape.items():
        _apply_weight_decay(group, lr, weight_decay)
        directions = []
        for slot in group:
            mean = slot.state[0].lerp_(slot.gradient, 1 - momentum)
            directions.append(slot.gradient.lerp(mean, momentum))  # Nesterov momentum
        matrices = torch.stack(directions).reshape(len(group), shape[0], -1)
        aspect = shape[0] / matrices.shape[2]
        updates = _orthogonalize_matrices(matrices.mT).mT if aspect > 1 else _orthogonalize_matrices(matrices)
        for slot, update in zip(group, updates, strict=True):
            slot.parameter.sub_(update.reshape(shape) * (lr * max(1, aspect) ** 0.5))


def _orthogonalize_matrices(wide: Tensor) -> Tensor:
    """Apply five Newton-Schulz steps, which move every singular value towards 1."""
    x = wide / torch.linalg.vector_norm(wide, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if x.shape[2] < 4 * x.shape[1]:
        for _ in range(5):
            x = torch.baddbmm(x, _evaluate_polynomial(x @ x.mT), x, beta=_LINEAR)
        return x
    # The same steps on only the smaller Gram matrix, which takes fewer operations.
    gram, linear = x @ x.mT, _LINEAR * torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    factor = product = _evaluate_polynomial(gram) + linear
    for _ in range(4):
        gram = factor @ gram @ factor
        factor = _evaluate_polynomial(gram) + linear
        product = factor @ product
    return product @ x


def _evaluate_polynomial(gram: Tensor) -> Tensor:
    return torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)


def _apply_weight_decay(slots: Sequence[Slot], lr: Tensor, weight_decay: Tensor) -> None:
    if matrices := [slot.parameter for slot in slots if slot.role is not Role.VECTOR]:
        foreach.mul_(matrices, 1 - lr * weight_decay)


@hookimpl
def register_optimizers(register: Callable[..., None]) -> None:
    register("sgd", sgd, lr=0.1)
    register("adamw", adamw, lr=0.01, state=adamw_state)
    register("adamw99", adamw99, lr=0.01, state=adamw_state)
    register("muon", muon, lr=0.01, state=muon_state)
