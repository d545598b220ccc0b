"""Rankings across sizes and budgets, and the cost at which an architecture matches the best row."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from charbench.analysis.verdicts import ComparisonIndex, ComparisonInput, LeaderComparison
from charbench.data.arrays import Floats
from charbench.schema.table import CostMultiple, Reversal, Row, UnknownMultiple
from charbench.text import format_compact, format_percent


@dataclass(frozen=True)
class RowGroup:
    """The rows of one fraction of train, size and budget. One with no size or budget is in all groups."""

    rows: list[int]  # indexes, the lowest loss first
    size: str | None = None  # `size` and `budget` are set only if they differ between groups
    budget: str | None = None
    train_fraction: str | None = None  # likewise

    @property
    def is_named(self) -> bool:
        return bool(self.size or self.budget or self.train_fraction)


GroupLeaders = list[tuple[RowGroup, LeaderComparison]]


@dataclass(frozen=True)
class OrderChange:
    """A reversal, with all the groups in which each of its two architectures wins."""

    reversal: Reversal
    first_groups: list[RowGroup]
    second_groups: list[RowGroup]


def group_rows(
    rows: Sequence[Row], losses: Sequence[float], sizes: list[int], budgets: list[str]
) -> list[RowGroup]:
    ranked, fractions = (
        sorted(range(len(rows)), key=losses.__getitem__),
        sorted({row.train_fraction for row in rows}),
    )
    if len(fractions) == 1:
        return _group_by_size_and_budget(rows, ranked, sizes, budgets)
    groups: list[RowGroup] = []
    for fraction in fractions:
        members = [index for index in ranked if rows[index].train_fraction == fraction]
        own_budgets = [budget for budget in budgets if any(rows[index].budget == budget for index in members)]
        groups += (
            replace(group, train_fraction=format_percent(fraction))
            for group in _group_by_size_and_budget(rows, members, sizes, own_budgets)
        )
    return groups


def _group_by_size_and_budget(
    rows: Sequence[Row], ranked: list[int], sizes: list[int], budgets: list[str]
) -> list[RowGroup]:
    groups, members = [], [rows[index] for index in ranked]
    used_sizes: list[int | None] = [size for size in sizes if any(row.size == size for row in members)]
    used_budgets: list[str | None] = [
        budget for budget in budgets if any(row.budget == budget for row in members)
    ]
    for size, budget in product(used_sizes or [None], used_budgets or [None]):
        indexes = [
            index
            for index in ranked
            if rows[index].size in (size, None) and rows[index].budget in (budget, None)
        ]
        size_name = format_compact(size) if size and len(sizes) > 1 else None
        if indexes:
            groups.append(RowGroup(indexes, size_name, budget if len(budgets) > 1 else None))
    return groups


def find_group_leaders(rows: Sequence[Row], groups: list[RowGroup], pairs: ComparisonIndex) -> GroupLeaders:
    """Return each group that has at least two rows, with the comparisons of its leader."""
    leaders = []
    for group in groups:
        # A model that was not resized cannot be "best at 8K", unless fewer than two were resized.
        resized = [index for index in group.rows if rows[index].size]
        ranked = resized if group.size and len(resized) > 1 else group.rows
        if len(ranked) > 1:
            leaders.append((group, LeaderComparison.from_ranking(ranked, pairs)))
    return leaders


def _select_comparable_rows(rows: Sequence[Row]) -> set[int]:
    """Return the indexes of the resized rows, or of all rows if none was resized."""
    return {index for index, row in enumerate(rows) if row.size} or set(range(len(rows)))


def find_order_changes(
    rows: Sequence[Row], groups: list[RowGroup], pairs: ComparisonIndex
) -> list[OrderChange]:
    """Return each pair of architectures in which each significantly beats the other in some group."""
    wins: dict[tuple[str, str], list[tuple[RowGroup, tuple[int, int]]]] = defaultdict(list)
    comparable = _select_comparable_rows(rows)
    for group in groups:
        for winner, loser in combinations([index for index in group.rows if index in comparable], 2):
            if pairs.is_significant(winner, loser):
                wins[rows[winner].architecture, rows[loser].architecture].append((group, (winner, loser)))
    changes, seen = [], set()
    for (first, second), first_wins in wins.items():
        seen.add((first, second))
        if (second, first) in wins and (second, first) not in seen:
            second_wins = wins[second, first]
            first_groups, second_groups = ([group for group, _ in side] for side in (first_wins, second_wins))
            reversal = Reversal(first_wins[0][1], second_wins[0][1])
            changes.append(OrderChange(reversal, first_groups, second_groups))
    return changes


def compute_cost_multiples(
    rows: Sequence[Row], groups: list[RowGroup], comparison_input: ComparisonInput
) -> list[CostMultiple]:
    """Return the parameters and FLOPs that other architectures need to match each group's best row."""
    return [_estimate_multiple(rows, comparison_input, *series) for series in _iter_cost_series(rows, groups)]


