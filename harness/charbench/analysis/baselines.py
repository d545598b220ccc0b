"""Ablation tables: the baseline that each row is compared with, and what the row changes in it."""

from collections.abc import Sequence
from dataclasses import replace

from charbench.analysis.row_settings import get_row_settings
from charbench.contract import Value
from charbench.errors import InputError
from charbench.schema.table import Row, Table
from charbench.schema.variant import format_value, parse_variant

_OMITTED_COLUMNS = (  # by default, to make room for the differences
    "train_tokens_per_s",
    "sample_tokens_per_s",
    "bits_per_char",
    "overlap",
    "overlap_exact",
    "longest_copy",
)


def mark_baseline(table: Table, baseline_rows: Sequence[Row]) -> Table:
    """Return `table` with `baseline_rows`, which are all of one variant, as its baseline.

    If the table has no other variant, its rows differ in size, budget or device, and the first is used.
    """
    if len(table.rows) < 2:
        raise InputError(f"--baseline needs another row to compare with {table.rows[0].label}")
    if len(baseline_rows) == len(table.rows):
        baseline_rows = [min(baseline_rows, key=table.get_grid_position)]
    marked_ids = set(map(id, baseline_rows))
    rows = [replace(row, is_baseline=id(row) in marked_ids) for row in table.rows]
    engines_differ = len({row.engine for row in rows if row.engine}) > 1
    omitted = _OMITTED_COLUMNS if engines_differ else (*_OMITTED_COLUMNS, "engine")
    columns = [name for name in table.columns if table.columns_chosen or name not in omitted]
    return replace(table, rows=rows, columns=columns)


def find_contrasts(rows: Sequence[Row]) -> dict[int, int]:
    """Map the index of each row to that of its baseline, if `rows` has one for it.

    That is the last one with the row's size, budget, device and fraction of train. A model
    without a width has any size, and a count model has any budget.
    """
    baselines = [index for index, row in enumerate(rows) if row.is_baseline]
    contrasts = {}
    for index, row in enumerate(rows):
        matching = [other for other in baselines if _has_same_conditions(row, rows[other])]
        if not row.is_baseline and matching:
            contrasts[index] = matching[-1]
    return contrasts


def _has_same_conditions(row: Row, baseline: Row) -> bool:
    if row.name == baseline.name:  # only one row of this variant is the baseline
        return True
    return (row.device, row.train_fraction) == (baseline.device, baseline.train_fraction) and all(
        value == other or None in (value, other)
        for value, other in ((row.size, baseline.size), (row.budget, baseline.budget))
    )


def format_change(row: Row, baseline: Row) -> str:
    """Return the options in which `row` differs from `baseline`, or "" if it is another model."""
    if row.model != baseline.model:
        return ""
    names = (assignment.name for side in (baseline, row) for assignment in parse_variant(side.variant)[1])
    return ":".join(
        f"{name}={format_value(_get_value(row, name))}"
        for name in dict.fromkeys(names)
        if _get_value(row, name) != _get_value(baseline, name)
    )


def _get_value(row: Row, name: str) -> Value:
    return (get_row_settings(row) | row.options).get(name, "default")
