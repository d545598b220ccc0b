"""The stored records of trainings, runs and trials."""

from dataclasses import dataclass, field

from charbench.schema.run_metrics import RunMetrics
from charbench.schema.spec import Environment, RunSpec, TrainSpec

FORMAT_VERSION = 1
"""The format of records and tables. A new field with a default keeps it; see `storage/migrations.py`."""

WEIGHTS_PREFIX, ITEM_LOSSES_PREFIX = "weights/", "item_losses/"
"""The prefixes of the tensor names in a run's safetensors file."""

CurvePoint = tuple[float, float, float]
"""A point is (tokens seen, training seconds, loss)."""


@dataclass(frozen=True)
class Curve:
    train: list[CurvePoint]  # each loss is the mean since the previous point
    val: list[CurvePoint]  # on a fixed sample of val
    # These have a value in place of the loss. The rate and the norm are those of one step.
    lr: list[CurvePoint] = field(default_factory=list)
    gradient_norm: list[CurvePoint] = field(default_factory=list)  # before clipping
    aux_loss: list[CurvePoint] = field(default_factory=list)  # empty if the model returns none
    kept_val_loss: float | None = None  # on that sample, if the kept weights are not the final ones


@dataclass(frozen=True)
class Speed:
    relative: float  # tokens trained in the time of one reference workload
    error: float | None  # the standard error within the run, as a fraction of `relative`
    waiting: float | None = None  # the fraction of the training time spent waiting for a core


@dataclass(frozen=True)
class NextCharacterTable:
    """The predictions of a model with a context of one token, for the most frequent tokens."""

    tokens: list[int]
    probabilities: list[list[float]]  # [previous][next]


@dataclass(frozen=True)
class TokenLossSample:
    """One token's loss as computed by scoring, for the audit to verify."""

    split: str  # train | val | test
    index: int  # into that split's tokens
    loss: float


@dataclass(frozen=True, kw_only=True)
class Record:
    """The fields that determine whether a stored run or trial can be reused."""

    format_version: int = FORMAT_VERSION
    id: str
    spec: TrainSpec
    environment: Environment
    late_files: dict[str, dict[str, str | None]]  # keyed like `spec.code`: files first read during the run
    behaviour: str | None = None  # a digest of the model's outputs in a few seeded steps
    accident: str | None = None  # the reason why the record must not be reused, if any


@dataclass(frozen=True, kw_only=True)
class TrialRecord(Record):
    spec: RunSpec
    loss: float | None  # None if it diverged
    share: float  # the fraction of `spec.budget` that was trained
    unigram_loss: float | None = None  # the loss of a context-free model on the same tokens
    resumed_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class TrainingResult(Record, RunMetrics):
    """The measurements of a training. Each run that evaluates it repeats these fields."""

    plugin: str  # the entry point's name, or the file path as given
    engine: str | None  # `engine` and `precision` are those actually used
    precision: str = "float32"
    notes: list[str]
    flops_per_token: float | None  # of training
    flops_definition: int = 1
    speed: Speed
    clocks: dict[str, float]  # seconds by phase; they sum to the run's wall time
    curve: Curve | None
    tensors: str  # the digest of its safetensors file


@dataclass(frozen=True, kw_only=True)
class TrainingRecord(TrainingResult):
    weights: str  # the digest of that file as training wrote it; a run's file may have replaced it since
    loss_samples: list[TokenLossSample]  # from the trained module; the stored weights must reproduce them


@dataclass(frozen=True, kw_only=True)
class RunRecord(TrainingResult):
    spec: RunSpec
    loss_by_position: list[float]  # on val, for a list
    loss_by_context: list[tuple[float, float]] = field(default_factory=list)  # for text: (characters, loss)
    next_character: NextCharacterTable | None
    samples: list[str]
    sample_losses: list[float]  # nats per character
    origin: str | None = None  # for `bench eval`: the run whose weights it scores. Its own file has none
