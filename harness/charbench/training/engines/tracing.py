"""Tracing a whole training step into one graph."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode

from charbench.training import torch_internals
from charbench.training.engines.rewrites import REQUIRED_DECOMPOSITIONS, RewriteMode
from charbench.training.module_tensors import get_named_tensors
from charbench.training.step import StepArguments, TrainingStep


@dataclass(frozen=True)
class Trace:
    """A graph that takes a step's arguments and tensors, updates the tensors, and returns the gradients."""

    graph: GraphModule
    gradient_names: list[str]


class _TensorSubstitutionMode(TorchFunctionMode):
    """Handles what `functional_call` misses: a weight in a closure or a plain list, and `.data =`."""

    def __init__(self, by_id: dict[int, Tensor]) -> None:
        super().__init__()
        self._by_id = by_id

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves, unflatten = torch_internals.flatten_tree((args, kwargs or {}))
        args, kwargs = unflatten([self._by_id.get(id(leaf), leaf) for leaf in leaves])
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            tensor, value = args  # no operator runs for this assignment, so the graph would not have it
            with torch.no_grad():
                tensor.data.copy_(value)
            return None
        return func(*args, **kwargs)


def trace_step(step: TrainingStep, example: StepArguments) -> Trace:
    replica = step.build_replica()  # tracing can leave fake tensors in a module
    originals = get_named_tensors(replica)
    gradient_names: list[str] = []

    def run_step(*arguments: Tensor) -> tuple[Tensor, ...]:
        batch, state = arguments[: len(example)], arguments[len(example) :]
        before = {
            name: _make_autograd_leaf(original, tensor)
            for (name, original), tensor in zip(originals.items(), state, strict=True)
        }
        after = dict(before)
        with (
            RewriteMode(),
            _TensorSubstitutionMode({id(originals[name]): before[name] for name in originals}),
        ):
            gradients = torch.func.functional_call(replica, after, batch, {"audited": True})
        with torch.no_grad():
            assigned = {name: after[name].clone() for name in before if after[name] is not before[name]}
            for name, value in assigned.items():
                before[name].copy_(value)
        gradient_names[:] = gradients
        return tuple(gradients.values())

    arguments = (*example, *(tensor.detach() for tensor in originals.values()))
    graph = torch_internals.trace_graph(run_step, arguments, REQUIRED_DECOMPOSITIONS)
    return Trace(graph, gradient_names)


def _make_autograd_leaf(original: Tensor, tensor: Tensor) -> Tensor:
    """Return `tensor` as an autograd leaf, with the gradient hooks of `original`."""
    leaf = tensor.detach().requires_grad_(original.requires_grad)
    for hook in torch_internals.get_gradient_hooks(original):
        leaf.register_hook(hook)
    return leaf
