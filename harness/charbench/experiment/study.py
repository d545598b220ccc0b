"""A finished experiment, from which its table is computed."""

import math
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from charbench.contract import Value
from charbench.data.arrays import Floats
from charbench.data.corpus import Corpus
from charbench.experiment.plan import PlannedRow
from charbench.experiment.settings.definitions import Experiment
from charbench.plugins.catalog import MetricEntry
from charbench.schema.data_summary import DataSummary
from charbench.schema.recipe import Recipe
from charbench.schema.record import RunRecord, TrialRecord
from charbench.schema.spec import Failure
from charbench.schema.table import RatesSource


@dataclass(frozen=True)
class FinishedRun:
    """One seed of a row. Either `record` or `failure` is set."""

    id: str
    seed: int
    record: RunRecord | None
    failure: Failure | None = None
    cached: bool = False
    log_path: str | None = None


@dataclass(frozen=True)
class FinishedTrial:
    """One trial of a search. Either `record` or `failure` is set; a diverged trial's record has no loss."""

    settings: dict[str, Value]  # the search's candidate, with the resulting weight decay and width
    record: TrialRecord | None
    failure: Failure | None = None
    cached: bool = False

    @property
    def loss(self) -> float:
        """The trial's loss, or infinity if it failed or diverged."""
        return self.record.loss if self.record and self.record.loss is not None else math.inf

    def get_rate(self, name: str) -> float:
        value = self.settings[name]
        assert isinstance(value, int | float)
        return value


@dataclass(frozen=True)
class FinishedRow:
    plan: PlannedRow
    recipe: Recipe | None
    rates_from: RatesSource | None
    trials: list[FinishedTrial]
    runs: list[FinishedRun]
    train_fraction: float = 1.0

    @property
    def records(self) -> list[RunRecord]:
        return collect_records(self.runs)


def collect_records(runs: list[FinishedRun]) -> list[RunRecord]:
    """Return the runs' records, or [] if any seed failed, as a mean over the others would be biased."""
    records = [run.record for run in runs if run.record]
    return records if len(records) == len(runs) else []


@dataclass(frozen=True)
class MetricValues:
    """The metrics that no record stores."""

    by_name: dict[str, dict[str, float | None]] = field(default_factory=dict)  # and then by run id
    longest_copies: dict[str, int] = field(default_factory=dict)  # for running text, by run id
    problems: list[str] = field(default_factory=list)  # one for each metric that failed

    @classmethod
    def merge(cls, parts: list[MetricValues]) -> MetricValues:
        """Return the values of all runs of `parts`, which have the same metrics."""
        return cls(
            {name: dict(ChainMap(*(part.by_name[name] for part in parts))) for name in parts[0].by_name},
            dict(ChainMap(*(part.longest_copies for part in parts))),
            list(dict.fromkeys(problem for part in parts for problem in part.problems)),
        )


@dataclass(frozen=True)
class Study:
    experiment: Experiment  # with explicit models, and with explicit budgets if all rows share them
    corpus: Corpus  # in characters
    data: DataSummary
    rows: list[FinishedRow]
    read_unit_losses: Callable[[str, str], Floats]  # takes a run's id and the name of a split
    metric_entries: list[MetricEntry]
    ambiguous_tokenizers: frozenset[str] = frozenset()
    display_names: dict[str, str] = field(default_factory=dict)  # by variant
    metrics: MetricValues = field(default_factory=MetricValues)
    budget_chosen: bool = False  # True if the user set --budget
    problems: list[str] = field(default_factory=list)  # faults outside any row, which fail the command

    @property
    def budgets(self) -> list[str]:
        row_budgets = (str(row.plan.budget) for row in self.rows if row.plan.budget)
        return list(self.experiment.budget or dict.fromkeys(row_budgets))


def merge_studies(studies: list[Study]) -> Study:
    """Return one study of `studies`, which differ only in their fraction of train."""
    first, metrics = studies[0], [study.metrics for study in studies]
    budgets = {study.experiment.budget for study in studies}
    return replace(
        first,
        # Each fraction has its own default budget.
        experiment=first.experiment if len(budgets) == 1 else replace(first.experiment, budget=()),
        rows=[row for study in studies for row in study.rows],
        ambiguous_tokenizers=frozenset().union(*(study.ambiguous_tokenizers for study in studies)),
        metrics=MetricValues.merge(metrics),
    )
