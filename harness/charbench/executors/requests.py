"""The requests that a worker handles, which cover all use of torch and of plugin code.

A request's type parameter is the type of its reply's value. `dispatch.py` has the handlers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from charbench.contract import Value
from charbench.data.corpus import Corpus
from charbench.plugins.catalog import Catalog, Entry, ModelEntry, OptimizerEntry
from charbench.plugins.sources import PluginSource
from charbench.schema.findings import (
    Description,
    RunEvidence,
    StoredWeights,
    TrainedWeights,
    UnverifiedCheck,
    UnverifiedRun,
)
from charbench.schema.record import RunRecord, TokenLossSample, TrainingRecord, TrialRecord
from charbench.schema.spec import CheckpointOptions, Environment, RunSpec, TrainSpec


class Request[Answer]:
    needs_tracing: ClassVar[bool] = False
    """True if it needs torch's tracing modules, which are slow to import, so the server preloads them."""


@dataclass(frozen=True)
class HostInfo:
    environment: Environment
    version: str  # a digest of all of the harness's code
    accelerator_count: int  # the number of concurrent runs that this device supports


@dataclass(frozen=True)
class DescribeHost(Request[HostInfo]):
    """Describe the worker's machine. Fails if `device` is not available."""

    device: str


@dataclass(frozen=True)
class ReadCatalog(Request[Catalog]):
    source: PluginSource
    pack: bool  # include a plugin file's content, for other machines


@dataclass(frozen=True)
class LoadDataset(Request[list[str]]):
    dataset: Entry


@dataclass(frozen=True)
class MeasureMetrics(Request[dict[str, list[float | None] | str]]):
    """Return each metric's value for each run, or its error. The metrics are those of one plugin."""

    source: PluginSource
    names: list[str]
    corpus: Corpus
    runs: list[RunEvidence]


@dataclass(frozen=True)
class RunWatcher(Request[None]):
    """Pass a watcher the events from the listener at `address`."""

    watcher: Entry
    address: str
    key: bytes


@dataclass(frozen=True)
class Tokenize(Request[Corpus]):
    tokenizer: Entry
    corpus: Corpus  # in characters


@dataclass(frozen=True)
class EncodeVal(Request[Corpus]):
    """Return `encoded` with the val of `corpus`, in the same vocabulary."""

    tokenizer: Entry
    encoded: Corpus
    corpus: Corpus  # in characters


@dataclass(frozen=True)
class ModelRequest[Answer](Request[Answer]):
    """A request about one variant, outside any run."""

    needs_tracing = True
    model: ModelEntry
    options: Mapping[str, Value]
    corpus: Corpus
    block: int | None  # for running text, in characters


@dataclass(frozen=True)
class Preflight(ModelRequest[Mapping[str, Value]]):
    """Return the options with the width for `size`. Fails if the model cannot be built or counted."""

    size: int | None
    count_flops: bool


@dataclass(frozen=True)
class Describe(ModelRequest[Description]):
    device: str


@dataclass(frozen=True)
class CountCosts(ModelRequest[dict[str, float | None]]):
    device: str
    optimizer: OptimizerEntry


@dataclass(frozen=True)
class Check(ModelRequest[UnverifiedCheck]):
    device: str
    optimizer: OptimizerEntry


@dataclass(frozen=True)
class VerifyCheck(ModelRequest[None]):
    checked: UnverifiedCheck


@dataclass(frozen=True)
class RunRequest[Answer](Request[Answer]):
    """A request about one run. Only these requests can be sent to a cluster."""

    spec: TrainSpec
    corpus: Corpus
    sources: Mapping[str, PluginSource]  # keyed like `spec.code`

    @property
    def preferred_environment(self) -> Environment | None:
        """The environment that a cluster should prefer, as other hardware rounds differently."""
        return None

    def inline_files(self) -> RunRequest[Answer]:
        """Return the request with the content of its stored files, for a worker that shares no disk."""
        return self


@dataclass(frozen=True)
class DeviceRequest[Answer](RunRequest[Answer]):
    """A request that reserves its own cores and its accelerator."""

    needs_tracing = True


@dataclass(frozen=True)
class ResumableRequest[Answer](DeviceRequest[Answer]):
    checkpoint: CheckpointOptions
    initial_weights: StoredWeights | None  # those of --init

    def inline_files(self) -> RunRequest[Answer]:
        weights = self.initial_weights
        return replace(self, initial_weights=weights and StoredWeights(weights.read_content()))


@dataclass(frozen=True)
class Train(ResumableRequest[TrainedWeights]):
    pass


@dataclass(frozen=True)
class RunTrial(ResumableRequest[TrialRecord]):
    spec: RunSpec


@dataclass(frozen=True)
class ProbeEngine(DeviceRequest[bool]):
    """Return True if the spec's engine would compile its training step."""


@dataclass(frozen=True)
class TrainedModelRequest[Answer](RunRequest[Answer]):
    """A request whose process rebuilds the trained model from the stored `weights` alone."""

    spec: RunSpec
    weights: StoredWeights

    def inline_files(self) -> RunRequest[Answer]:
        return replace(self, weights=StoredWeights(self.weights.read_content()))


@dataclass(frozen=True)
class Evaluate(TrainedModelRequest[UnverifiedRun], DeviceRequest[UnverifiedRun]):
    needs_tracing = False
    training: TrainingRecord

    @property
    def preferred_environment(self) -> Environment:
        return self.training.environment


@dataclass(frozen=True)
class Rescore(TrainedModelRequest[UnverifiedRun], DeviceRequest[UnverifiedRun]):
    """Complete `draft` with the losses of the stored run whose file is `weights`."""

    needs_tracing = False

    draft: RunRecord
    original_spec: RunSpec
    original_corpus: Corpus


@dataclass(frozen=True)
class VerifyRun(TrainedModelRequest[None]):
    record: RunRecord
    loss_samples: list[TokenLossSample]


@dataclass(frozen=True)
class TimeInterleaved(RunRequest[None]):
    """Train in slices that the listener at `address` requests. It shares `cores`, so it reserves none."""

    needs_tracing = True
    spec: RunSpec
    address: str
    key: bytes
    cores: list[int]


@dataclass(frozen=True)
class HashBehaviour(RunRequest[str]):
    environment: Environment

    @property
    def preferred_environment(self) -> Environment:
        return self.environment
