"""Sparse updates of a very large embedding: only the rows that a batch looks up are updated.

A bigram over 5,000 characters has 25 million weights, and a batch reads under a tenth of them. Updating
them all would take far longer than the rest of the step.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from charbench.contract import Slot
from charbench.training import torch_internals
from charbench.training.module_tensors import count_trainable_parameters

_MIN_WEIGHTS = 2**21
_MIN_BATCHES = 4  # the embedding must have at least this many times `batch_size` rows


@dataclass(frozen=True)
class SparseEmbedding:
    """An embedding with sparse updates.

    Unused rows keep their optimizer state, and their decay is deferred.
    """

    name: str  # the name of the weight parameter
    layer: nn.Embedding
    pending_decay: Tensor  # (rows, 1): the deferred weight decay factor of each row

    @contextmanager
    def enable_sparse_gradient(self) -> Iterator[None]:
        was_sparse, self.layer.sparse = self.layer.sparse, True
        try:
            yield
        finally:
            self.layer.sparse = was_sparse

    def gather_rows(self, slot: Slot) -> Slot:
        """Return a slot with copies of the rows that have a gradient, for the optimizer to update."""
        rows = slot.gradient.indices()[0]
        return replace(
            slot,
            parameter=slot.parameter.index_select(0, rows).mul_(self.pending_decay[rows]),
            gradient=slot.gradient.values(),
            state=tuple(tensor.index_select(0, rows) if tensor.dim() else tensor for tensor in slot.state),
        )

    def scatter_rows(self, slot: Slot, updated: Slot, decay_factor: Tensor) -> None:
        rows = slot.gradient.indices()[0]
        for tensor, updated_rows in zip(
            (slot.parameter, *slot.state), (updated.parameter, *updated.state), strict=True
        ):
            if tensor.dim():
                tensor.index_copy_(0, rows, updated_rows)
        self.pending_decay.mul_(decay_factor).index_fill_(0, rows, 1)

    @torch.no_grad()
    def apply_pending_decay(self) -> None:
        self.layer.weight.mul_(self.pending_decay)
        self.pending_decay.fill_(1)


def find_sparse_embedding(model: nn.Module, batch_size: int) -> SparseEmbedding | None:
    """Return the embedding that qualifies for sparse updates, or None.

    It must hold most of the model's weights, so at most one qualifies.
    """
    parameters = [parameter for _, parameter in model.named_parameters(remove_duplicate=False)]
    for name, weight in model.named_parameters():
        layer = model.get_submodule(name.rpartition(".")[0])
        if not isinstance(layer, nn.Embedding) or layer.weight is not weight:
            continue
        is_large = weight.numel() >= _MIN_WEIGHTS and len(weight) >= _MIN_BATCHES * batch_size
        is_untied = sum(other is weight for other in parameters) == 1
        if (
            is_large
            and 2 * weight.numel() > count_trainable_parameters(model)
            and is_untied
            and _supports_sparse_updates(layer)
        ):
            return SparseEmbedding(name, layer, weight.new_ones(len(weight), 1))
    return None


def _supports_sparse_updates(layer: nn.Embedding) -> bool:
    """Return True if nothing needs the dense gradient of `layer`, and its device supports sparse tensors."""
    weight = layer.weight
    needs_dense_gradient = (
        layer.scale_grad_by_freq or layer.max_norm or torch_internals.get_gradient_hooks(weight)
    )
    return weight.requires_grad and (weight.is_cpu or weight.is_cuda) and not needs_dense_gradient


def is_row_separable(state: Sequence[Tensor], weight: Tensor) -> bool:
    """Return True if `state` can be updated per row: each tensor is a scalar or shaped like `weight`."""
    return all(tensor.shape in (weight.shape, ()) for tensor in state)
