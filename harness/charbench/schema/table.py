"""A finished table as plain data. `--format json` prints it, and `table.json` holds it, with a checksum."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from charbench.contract import Kind, Value
from charbench.schema.data_summary import DataSummary
from charbench.schema.recipe import Recipe
from charbench.schema.record import FORMAT_VERSION
from charbench.schema.run_metrics import RunMetrics
from charbench.schema.spec import DEFAULT_TOKENIZER, Environment, Status


@dataclass(frozen=True, kw_only=True)
class Run(RunMetrics):
    """One seed of a row."""

    bits_per_char: float | None = None  # the val loss in bits
    metrics: dict[str, float | None] = field(default_factory=dict)
    id: str
    seed: int
    status: Status
    error: str | None
    log: str | None
    cached: bool
    engine: str | None = None
    precision: str | None = None  # as actually used
    hardware: str | None = None
    relative_speed_error: float | None = None  # as a fraction of `relative_speed`
    waiting: float | None = None  # the fraction of the training time spent waiting for a core
    clocks: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One trial of a row's hyperparameter search."""

    settings: dict[str, Value]  # the rates, and any searched options with their matched width
    loss: float | None  # None unless its status is ok
    split: str  # where the loss was measured: val, or "held-out train"
    share: float | None  # the fraction of the row's budget; None if the trial failed
    status: Status
    error: str | None
    cached: bool


class RatesSource(StrEnum):
    """The origin of a row's learning rate."""

    USER = "user"
    SEARCH = "search"
    RECIPE = "recipe"  # the lecture's recipe
    PLUGIN = "plugin"  # the model's own `rates`
    OPTIMIZER = "optimizer"  # the optimizer's default


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    TOO_CLOSE = "too_close"


class TieReason(StrEnum):
    """The reason why a pair of rows is too close to call."""

    SMALL = "small"  # the whole interval is near 0
    NOISY = "noisy"  # not significant, but the interval includes relevant differences
    ENGINE = "engine"  # the budget is in seconds and the engines differ, so speed may decide the loss


@dataclass(frozen=True)
class Delta:
    """A row's loss minus that of its baseline, on the split that the table is judged on."""

    value: float
    low: float  # its 95% interval
    high: float
    verdict: Verdict  # of the row
    reason: TieReason | None
    baseline: int  # an index into the table's rows


@dataclass(frozen=True)
class EvaluationCell:
    """A row's result in one of the tables that one `bench eval` has made."""

    status: Status
    val_loss: float | None
    spread: float | None


@dataclass(frozen=True)
class EvaluationTarget:
    data: str  # the name of what was scored
    block: int | None

    @property
    def title(self) -> str:
        return f"{self.data} in blocks of {self.block:,}" if self.block else self.data


@dataclass(frozen=True)
class Evaluation:
    """The origin of a table that `bench eval` has made."""

    source: str  # the name, or the directory's name, of the table whose models it scores
    target: EvaluationTarget
    all_targets: list[EvaluationTarget]  # those of the command's tables


@dataclass(frozen=True, kw_only=True)
class Row(RunMetrics):
    """One variant on one device, at one size and budget. Its metrics are means over its runs."""

    bits_per_char: float | None = None  # the val loss in bits
    upper_bound: bool = False  # the losses are upper bounds, as the tokenizer is ambiguous
    metrics: dict[str, float | None] = field(default_factory=dict)
    model: str
    variant: str  # as the user wrote it
    display_name: str | None = None  # from --label; it replaces `variant` in `label`
    label: str  # also with the matched width, and with size, budget and device where rows differ in them
    kind: Kind
    options: dict[str, Value]  # all of the model's, and the recipe settings given or tuned for this row
    matched: dict[str, Value]
    size: int | None = None  # the target of --match-params; None for a model without a width
    train_fraction: float = 1.0
    tuned: dict[str, Value]  # by --tune N
    trials: list[Trial] = field(default_factory=list)
    recipe: Recipe | None  # as actually used
    rates_from: RatesSource | None = None
    budget: str | None
    device: str
    tokenizer: str = DEFAULT_TOKENIZER
    threads: int = 1
    precision: str = "float32"  # as actually used
    engine: str | None
    status: Status
    error: str | None
    overfitted: bool = False  # its val loss rose clearly from its minimum
    is_baseline: bool = False  # by --baseline
    delta: Delta | None = None  # with --baseline, for each other row
    seeds: int
    cached: bool
    spread: dict[str, float]  # each metric's standard deviation over seeds
    samples: list[str]  # the first few of the first run
    runs: list[Run]
    evaluations: list[EvaluationCell] = field(default_factory=list)  # for each of `Evaluation.all_targets`

    @property
    def name(self) -> str:
        return self.display_name or self.variant

    @property
    def is_count_model(self) -> bool:
        """True if the model is fitted once, so it has no budget, loss curve or seed variance."""
        return not self.kind.is_trained

    @property
    def architecture(self) -> str:
        """The name shared by all rows that differ only in size, budget and fraction of train."""
        return self.name if self.device == "cpu" else f"{self.name} on {self.device}"


