"""Tracing how a forward pass uses each parameter, operator by operator.

A tensor that depends on the input tokens is an *activation*. Any other tensor carries the names of the
parameters that it was computed from, so a transposed, sliced or normalized weight still counts as that
weight. A parameter is *used* by the first operator that takes both such a tensor and an activation.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from charbench.training import torch_internals
from charbench.training.torch_internals import OperatorCall

_LOOKUPS = {"embedding", "embedding_bag", "index", "index_select", "gather", "take"}
_ELEMENTWISE = {  # besides the operators that torch tags as pointwise
    *("cat", "stack", "copy", "masked_fill", "masked_scatter", "index_put", "index_add", "index_copy"),
    *("scatter", "scatter_add", "slice_scatter", "select_scatter"),
    *("native_layer_norm", "native_group_norm", "fused_rms_norm"),
}
# A product adds these, or uses them as its initial state.
_ADDEND_ARGUMENTS = {"bias", "hx_", "cx_", "attn_mask"}
_PRODUCTS_ADDING_SELF = {"addmm", "addmv", "addbmm", "baddbmm"}


@dataclass(frozen=True)
class ParameterUsage:
    """The names of the parameters that the forward passes used in each way. One may be in several."""

    looked_up: set[str] = field(default_factory=set)  # indexed by an activation, or multiplied by one-hots
    # Maps each parameter to the names of the operators that multiply by it.
    multiplied: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    last_multiplied: set[str] = field(default_factory=set)  # no other layer lies between it and the logits
    elementwise: set[str] = field(default_factory=set)  # added, concatenated or used as a gain


@dataclass(frozen=True)
class _Origin:
    """The inputs and parameters that a tensor was computed from."""

    is_activation: bool = False
    is_learned: bool = False  # it depends on a parameter
    parameters: frozenset[str] = frozenset()  # for an activation: those of the last layers that it passed

    def __or__(self, other: _Origin) -> _Origin:
        is_activation = self.is_activation or other.is_activation
        names = (origin.parameters for origin in (self, other) if origin.is_activation == is_activation)
        return _Origin(is_activation, self.is_learned or other.is_learned, frozenset().union(*names))


class UsageTracer:
    """Collects a `ParameterUsage` from the operator calls that are passed to `observe_call`."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self.usage, self._parameters = ParameterUsage(), parameters
        # Keyed by id. The object is referenced so that its id is not reused.
        self._origins: dict[int, tuple[object, _Origin]] = {}
        for name, parameter in parameters.items():
            self._add_origin(parameter, _Origin(is_learned=True, parameters=frozenset([name])))

    def mark_input(self, tokens: Tensor) -> None:
        self._add_origin(tokens, _Origin(is_activation=True))

    def mark_logits(self, logits: Tensor) -> None:
        origin = self._get_origin(logits)
        if origin.is_activation:
            self.usage.last_multiplied.update(self._prefer_size(origin.parameters, logits.shape[-1]))

    def observe_call(self, call: OperatorCall) -> None:
        if call.name.endswith("_like") or call.name.startswith("new_"):  # these read only a shape
            return
        operands = [
            (name, tensor) for name, value in call.arguments.items() for tensor in _iter_tensors(value)
        ]
        activations = [tensor for _, tensor in operands if self._get_origin(tensor).is_activation]
        origin = _Origin()
        for _, tensor in operands:
            origin |= self._get_origin(tensor)
        if activations:
            weights = [
                (name, tensor) for name, tensor in operands if not self._get_origin(tensor).is_activation
            ]
            origin = self._record_usage(call, weights, activations, origin)
        for tensor in _iter_tensors(call.result):
            self._add_origin(tensor, origin)

    def _record_usage(
        self,
        call: OperatorCall,
        weights: list[tuple[str, Tensor]],
        activations: list[Tensor],
        origin: _Origin,
    ) -> _Origin:
        """Record how `call` uses `weights`, and return the origin of its result."""
        if call.name in _LOOKUPS:
            table = next(iter(call.arguments.values()))
            return (
                origin if self._get_origin(table).is_activation else self._record_lookup(call, table, origin)
            )
        factors = [tensor for name, tensor in weights if _is_factor(call, name, tensor, activations)]
        for _, tensor in weights:
            if not any(tensor is factor for factor in factors):
                self.usage.elementwise.update(self._get_origin(tensor).parameters)
        if not factors:
            return origin
        names = frozenset().union(*(self._get_origin(tensor).parameters for tensor in factors))
        for name in names:
            self.usage.multiplied[name].add(call.name)
        if any(map(self._is_one_hot, activations)) and call.name != "mkldnn_rnn_layer":
            self.usage.looked_up.update(names)
        result = _Origin(True, origin.is_learned, names)
        if call.name in _PRODUCTS_ADDING_SELF:  # the layers before the addend reach the result directly
            result |= self._get_origin(call.arguments["self"])
        return result

    def _record_lookup(self, call: OperatorCall, table: Tensor, origin: _Origin) -> _Origin:
        table_origin = self._get_origin(table)
        _, *indexes = _iter_tensors(list(call.arguments.values()))
        index_dimensions = max(index.dim() for index in indexes)
        if call.name in ("index", "index_select") and call.result.dim() - index_dimensions >= 2:
            return table_origin  # it selects whole matrices, such as experts, which are still weights
        self.usage.looked_up.update(self._prefer_size(table_origin.parameters, len(table)))
        return origin

    def _prefer_size(self, names: frozenset[str], size: int) -> set[str]:
        """Of the factors of a table or a head, return those with a dimension of `size`, if there are any."""
        matrices = {name for name in names if is_matrix(self._parameters[name])}
        return {name for name in matrices if size in self._parameters[name].shape} or matrices

    def _is_one_hot(self, activation: Tensor) -> bool:
        if self._get_origin(activation).is_learned or not activation.is_floating_point():
            return False
        values = activation.to_dense()
        return bool(((values == 0) | (values == 1)).all())

    def _get_origin(self, tensor: Tensor) -> _Origin:
        return self._origins.get(id(_get_memory(tensor)), (None, _Origin()))[1]

    def _add_origin(self, tensor: Tensor, origin: _Origin) -> None:
        memory = _get_memory(tensor)
        self._origins[id(memory)] = memory, self._get_origin(tensor) | origin


