"""The specification of a run, its environment, its progress and its failure modes."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path

from charbench.contract import Kind, Value
from charbench.hashing import hash_value
from charbench.schema.budget import Budget, BudgetUnit
from charbench.schema.recipe import Recipe

DEFAULT_TOKENIZER = "chars"
DEFAULT_BLOCK = 256
DIAGNOSTICS = ("lr", "gradient_norm", "aux_loss")
"""The values of a training that its curves and its events have beside the losses."""


class DataForm(StrEnum):
    """The structure of a data set."""

    ITEMS = "items"  # a list, such as of names
    TEXT = "text"  # one running text


class TrialKind(StrEnum):
    """The kind of a trial, which is one run of a hyperparameter search and stores only one loss."""

    SHORT = "short"  # of `--tune auto`: a fraction of the budget, scored on a slice held out of train
    FULL = "full"  # of `--tune N`: the whole budget, scored on val


@dataclass(frozen=True, kw_only=True)
class TrainSpec:
    """The inputs that determine a model's trained weights, other than the environment."""

    model: str
    kind: Kind
    options: dict[str, Value]
    code: dict[str, str]  # the plugins' fingerprints, under "model", "optimizer" and "schedule"
    data: str  # the digest of the corpus, as its tokenizer encodes it
    recipe: Recipe | None  # `recipe` and `budget` are None for a count model
    budget: Budget | None
    seed: int
    device: str
    engine: str
    threads: int = 1
    trial: TrialKind | None = None
    tokenizer: str = DEFAULT_TOKENIZER
    precision: str = "float32"  # of training, if the device supports it
    max_length: int | None = None  # in tokens, for a factory that takes it; absent before release 0.3.0

    @property
    def train_spec(self) -> TrainSpec:
        """This spec without the fields that a `RunSpec` adds."""
        return TrainSpec(**{member.name: getattr(self, member.name) for member in fields(TrainSpec)})

    @property
    def counts_flops(self) -> bool:
        """True if the budget is in FLOPs."""
        return self.budget is not None and self.budget.unit is BudgetUnit.FLOPS

    @property
    def can_branch(self) -> bool:
        """True if a training with a larger budget can continue from this one's state before its cooldown."""
        return bool(self.recipe and self.recipe.shared_fraction) and not self.is_timed and not self.trial

    @property
    def is_timed(self) -> bool:
        """True if the budget is in seconds."""
        return self.budget is not None and self.budget.unit is BudgetUnit.SECONDS


@dataclass(frozen=True, kw_only=True)
class EvalSpec:
    """The settings for scoring and sampling from trained weights."""

    data: str  # the digest of the corpus that has the held-out splits
    samples: int = 0
    block: int | None = None  # `block` and `stride` are for running text, in characters
    stride: int | None = None


@dataclass(frozen=True, kw_only=True)
class RunSpec(EvalSpec, TrainSpec):
    """A run is one evaluation of one training."""


@dataclass(frozen=True)
class Environment:
    """The hardware and software versions that can affect a result."""

    harness: str  # a digest of the harness's code that can change a result
    python: str
    torch: str
    numpy: str
    system: str
    cpu: str
    instruction_sets: str  # a digest
    compiler: str | None
    accelerator: str | None
    bfloat16: bool = False  # the device has instructions for it

    @property
    def hardware(self) -> str:
        return f"{self.accelerator}, {self.cpu}" if self.accelerator else self.cpu


def compute_run_id(spec: TrainSpec, environment: Environment) -> str:
    """Return the id of the first run with this `spec` and `environment`. The store renames later ones."""
    return hash_value((spec, environment))[:16]


@dataclass(frozen=True)
class CheckpointOptions:
    path: Path  # on the machine that trains
    interval_seconds: float  # of training
    branch_path: Path | None = None  # the state before a cooldown, which is kept for larger budgets
    is_forced: bool = False  # under --force, only the checkpoint of another forced training is used

    @property
    def paths(self) -> list[Path]:
        return [self.path, *filter(None, [self.branch_path])]


@dataclass(frozen=True)
class Progress:
    """The training progress of a run or a trial."""

    fraction: float  # of its budget
    tokens: int
    seconds: float
    train_loss: float  # since the last report
    val_loss: float | None  # on a sample, if that has just been scored
    diagnostics: dict[str, float] = field(default_factory=dict)  # the `DIAGNOSTICS` that have a value


ProgressCallback = Callable[[Progress], None]


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    DIVERGED = "diverged"
    TOO_LONG = "too_long"  # for `bench eval`: the model cannot take the block

    @property
    def label(self) -> str:
        return "block too long" if self is Status.TOO_LONG else self.value


@dataclass(frozen=True)
class Failure:
    status: Status
    message: str
    is_input_error: bool = False  # the user's input was at fault, not a plugin
    log: str = ""  # what the process printed, with its traceback
