"""The interface of an engine."""

from typing import Protocol

import torch

from charbench.data.layouts import Bucket
from charbench.training.engines.trace_cache import TraceCache
from charbench.training.step import StepArguments, StepFunction, TrainingStep

# A batch shape with a smaller fraction of the tokens is not worth a build, and runs eagerly.
_MIN_TOKEN_FRACTION = 0.1


class Engine(Protocol):
    """An implementation of the training step."""

    name: str  # as a table shows it: eager or compiled

    def supports_device(self, device: torch.device) -> bool: ...

    def is_worthwhile(self, step: TrainingStep, buckets: list[Bucket], planned_steps: float) -> bool:
        """Return True if `planned_steps` amortize the builds.

        The result must not depend on timing or caches.
        """

    def find_unsupported_reason(self, step: TrainingStep) -> str | None:
        """Return why this engine cannot run `step`, where that is known without trying."""

    def try_step(self, step: TrainingStep, example: StepArguments) -> None:
        """Raise if `build_steps` would fail because of the model. This is faster than a build."""

    def build_steps(
        self, step: TrainingStep, examples: list[StepArguments], trace_cache: TraceCache | None
    ) -> list[StepFunction]:
        """Return for each example a function like `step`, for arguments of the example's shapes."""


def select_built_buckets(buckets: list[Bucket]) -> list[int]:
    """Return the indexes of the buckets that are large enough to get a build."""
    sizes = [bucket.token_count for bucket in buckets]
    min_size = min(_MIN_TOKEN_FRACTION * sum(sizes), max(sizes))
    return [index for index, size in enumerate(sizes) if size >= min_size]
