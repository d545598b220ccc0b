"""Counting FLOPs with torch's counter of matrix products, plus formulas for operators that it omits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from charbench.data.corpus import DatasetSplit
from charbench.errors import InputError
from charbench.training import torch_internals
from charbench.training.model_builder import ModelBuilder
from charbench.training.module_tensors import get_trainable_parameters
from charbench.training.network import Network
from charbench.training.roles import trace_usage

_TRAINING_PASSES = 3  # the backward pass costs twice the forward pass


def count_training_flops(builder: ModelBuilder, train: DatasetSplit, *, required: bool) -> float | None:
    """Return training FLOPs per prediction.

    If they cannot be counted, return None, or raise if `required`.
    """
    forward_flops = count_forward_flops(builder.build(0), train)
    if forward_flops is not None:
        return _TRAINING_PASSES * forward_flops
    if required:
        raise InputError(
            "its FLOPs cannot be counted, as it works through operators that torch's counter does not know; "
            "give the budget in another unit"
        )
    return None


def count_forward_flops(network: Network, train: DatasetSplit) -> float | None:
    """Count a CPU model's FLOPs per prediction in the shapes of training; None if they cannot be counted."""
    if not network.kind.is_trained:
        return None
    flops = 0.0
    counter = FlopCounterMode(display=False, custom_mapping=_make_formulas())
    for bucket in network.layout.build_buckets(train, batch_size=2):
        predictions = (
            bucket.row_count * bucket.width if network.layout.predicts_every_position else bucket.row_count
        )
        # A router needs real tokens.
        inputs, _ = bucket.gather(bucket.sample_members(np.random.default_rng(0)))
        # With gradients enabled, torch uses the same kernels as in training.
        with torch.enable_grad(), counter:
            network.module(network.to_tensor(inputs))
        flops += bucket.token_count / len(train.tokens) * counter.get_total_flops() / predictions

    # Each weight in an operator that the counter does not know costs a multiplication and an addition.
    counted_operators = set(map(torch_internals.get_operator_name, counter.flop_registry))
    parameters = get_trainable_parameters(network.module)
    uncounted_weights = sum(
        parameters[name].numel()
        for name, operators in trace_usage(network).multiplied.items()
        if operators - counted_operators
    )
    return flops if flops > 2 * uncounted_weights else None


def _make_formulas() -> dict[Any, Callable[..., int]]:
    formulas: dict[str, Callable[..., int]] = {
        **dict.fromkeys(("embedding", "index", "index_select", "gather"), _count_lookup),
        "mv": _count_mv_flops,
        "mkldnn_rnn_layer": _count_rnn_flops,
        torch_internals.EMBEDDING_BAG: _count_embedding_bag_flops,
        torch_internals.GROUPED_PRODUCT: _count_grouped_product,
    }
    return {
        getattr(torch.ops.aten, name): torch_internals.wrap_flop_formula(formula)
        for name, formula in formulas.items()
    }


def _count_lookup(table: Tensor, *_: Any, out_val: Tensor, **__: Any) -> int:
    """Count one FLOP per element read, so that a model of only lookups has a non-zero cost."""
    return out_val.numel() if table.is_floating_point() else 0


def _count_grouped_product(rows: Tensor, matrices: Tensor, *_: Any, **__: Any) -> int:
    """Count the FLOPs of multiplying each row by one of `matrices`, as in a mixture of experts."""
    return 2 * rows.numel() * matrices.shape[-1]


def _count_embedding_bag_flops(table: Tensor, index: Tensor, *_: Any, **__: Any) -> int:
    return index.numel() * table.shape[1]


def _count_mv_flops(matrix: Tensor, *_: Any, **__: Any) -> int:
    return 2 * matrix.numel()


def _count_rnn_flops(x: Tensor, input_weights: Tensor, state_weights: Tensor, *_: Any, **__: Any) -> int:
    positions = x.shape[:-1].numel()
    return 2 * positions * (input_weights.numel() + state_weights.numel())