def is_matrix(tensor: Tensor) -> bool:
    """Return True if at least two dimensions of `tensor` have more than one entry."""
    return sum(size > 1 for size in tensor.shape) >= 2


def _is_factor(call: OperatorCall, argument: str, weight: Tensor, activations: list[Tensor]) -> bool:
    """Return True if `call` mixes the activation's features with `weight`, as a matrix product does.

    That is assumed of every operator that is not known to work element by element.
    """
    if not (weight.is_floating_point() or weight.is_complex()) or not is_matrix(weight):
        return False
    if call.name == "mul":  # a broadcast product that is summed next
        return call.result.numel() > max(activations[0].numel(), weight.numel())
    if call.name == "convolution" and call.arguments["groups"] > 1 and weight.shape[1] == 1:  # depthwise
        return False
    is_addend = argument in _ADDEND_ARGUMENTS or (argument == "self" and call.name in _PRODUCTS_ADDING_SELF)
    return not (is_addend or call.name in _ELEMENTWISE or torch.Tag.pointwise in call.tags)


def _get_memory(tensor: Tensor) -> object:
    """Return the storage of `tensor`, so that views share an origin and a write to one marks its base."""
    return tensor.untyped_storage() if tensor.layout is torch.strided else tensor


def _iter_tensors(value: Any) -> Iterator[Tensor]:
    return (leaf for leaf in torch_internals.flatten_tree(value)[0] if isinstance(leaf, Tensor))
