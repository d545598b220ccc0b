"""The changes between two sides, exactly as `bench compare` and `bench regress` print them as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from charbench.errors import InputError
from charbench.schema.record import FORMAT_VERSION

WORKING_TREE = "working tree"
"""The value that replaces a commit id for uncommitted code."""


@dataclass(frozen=True)
class Thresholds:
    """The limits above which a change is a regression.

    `loss` is in nats, and the others are fractions of the base value. With None, the change is listed but is
    never a regression.
    """

    slowdown: float = 0.05
    loss: float = 0.01
    params: float | None = None
    memory: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.slowdown < 1:
            raise InputError(f"max_slowdown must be in [0, 1), got {self.slowdown}; 0.05 means 5%")
        for name, value in (("loss", self.loss), ("params", self.params), ("memory", self.memory)):
            if value is not None and not value >= 0:  # this also rejects NaN
                raise InputError(f"max_{name}_increase must be at least 0, got {value}")


class Outcome(StrEnum):
    OK = "ok"
    UNCLEAR = "unclear"  # the measurements are inconclusive
    REGRESSION = "regression"


@dataclass(frozen=True)
class Change:
    model: str
    figure: str  # speed | val_loss | params | peak_memory | status
    base: float | str
    new: float | str
    change: float | None = None  # in nats for the loss, otherwise a fraction of `base`
    low: float | None = None  # the 95% interval of `change`
    high: float | None = None
    regression: bool = False  # derived from `status`
    status: Outcome = Outcome.OK

    def __post_init__(self) -> None:
        object.__setattr__(self, "regression", self.status is Outcome.REGRESSION)

    @property
    def subject(self) -> str:
        return f"{self.model} ({self.figure.replace('_', ' ')})"


def find_worst_outcome(changes: Iterable[Change]) -> Outcome:
    return max((change.status for change in changes), key=list(Outcome).index, default=Outcome.OK)


@dataclass(frozen=True)
class ChangeTable:
    changes: list[Change]
    verdict: str
    notes: list[str] = field(default_factory=list)
    status: Outcome = Outcome.OK  # the worst status in `changes`
    format_version: int = FORMAT_VERSION

    @property
    def ok(self) -> bool:
        return self.status is not Outcome.REGRESSION


@dataclass(frozen=True)
class CommitChanges:
    """The changes from the base to one commit."""

    commit: str
    date: str | None  # ISO 8601
    subject: str
    status: Outcome
    changes: list[Change]  # empty if the commit does not run at all
    error: str | None = None  # why the commit, or one of its models, does not run
    steps: list[Change] = field(default_factory=list)  # with --each: the changes since its parents
    parents: list[str] = field(default_factory=list)
    merge_base: str | None = None  # the base that was used, if the commit does not descend from `base`


@dataclass(frozen=True, kw_only=True)
class CommitTable(ChangeTable):
    """The result of `bench regress`. `changes` are those from `base` to `new`."""

    base: str  # a commit id, WORKING_TREE, or a Python interpreter
    new: str
    first_bad: str | None = None  # with --bisect
    commits: list[CommitChanges] = field(default_factory=list)  # measured commits, parents first
