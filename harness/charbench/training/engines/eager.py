"""The eager engine, and an eager step that can alternate with compiled ones."""

import torch
from torch import Tensor

from charbench.data.layouts import Bucket
from charbench.training.engines.trace_cache import TraceCache
from charbench.training.module_tensors import get_named_tensors, set_tensor
from charbench.training.step import Gradients, StepArguments, StepFunction, TrainingStep


class EagerEngine:
    """Implements `Engine` by calling the step. It runs every model on every device."""

    name = "eager"

    def supports_device(self, device: torch.device) -> bool:
        return True

    def is_worthwhile(self, step: TrainingStep, buckets: list[Bucket], planned_steps: float) -> bool:
        return True

    def find_unsupported_reason(self, step: TrainingStep) -> str | None:
        return None

    def try_step(self, step: TrainingStep, example: StepArguments) -> None:
        """There is no build that could fail."""

    def build_steps(
        self, step: TrainingStep, examples: list[StepArguments], trace_cache: TraceCache | None
    ) -> list[StepFunction]:
        return [step.forward] * len(examples)


def make_in_place_step(step: TrainingStep) -> StepFunction:
    """Return a function like `step` that keeps every tensor at the address that compiled steps use.

    If the model assigns to a buffer or to its `.data`, the new value is copied back to the original storage.
    """
    originals = get_named_tensors(step)
    storages = {name: tensor.detach() for name, tensor in originals.items()}

    def run_step(inputs: Tensor, targets: Tensor, rates: Tensor) -> Gradients:
        gradients = step(inputs, targets, rates, audited=True)
        reassigned = {
            name: tensor.detach().clone()  # a buffer may alias another buffer's original storage
            for name, tensor in get_named_tensors(step).items()
            if tensor.data_ptr() != storages[name].data_ptr()
        }
        for name, value in reassigned.items():
            originals[name].data = storages[name].copy_(value)
            set_tensor(step, name, originals[name])
        return gradients

    return run_step