def _estimate_multiple(
    rows: Sequence[Row], comparison_input: ComparisonInput, cost: str, best: int, series: list[int]
) -> CostMultiple:
    architecture, best_cost = rows[series[0]].architecture, getattr(rows[best], cost)
    if any(comparison_input.has_engine_conflict(index, best) for index in series):
        return CostMultiple(architecture, best, cost, reason=UnknownMultiple.ENGINE)
    counted = [index for index in series if getattr(rows[index], cost)]
    if not counted or not best_cost:
        return CostMultiple(architecture, best, cost, reason=UnknownMultiple.UNCOUNTED)
    counted.sort(key=lambda index: getattr(rows[index], cost))
    costs = np.array([getattr(rows[index], cost) / best_cost for index in counted])
    differences = comparison_input.estimator.estimate_differences(
        np.array(counted), np.full(len(counted), best)
    )
    low, high = _compute_crossing_interval(
        costs, differences.value - differences.margin, differences.value + differences.margin
    )
    if comparison_input.single_seed_rows.intersection([best, *counted]):
        low = high = None
    return CostMultiple(
        architecture=architecture,
        best=best,
        cost=cost,
        measured=(float(costs[0]), float(costs[-1])),
        reached=bool((differences.value <= 0).any()),
        times=find_first_crossing(costs, differences.value),
        low=low,
        high=high,
    )


def _iter_cost_series(rows: Sequence[Row], groups: list[RowGroup]) -> Iterator[tuple[str, int, list[int]]]:
    """Yield (cost name, best row of a group, another architecture's rows that differ only in that cost).

    A row is included even if its cost is unknown or it has a single size or budget, as it may be the best.
    """
    comparable = _select_comparable_rows(rows)
    for cost, varied, fixed in (("params", "size", "budget"), ("flops", "budget", "size")):
        series_by_key: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            if index in comparable and getattr(row, varied):
                series_by_key[row.architecture, getattr(row, fixed), row.train_fraction].append(index)
        series_by_row = {index: series for series in series_by_key.values() for index in series}
        for group in groups:
            members = [index for index in group.rows if index in series_by_row]
            if any(len(series_by_row[index]) > 1 for index in members):
                for index in members[1:]:
                    yield cost, members[0], series_by_row[index]


def find_first_crossing(costs: Floats, gaps: Floats) -> float | None:
    """Return the cost at which `gaps` first reaches 0, or None if that lies outside `costs`.

    The gaps are interpolated linearly in log cost.
    """
    non_positive = np.flatnonzero(gaps <= 0)
    if not len(non_positive) or non_positive[0] == 0:
        return None
    before, after = non_positive[0] - 1, non_positive[0]
    fraction = gaps[before] / (gaps[before] - gaps[after])
    return math.exp((1 - fraction) * math.log(costs[before]) + fraction * math.log(costs[after]))


def _compute_crossing_interval(
    costs: Floats, min_gaps: Floats, max_gaps: Floats
) -> tuple[float | None, float | None]:
    """Return the costs at which `min_gaps` and `max_gaps` first reach 0.

    If the whole interval lies outside `costs`, the nearer end of `costs` is its bound.
    """
    low = float(costs[-1]) if (min_gaps > 0).all() else find_first_crossing(costs, min_gaps)
    high = float(costs[0]) if max_gaps[0] <= 0 else find_first_crossing(costs, max_gaps)
    return low, high
