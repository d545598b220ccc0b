"""Detection of row pairs that get no verdict because engine speed may determine their order."""

from collections.abc import Sequence
from itertools import combinations

from charbench.schema.budget import Budget, BudgetUnit
from charbench.schema.table import Row


def find_engine_conflicts(rows: Sequence[Row]) -> frozenset[tuple[int, int]]:
    """Return the index pairs (a < b) with time budgets and the same device, but different engines."""
    timed = [
        (index, row)
        for index, row in enumerate(rows)
        if row.budget and Budget.parse(row.budget).unit is BudgetUnit.SECONDS
    ]
    engines = {index: frozenset(run.engine for run in row.runs) for index, row in timed}
    return frozenset(
        (a, b)
        for (a, first), (b, second) in combinations(timed, 2)
        if first.device == second.device and len(engines[a] | engines[b]) > 1
    )
