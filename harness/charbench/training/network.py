"""A plugin's module together with the harness's metadata for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from charbench.contract import Kind, ModelPlugin
from charbench.data.context_window import ContextWindow
from charbench.data.layouts import Layout
from charbench.errors import ModelError
from charbench.training.module_tensors import count_trainable_parameters, get_named_tensors
from charbench.training.outputs import parse_output


@dataclass(frozen=True)
class Network:
    plugin: ModelPlugin
    vocab_size: int
    window: ContextWindow
    layout: Layout
    seed: int
    module: nn.Module
    device: torch.device
    rebuild: Callable[[int, str], Network]  # builds the same model, untrained, from a seed and on a device

    @property
    def kind(self) -> Kind:
        return self.plugin.kind

    @property
    def step_method(self) -> Callable[[Tensor, Any], Any] | None:
        """A sequence model's `step(token, state)`, if it has one."""
        step = getattr(self.module, "step", None)
        return step if self.layout.predicts_every_position and callable(step) else None

    def to_tensor(self, tokens: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(tokens, np.int64)).to(self.device)

    def build_replica(self) -> Network:
        """Return a new, untrained instance from the factory, as a deep copy would share the closures."""
        return self.rebuild(self.seed, str(self.device))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the logits, and the model's penalty or None."""
        predictions = tokens.shape if self.layout.predicts_every_position else tokens.shape[:1]
        return parse_output(self.module(tokens), (*predictions, self.vocab_size), self.module)

    def compute_logits(self, tokens: Tensor) -> Tensor:
        return self.forward(tokens)[0]

    @torch.no_grad()
    def apply_max_norms(self) -> None:
        """Renormalize all rows of each embedding with `max_norm`, which otherwise happens only on lookup."""
        for layer in self.module.modules():
            if isinstance(layer, nn.Embedding) and layer.max_norm is not None:
                rows = torch.arange(len(layer.weight), device=self.device)
                nn.functional.embedding(rows, layer.weight, None, layer.max_norm, layer.norm_type)

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.get_device_module(self.device).synchronize()

    def count_parameters(self) -> int:
        """Count the trainable scalars or, for a count model, its `ngrams` or non-zero buffer entries."""
        if self.kind.is_trained:
            return count_trainable_parameters(self.module)
        if (ngram_count := getattr(self.module, "ngrams", None)) is not None:
            return int(ngram_count)
        return int(sum(buffer.count_nonzero() for buffer in self.module.buffers()))

    def get_weights(self) -> dict[str, Tensor]:
        return {name: tensor.detach() for name, tensor in get_named_tensors(self.module).items()}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load `weights`. Buffers are resized to match, as a count model needs; tied parameters stay tied."""
        tensors = get_named_tensors(self.module)
        mismatched_names = sorted(tensors.keys() - weights.keys())
        for name, stored in weights.items():
            if name in tensors and (tensors[name].shape, tensors[name].dtype) == (stored.shape, stored.dtype):
                tensors[name].detach().copy_(stored)
                continue
            path, _, leaf = name.rpartition(".")
            try:
                self.module.get_submodule(path).register_buffer(leaf, stored.to(self.device, copy=True))
            except AttributeError, KeyError:
                mismatched_names.append(name)
        if mismatched_names:
            raise ModelError(
                f"the stored weights do not fit the model as it is now: {', '.join(mismatched_names)}"
            )
