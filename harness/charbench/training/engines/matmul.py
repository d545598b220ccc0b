"""Rewriting a traced step's large matrix products to use oneDNN, on CPUs where that is twice as fast.

Torch dispatches float32 products to MKL, which uses AVX-512 only on Intel CPUs. oneDNN uses it on all.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from charbench import machine
from charbench.training import torch_internals

aten = torch.ops.aten

_MIN_MULTIPLICATIONS = 1.5e6  # a call to oneDNN takes 10 microseconds more to set up than one to MKL
_MAX_BATCH_SIZE = 8  # the maximum matrices in a batched product, as each needs a separate call
_MATMUL_OPERATORS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)


def rewrite_to_onednn(graph: GraphModule) -> None:
    """Rewrite `graph` in place. Its results change only by float32 rounding."""
    if not machine.has_amd_avx512() or not torch.backends.mkldnn.is_available():
        return
    for node in list(graph.graph.nodes):
        if _is_large_matmul(node):
            with graph.graph.inserting_before(node):
                replacement = _rewrite_matmul(node)
            replacement.meta["val"] = _get_fake_tensor(node)  # needed if a later product consumes this result
            node.replace_all_uses_with(replacement)
            graph.graph.erase_node(node)
    graph.recompile()


def _get_fake_tensor(node: Any) -> Tensor:
    """Return a fake tensor with the shape and strides of the node's result."""
    return node.meta["val"]


def _is_large_matmul(node: Node) -> bool:
    # With beta=0 the operator ignores a NaN in the addend, which the rewritten sum would not.
    if node.target not in _MATMUL_OPERATORS or node.kwargs.get("beta") == 0:
        return False
    left, right = map(_get_fake_tensor, node.args[-2:])
    rows, inner = left.shape[-2:]
    is_large = rows * inner * right.shape[-1] >= _MIN_MULTIPLICATIONS
    return left.dtype == torch.float32 and is_large and left.shape[:-2].numel() <= _MAX_BATCH_SIZE


def _rewrite_matmul(node: Node) -> Node:
    def call(function: Callable[..., Any], *arguments: Any) -> Node:
        return node.graph.call_function(function, arguments)

    left, right = node.args[-2:]
    multiply = (
        _emit_transposed_matmul
        if _should_transpose(_get_fake_tensor(left), _get_fake_tensor(right))
        else _emit_direct_matmul
    )
    if _get_fake_tensor(left).dim() == 2:
        product = multiply(call, left, right)
    else:
        pairs = [
            [call(aten.select.int, operand, 0, index) for operand in (left, right)]
            for index in range(len(_get_fake_tensor(left)))
        ]
        product = call(aten.stack.default, [multiply(call, *pair) for pair in pairs])
    if len(node.args) == 2:
        return product
    addend = call(aten.mul.Tensor, node.args[0], node.kwargs.get("beta", 1))
    return call(aten.add.Tensor, addend, call(aten.mul.Tensor, product, node.kwargs.get("alpha", 1)))


def _should_transpose(left: Tensor, right: Tensor) -> bool:
    """Return True if computing (right.T @ left.T).T copies fewer elements.

    oneDNN copies a left operand that is not row-major. A transposed result must be copied too.
    """

    def count_copied_elements(matrix: Tensor) -> int:
        return 0 if matrix.stride(-1) == 1 else matrix.numel()

    return count_copied_elements(right.mT) + left.shape[:-1].numel() * right.shape[
        -1
    ] < count_copied_elements(left)


def _emit_direct_matmul(call: Callable[..., Node], left: object, right: object) -> Node:
    return torch_internals.emit_onednn_matmul(call, left, call(aten.t.default, right))


def _emit_transposed_matmul(call: Callable[..., Node], left: object, right: object) -> Node:
    transposed = torch_internals.emit_onednn_matmul(call, call(aten.t.default, right), left)
    return call(aten.contiguous.default, call(aten.t.default, transposed))
