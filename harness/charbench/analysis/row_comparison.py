"""The comparison of a table's rows: verdicts on the loss and on metrics, reversals and cost multiples."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise

import numpy as np

from charbench.analysis import scaling, statistics
from charbench.analysis.baselines import find_contrasts
from charbench.analysis.engine_conflicts import find_engine_conflicts
from charbench.analysis.forms import get_presenter
from charbench.analysis.scaling import RowGroup
from charbench.analysis.verdict_text.contrasts import NO_CONTRAST_VERDICT, describe_contrasts
from charbench.analysis.verdict_text.groups import (
    NO_ORDER_CHANGE,
    describe_group,
    describe_groups,
    describe_order_change,
    describe_overtaking,
)
from charbench.analysis.verdict_text.tables import (
    SINGLE_SEED_VERDICT,
    describe_overfitting,
    describe_pruned_pairs,
    describe_too_few_rows,
    describe_too_few_units,
)
from charbench.analysis.verdicts import (
    ComparisonIndex,
    ComparisonInput,
    LeaderComparison,
    compare_pairs,
    select_rows_needing_seeds,
)
from charbench.data.arrays import Floats
from charbench.data.corpus import ScoringUnits
from charbench.schema.spec import DataForm
from charbench.schema.table import LOSS_METRIC, Comparison, CostMultiple, Reversal, Row, Run, TieReason

_MAX_ROWS_FOR_ALL_PAIRS = 100
_MAX_METRIC_VALUE = 1e100  # the variance of much larger values would overflow


@dataclass(frozen=True)
class ComparisonResult:
    verdict: str
    findings: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    reversals: list[Reversal] = field(default_factory=list)
    multiples: list[CostMultiple] = field(default_factory=list)


@dataclass(frozen=True)
class ComparisonSettings:
    """The data on which rows are compared, and the sizes and budgets that group them."""

    split: str
    units: ScoringUnits  # of that split
    form: DataForm
    sizes: list[int]
    budgets: list[str]
    seed_counts: Sequence[int]
    metrics: Mapping[str, bool]  # for each, whether higher is better
    has_baseline: bool = False  # compare each row only with its baseline


class RowComparator:
    def __init__(
        self, rows: list[Row], settings: ComparisonSettings, unit_losses: Callable[[Run], Floats]
    ) -> None:
        """Take the finished `rows` in the table's order. `unit_losses` gives a run's loss per unit."""
        self._rows, self._settings, self._unit_losses = rows, settings, unit_losses
        self._units, self._engine_conflicts = settings.units, find_engine_conflicts(rows)
        self._presenter = get_presenter(settings.form)
        self._contrasts = find_contrasts(rows) if settings.has_baseline else {}

    def compare_rows(self) -> ComparisonResult:
        if reason := self._get_unsupported_reason():
            return ComparisonResult(reason)
        comparison_input, rankings = self._collect_loss_samples(), self._build_rankings()
        comparisons = self._compare_pairs(comparison_input, rankings)
        pairs = ComparisonIndex(comparisons)
        verdict, findings = SINGLE_SEED_VERDICT, list[str]()
        if not comparison_input.single_seed_rows:
            verdict, findings = self._describe_loss(comparisons, rankings, pairs)
            scope = self._presenter.verdict_scope
            if scope and any(pair.reason is not TieReason.ENGINE for pair in comparisons):
                verdict += f" {scope}"
        if overfitted := [row.label for row in self._rows if row.overfitted]:
            verdict += f" {describe_overfitting(overfitted)}"

        if _has_too_many_rows(rankings):
            comparisons = _prune_comparisons(comparisons, rankings)
            findings.append(describe_pruned_pairs(_MAX_ROWS_FOR_ALL_PAIRS))

        reversals, multiples = [], []
        if rankings and self._has_multiple_architectures() and len(groups := self._build_groups()) > 1:
            order_changes = scaling.find_order_changes(self._rows, groups, pairs)
            reversals = [change.reversal for change in order_changes]
            multiples = scaling.compute_cost_multiples(self._rows, groups, comparison_input)
            findings += [describe_order_change(self._rows, change) for change in order_changes]
            if not reversals and not comparison_input.single_seed_rows and not self._engine_conflicts:
                findings.append(NO_ORDER_CHANGE)

        for name in self._settings.metrics:
            metric_comparisons, metric_findings = self._compare_metric(name, rankings)
            comparisons += metric_comparisons
            findings += metric_findings
        return ComparisonResult(verdict, findings, comparisons, reversals, multiples)

    def find_rows_needing_seeds(self) -> set[int]:
        if self._get_unsupported_reason():
            return set()
        comparison_input = self._collect_loss_samples()
        comparisons = self._compare_pairs(comparison_input, self._build_rankings())
        return select_rows_needing_seeds(comparison_input, comparisons)

    def _get_unsupported_reason(self) -> str | None:
        if self._rows and self._settings.has_baseline and not self._contrasts:
            return NO_CONTRAST_VERDICT
        if len(self._rows) < 2:
            return describe_too_few_rows(self._rows)
        if len(self._units.counts) < 2:
            return describe_too_few_units(self._settings.form, self._settings.split)
        return None

    def _describe_loss(
        self, comparisons: list[Comparison], rankings: list[RowGroup], pairs: ComparisonIndex
    ) -> tuple[str, list[str]]:
        """Return the verdict on the loss, and the findings for each ranking if there are several."""
        if self._contrasts:
            return describe_contrasts(self._rows, comparisons), []
        if len(rankings) == 1:
            (group,) = rankings
            return describe_group(self._rows, group, LeaderComparison.from_ranking(group.rows, pairs)), []
        leaders = scaling.find_group_leaders(self._rows, rankings, pairs)
        verdict, findings = describe_groups(self._rows, leaders, pairs, self._settings.split)
        return " ".join([verdict, *describe_overtaking(self._rows, self._get_losses(), pairs)]), findings

    def _get_losses(self) -> list[float]:
        return [getattr(row, f"{self._settings.split}_loss") for row in self._rows]

    def _build_groups(self) -> list[RowGroup]:
        return scaling.group_rows(
            self._rows, self._get_losses(), self._settings.sizes, self._settings.budgets
        )

    def _has_multiple_architectures(self) -> bool:
        return len({row.architecture for row in self._rows}) > 1

    def _build_rankings(self) -> list[RowGroup]:
        """Return the groups whose rows are all compared: by default one, and none with a baseline."""
        if self._contrasts:
            return []
        has_fractions = len({row.train_fraction for row in self._rows}) > 1
        if (self._settings.sizes or has_fractions) and self._has_multiple_architectures():
            return self._build_groups()
        ranked = sorted(range(len(self._rows)), key=self._get_losses().__getitem__)
        return [RowGroup(ranked)]

    def _collect_loss_samples(self) -> ComparisonInput:
        settings = self._settings
        losses = (np.stack([self._unit_losses(run) for run in row.runs]) for row in self._rows)
        comparison_input = _build_loss_input(self._rows, losses, settings.units, settings.form)
        return replace(comparison_input, split=settings.split, seed_counts=settings.seed_counts)

    def _compare_pairs(
        self,
        comparison_input: ComparisonInput,
        rankings: list[RowGroup],
        excluded_rows: Set[int] = frozenset(),
    ) -> list[Comparison]:
        """Compare the pairs within each of `rankings`, and the contrasts that avoid `excluded_rows`."""
        pairs = sorted({pair for group in rankings for pair in combinations(sorted(group.rows), 2)})
        pairs += (pair for pair in self._contrasts.items() if excluded_rows.isdisjoint(pair))
        a, b = np.array(pairs, np.int64).reshape(-1, 2).T
        return compare_pairs(
            replace(comparison_input, baseline_rows=frozenset(self._contrasts.values())), a, b
        )

    def _compare_metric(self, name: str, rankings: list[RowGroup]) -> tuple[list[Comparison], list[str]]:
        """Return the comparisons and findings for metric `name`, among the rows that have a value."""
        higher_is_better, samples = self._settings.metrics[name], {}
        for index, row in enumerate(self._rows):
            by_seed = [run.overlap if name == "overlap" else run.metrics.get(name) for run in row.runs]
            values = [value for value in by_seed if value is not None]
            if values and max(map(abs, values)) < _MAX_METRIC_VALUE:
                samples[index] = statistics.build_metric_sample(np.array(values))
        if len(samples) < 2:
            return [], []
        placeholder = statistics.build_metric_sample(np.zeros(1))
        single_seed_rows = frozenset(index for index, sample in samples.items() if sample.seed_count == 1)
        all_samples = [samples.get(index, placeholder) for index in range(len(self._rows))]
        comparison_input = ComparisonInput(
            name,
            "val",
            all_samples,
            single_seed_rows,
            self._settings.seed_counts,
            higher_is_better,
            self._engine_conflicts,
        )

        sign, groups = -1 if higher_is_better else 1, []
        for group in rankings:
            ranked = sorted(
                samples.keys() & set(group.rows), key=lambda index: (sign * samples[index].mean, index)
            )
            groups.append(replace(group, rows=ranked))
        comparisons = self._compare_pairs(
            comparison_input, groups, set(range(len(self._rows))) - samples.keys()
        )
        if self._contrasts:
            has_verdicts = comparisons and not single_seed_rows
            return comparisons, [describe_contrasts(self._rows, comparisons)] if has_verdicts else []
        pairs = ComparisonIndex(comparisons)
        metric_findings = [
            describe_group(
                self._rows, group, LeaderComparison.from_ranking(group.rows, pairs), not higher_is_better
            )
            for group in groups
            if len(group.rows) > 1 and not single_seed_rows
        ]
        return _prune_comparisons(comparisons, groups), metric_findings


def compare_two_rows(
    rows: list[Row], losses: list[Floats], units: ScoringUnits, form: DataForm
) -> Comparison:
    """Return the comparison on val of two `rows` by themselves. `losses` have the shape (seeds, units)."""
    return compare_pairs(_build_loss_input(rows, losses, units, form), np.array([0]), np.array([1]))[0]


def _build_loss_input(
    rows: list[Row], losses: Iterable[Floats], units: ScoringUnits, form: DataForm
) -> ComparisonInput:
    is_serial = get_presenter(form).has_serial_units
    return ComparisonInput(
        LOSS_METRIC,
        "val",
        [statistics.build_loss_sample(by_seed, units.counts, units.lengths, is_serial) for by_seed in losses],
        frozenset(index for index, row in enumerate(rows) if row.seeds == 1 and not row.is_count_model),
        [max(row.seeds for row in rows)],
        engine_conflicts=find_engine_conflicts(rows),
    )


def _has_too_many_rows(groups: list[RowGroup]) -> bool:
    return any(len(group.rows) > _MAX_ROWS_FOR_ALL_PAIRS for group in groups)


def _prune_comparisons(comparisons: list[Comparison], groups: list[RowGroup]) -> list[Comparison]:
    """Keep only the comparisons with the best row and between neighbours, if a group is too large.

    A thousand rows have half a million pairs, which take 170 MB.
    """
    if not _has_too_many_rows(groups):
        return comparisons
    best = {row for group in groups for row in group.rows[:1]}
    # Neighbours in rank order, and in the table's order.
    orders = [order for group in groups for order in (group.rows, sorted(group.rows))]
    neighbours = {(min(pair), max(pair)) for order in orders for pair in pairwise(order)}
    return [
        pair for pair in comparisons if pair.a in best or pair.b in best or (pair.a, pair.b) in neighbours
    ]
