"""Applying an optimizer plugin to a model's parameters, and holding its state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from charbench.contract import OptimizerPlugin, Role, Slot
from charbench.schema.recipe import Recipe
from charbench.training.module_tensors import escape_name, get_trainable_parameters
from charbench.training.sparse_embedding import SparseEmbedding, find_sparse_embedding, is_row_separable


class OptimizerState(nn.Module):
    """An optimizer and its state, which is held in buffers so that a traced step takes it as arguments."""

    def __init__(
        self,
        plugin: OptimizerPlugin,
        model: nn.Module,
        roles: Mapping[str, Role],
        recipe: Recipe,
        lr_scales: Mapping[str, float],
    ) -> None:
        super().__init__()
        self._plugin, self._roles, self._max_norm = plugin, roles, recipe.clip
        self._lr_scales = lr_scales  # by parameter name
        self._buffer_names: dict[str, list[str]] = {}  # by parameter name
        for name, parameter in get_trainable_parameters(model).items():
            self._buffer_names[name] = []
            for index, tensor in enumerate(plugin.state(parameter.detach(), roles[name])):
                self._buffer_names[name].append(escape_name(f"{name}.{index}"))
                self.register_buffer(self._buffer_names[name][-1], tensor)
        # A weight average needs every row at every step.
        self.sparse_embedding = (
            None if recipe.is_averaged else self._select_sparse_embedding(model, recipe.batch_size)
        )

    def _select_sparse_embedding(self, model: nn.Module, batch_size: int) -> SparseEmbedding | None:
        embedding = find_sparse_embedding(model, batch_size)
        if embedding is None or self._roles[embedding.name] is not Role.EMBEDDING:
            return None
        return (
            embedding if is_row_separable(self._get_state(embedding.name), embedding.layer.weight) else None
        )

    def _get_state(self, parameter_name: str) -> tuple[Tensor, ...]:
        return tuple(getattr(self, buffer) for buffer in self._buffer_names[parameter_name])

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the state tensors, keyed by `<parameter name>.<index in its state>`."""
        tensors = {
            f"{name}.{index}": tensor
            for name in self._buffer_names
            for index, tensor in enumerate(self._get_state(name))
        }
        if self.sparse_embedding:
            tensors[f"{self.sparse_embedding.name}.pending_decay"] = self.sparse_embedding.pending_decay
        return tensors

    def update_parameters(
        self, model: nn.Module, gradients: Mapping[str, Tensor], lr: Tensor, weight_decay: Tensor
    ) -> None:
        if self._max_norm:
            gradients = _clip_gradients(gradients, self._max_norm)
        parameters, embedding = get_trainable_parameters(model), self.sparse_embedding
        slots = {
            name: Slot(parameters[name], gradient, self._get_state(name), self._roles[name], name)
            for name, gradient in gradients.items()
        }
        if embedding and embedding.name in gradients and gradients[embedding.name].is_sparse:
            rows = embedding.gather_rows(slots[embedding.name])
            self._update_slots((slots | {embedding.name: rows}).values(), lr, weight_decay)
            decay_factor = 1 - lr * self._lr_scales[embedding.name] * weight_decay
            embedding.scatter_rows(slots[embedding.name], rows, decay_factor)
        else:
            self._update_slots(slots.values(), lr, weight_decay)

    def _update_slots(self, slots: Iterable[Slot], lr: Tensor, weight_decay: Tensor) -> None:
        """Call the plugin once for each distinct learning rate."""
        slots_by_scale = defaultdict(list)
        for slot in slots:
            slots_by_scale[self._lr_scales[slot.name]].append(slot)
        for scale, group in slots_by_scale.items():
            self._plugin.update(group, lr if scale == 1 else lr * scale, weight_decay)


def compute_gradient_norm(gradients: Mapping[str, Tensor]) -> Tensor:
    entries = [gradient.values() if gradient.is_sparse else gradient for gradient in gradients.values()]
    norms = [torch.linalg.vector_norm(tensor) for tensor in entries]
    return torch.linalg.vector_norm(torch.stack(norms)) if norms else torch.zeros(())


def _clip_gradients(gradients: Mapping[str, Tensor], max_norm: float) -> dict[str, Tensor]:
    scale = (max_norm / (compute_gradient_norm(gradients) + 1e-6)).clamp(max=1)
    return {name: gradient * scale for name, gradient in gradients.items()}