class LimitingFactor(StrEnum):
    """The resource that limits the precision of a noisy comparison."""

    SEEDS = "seeds"
    ITEMS = "items"  # held-out items; more seeds would hardly narrow its interval


LOSS_METRIC = "loss"
"""The value of `Comparison.figure` for a comparison of losses."""


@dataclass(frozen=True)
class Comparison:
    a: int  # indexes into the table's rows
    b: int
    split: str
    difference: float  # the value of row a minus that of row b
    low: float  # its 95% interval
    high: float
    verdict: Verdict  # of a. Lower is better, unless a metric is registered otherwise
    figure: str = LOSS_METRIC  # or a metric's name
    reason: TieReason | None = None
    needs_more: LimitingFactor | None = None


@dataclass(frozen=True)
class Reversal:
    """Two architectures that each beat the other at some size and budget. Values index `Table.rows`."""

    first: tuple[int, int]  # the winner and the loser at one size and budget
    second: tuple[int, int]  # the winner and the loser at another, where the order is reversed


class UnknownMultiple(StrEnum):
    """The reason why a `CostMultiple` has no estimate."""

    ENGINE = "engine"  # as for `TieReason.ENGINE`
    UNCOUNTED = "uncounted"  # the FLOPs of the architecture, or those of the best row, were not counted


@dataclass(frozen=True)
class CostMultiple:
    """The multiple of the best row's cost that an architecture needs to reach that row's loss.

    Nothing is extrapolated, so a value is None if it lies outside the measured range.
    """

    architecture: str
    best: int  # an index into the table's rows
    cost: str  # params, over the sizes at one budget; or flops, over the budgets at one size
    measured: tuple[float, float] | None = None  # the minimum and the maximum multiple that was trained
    reached: bool = False  # the loss was reached at some trained multiple
    times: float | None = None
    low: float | None = None  # its 95% interval
    high: float | None = None
    reason: UnknownMultiple | None = None  # if it is set, the five fields above have their defaults


@dataclass(frozen=True, kw_only=True)
class Table:
    format_version: int = FORMAT_VERSION
    name: str | None = None  # by --name
    data: DataSummary
    budgets: list[str]
    budget_chosen: bool | None = None  # by the user, not by default; None if joined or before release 0.3.0
    sizes: list[int] = field(default_factory=list)  # of --match-params
    variants: list[str] = field(default_factory=list)  # in the user's order; empty before release 0.3.0
    rows: list[Row]  # see `analysis/row_ordering.py`; failed ones are last
    comparisons: list[Comparison]  # those of the loss first; with `sizes`, within each size and budget
    reversals: list[Reversal] = field(default_factory=list)
    multiples: list[CostMultiple] = field(default_factory=list)
    verdict: str
    findings: list[str] = field(default_factory=list)  # further verdicts: by size and budget, and on metrics
    notes: list[str]
    problems: list[str]  # errors that belong to no row
    columns: list[str]
    columns_chosen: bool  # by the user; otherwise CSV has all columns
    command: str  # repeats the table: a Python call if any input came from Python, else a shell command
    from_python: list[str] = field(default_factory=list)  # the models that were defined in Python
    environments: list[Environment]
    flops_definition: int = 1
    seed_counts: list[int] = field(default_factory=list)  # that a row may have; several with --seeds auto
    judged_metrics: dict[str, bool] = field(default_factory=dict)  # for each, whether higher is better
    evaluation: Evaluation | None = None

    @property
    def finished_rows(self) -> list[Row]:
        return [row for row in self.rows if row.status is Status.OK]

    @property
    def has_baseline(self) -> bool:
        """True if rows are compared only with a baseline, which is row `b` of each comparison."""
        return any(row.is_baseline for row in self.rows)

    @property
    def train_fractions(self) -> list[float]:
        return sorted({row.train_fraction for row in self.rows})

    @property
    def is_grouped(self) -> bool:
        """True if rows are ranked within each fraction of train, size and budget, and there are several."""
        return len(self.train_fractions) > 1 or len(self.sizes) * len(self.budgets) > 1

    def get_grid_position(self, row: Row) -> tuple[float, float, int, bool, str]:
        """Return a key that orders rows by fraction, size, budget and device. One without a value is last."""
        # With one size, a model that has no width option is listed among the resized models.
        size = (row.size or math.inf) if len(self.sizes) > 1 else 0
        budget = [*self.budgets, None].index(row.budget) if len(self.budgets) > 1 else 0
        return row.train_fraction, size, budget, row.device != "cpu", row.device

    @property
    def judged_on(self) -> str:
        """The split whose loss the verdicts compare."""
        return self.comparisons[0].split if self.comparisons else "val"

    def judged_loss(self, row: Row) -> float:
        """Return the loss of the finished `row` on the split `judged_on`."""
        return getattr(row, f"{self.judged_on}_loss")

    @property
    def ok(self) -> bool:
        return not self.problems and all(row.status in (Status.OK, Status.TOO_LONG) for row in self.rows)
