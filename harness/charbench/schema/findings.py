"""The results that workers return about a model, other than run records."""

from dataclasses import dataclass
from pathlib import Path

from charbench.schema.record import RunRecord, TokenLossSample, TrainingRecord

ROOT_LAYER = "(model)"
"""The layer name of the model itself, which may have parameters of its own."""


@dataclass(frozen=True)
class TrainedWeights:
    """A finished training that is not stored yet."""

    record: TrainingRecord
    tensors: bytes  # the content of its safetensors file


@dataclass(frozen=True)
class StoredWeights:
    """A training's safetensors file: a path for a local worker, or the content for a remote one."""

    source: Path | bytes

    def read_content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


@dataclass(frozen=True)
class UnverifiedRun:
    """A finished run whose losses a second process has yet to verify."""

    record: RunRecord
    tensors: bytes  # the content of its safetensors file
    loss_samples: list[TokenLossSample]


@dataclass(frozen=True)
class UnverifiedCheck:
    """The short run of `bench check`, whose losses a second process has yet to verify."""

    warnings: list[str]
    tensors: bytes
    loss_samples: list[TokenLossSample]


@dataclass(frozen=True)
class RunEvidence:
    """The fields of a metric's `Evidence` that differ between runs."""

    samples: list[str]
    val_item_losses: list[float]
    val_loss: float
    copied: list[list[tuple[int, int]]] | None
    tensors_path: Path  # the run's file, which has its losses by character


@dataclass(frozen=True)
class Findings:
    """The failures and warnings that `bench check` reports for one model."""

    model: str
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    shape: tuple[int, ...] | None  # of its output; None if it is never called as a module
    params: int


@dataclass(frozen=True)
class Description:
    """The summary of a model that `bench describe` prints."""

    model: str
    kind: str
    input_shape: tuple[int, int]
    layers: list[Layer]
    params: int | None  # None if it depends on the data
    receptive_field: int | None  # in tokens; None means the whole input
    flops_per_token: float | None  # of the forward pass
    roles: dict[str, str]  # by the name of a trainable parameter
