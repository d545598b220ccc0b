"""Rewrites of operators, applied during tracing, into forms that compile to faster CPU code.

Each matches its operator up to float32 rounding, and makes the same random draws.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

aten = torch.ops.aten


def _rewrite_conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """Compute conv1d as one matrix product over concatenated taps, as setup dominates at these sizes."""
    stride, padding, dilation = (
        x[0] if isinstance(x, tuple | list) else x for x in (stride, padding, dilation)
    )
    if input.dim() != 3 or stride != 1 or groups != 1 or isinstance(padding, str) or weight.shape[2] > 8:
        return NotImplemented
    x = functional.pad(input.transpose(1, 2), (0, 0, padding, padding))  # (B, T, C)
    length = x.shape[1] - dilation * (weight.shape[2] - 1)
    taps = torch.cat([x.narrow(1, tap * dilation, length) for tap in range(weight.shape[2])], dim=2)
    result = functional.linear(taps, weight.transpose(1, 2).flatten(1), bias).transpose(1, 2)
    return result.contiguous()  # like torch's result; `view` and `randn_like` depend on the layout


State = list[Tensor]  # the hidden state first
Cell = Callable[[Tensor, Tensor, State], State]


def _apply_lstm_cell(from_input: Tensor, from_state: Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = (from_input + from_state).chunk(4, dim=1)
    memory = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
    return [output_gate.sigmoid() * memory.tanh(), memory]


def _apply_gru_cell(from_input: Tensor, from_state: Tensor, state: State) -> State:
    input_reset, input_update, input_new = from_input.chunk(3, dim=1)
    state_reset, state_update, state_new = from_state.chunk(3, dim=1)
    candidate = (input_new + (input_reset + state_reset).sigmoid() * state_new).tanh()
    return [candidate + (input_update + state_update).sigmoid() * (state[0] - candidate)]


def _rewrite_rnn(cell: Cell, x: Tensor, initial_state: Any, weights: Any, *settings: Any) -> Any:
    """Unroll a recurrent layer into out-of-place cells.

    The compiler cannot call the fused LSTM's backward pass, and torch's own cells work in place.
    """
    has_biases, depth, dropout, training, bidirectional, batch_first = settings
    weights_per_layer = 4 if has_biases is True else 2
    if not isinstance(has_biases, bool) or bidirectional or len(weights) != depth * weights_per_layer:
        return NotImplemented  # packed, bidirectional or projected
    initial_states = [initial_state] if isinstance(initial_state, Tensor) else initial_state
    if batch_first:
        x = x.transpose(0, 1)  # (T, B, C)
    final_states = []
    for layer in range(depth):
        layer_weights = weights[layer * weights_per_layer : (layer + 1) * weights_per_layer]
        state = [tensor[layer] for tensor in initial_states]
        if layer:
            x = functional.dropout(x, dropout, training)
        x, state = _unroll_layer(cell, x, state, *layer_weights)
        final_states.append(state)
    if batch_first:
        x = x.transpose(0, 1)
    return x, *map(torch.stack, zip(*final_states, strict=True))


def _unroll_layer(
    cell: Cell,
    x: Tensor,
    state: State,
    input_weight: Tensor,
    state_weight: Tensor,
    input_bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> tuple[Tensor, State]:
    from_inputs = functional.linear(x, input_weight, input_bias)
    biases = from_inputs.new_zeros(()) if state_bias is None else state_bias.to(from_inputs.dtype)
    hidden = [state[0]]
    offsets = _BatchedWeightGradient.apply(biases.expand_as(from_inputs), state_weight, hidden)
    detached_weight = state_weight.detach().to(from_inputs.dtype)
    for from_input, offset in zip(from_inputs.unbind(), offsets.unbind(), strict=True):
        state = cell(from_input, functional.linear(state[0], detached_weight) + offset, state)
        hidden.append(state[0])
    return torch.stack(hidden[1:]), state


class _BatchedWeightGradient(torch.autograd.Function):
    """Computes the recurrent weight's gradient as one large product instead of a sum over time steps.

    `offsets` are added to each step's product with the weight, so their gradients are those of the products.
    `hidden` is a list that holds all hidden states by the time of the backward pass.
    """

    @staticmethod
    def forward(context: Any, offsets: Tensor, weight: Tensor, hidden: list[Tensor]) -> Tensor:
        context.hidden = hidden
        return offsets.view_as(offsets)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        previous_states = torch.cat(context.hidden[:-1]).detach().to(gradients.dtype)
        context.hidden = None  # breaks the reference cycle through the states
        return gradients, gradients.flatten(0, 1).T @ previous_states, None


_FUNCTION_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.conv1d: _rewrite_conv1d,
    torch.lstm: partial(_rewrite_rnn, _apply_lstm_cell),
    torch.gru: partial(_rewrite_rnn, _apply_gru_cell),
}


class RewriteMode(TorchFunctionMode):
    """Applies the rewrites above autograd, so that the backward pass is derived from the rewritten form."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = (
            _FUNCTION_REWRITES[func](*args, **kwargs or {}) if func in _FUNCTION_REWRITES else NotImplemented
        )
        return func(*args, **kwargs or {}) if result is NotImplemented else result


def _decompose_bernoulli(x: Tensor, p: float = 0.5, *, generator: Any = None) -> Any:
    """Make the draws of `bernoulli_` with an out-of-place operator.

    The compiler may read the argument of `bernoulli_` before it has been filled (torch 2.13).
    """
    if generator is not None or not x.is_floating_point():
        return NotImplemented
    return x.copy_(torch.native_dropout(torch.zeros_like(x), 1 - p, True)[1])


def _decompose_random_like(draw: Callable[..., Tensor], x: Tensor, *, dtype: Any = None, **_: Any) -> Any:
    """Draw by shape, as the draws' order depends on the layout of `x`, which the compiler may change."""
    if not x.is_contiguous():
        return NotImplemented
    return draw(x.shape, dtype=dtype or x.dtype, device=x.device)


REQUIRED_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.bernoulli_.float: _decompose_bernoulli,
    aten.rand_like.default: partial(_decompose_random_like, torch.rand),
    aten.randn_like.default: partial(_decompose_random_like, torch.randn),
}
"""Decompositions that are always applied, below autograd."""

# tanh(x) / x as a rational function of x^2, highest power first: a minimax fit on [0, 8.2], accurate to 1e-8.
_NUMERATOR = (1.49032983e-08, 2.1683254e-05, 0.0035595315, 0.134345413, 1.0)
_DENOMINATOR = (8.3964503e-07, 0.000339105446, 0.0261191898, 0.467678695, 1.0)


def _approximate_tanh(x: Tensor) -> Any:
    """Approximate tanh with arithmetic that stays in registers, which a library call to exp would spill."""
    if x.dtype != torch.float32:
        return NotImplemented
    x = x.clamp(-8.2, 8.2)
    square = x * x
    numerator, denominator = (
        _evaluate_polynomial(_NUMERATOR, square),
        _evaluate_polynomial(_DENOMINATOR, square),
    )
    return x * numerator / denominator * (1 - 2**-22)  # so that rounding never reaches or exceeds 1


def _evaluate_polynomial(coefficients: tuple[float, ...], x: Tensor) -> Tensor:
    """Evaluate the polynomial with `coefficients`, highest power first, by Horner's rule."""
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {aten.tanh.default: _approximate_tanh}
"""Optional decompositions, applied below autograd to one operator at a time.

The sigmoid is not derived from this tanh: its tail needs relative precision, as in log(sigmoid(-20)).
"""
