"""The labels and the order of a table's rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from charbench.analysis.baselines import format_change
from charbench.schema.table import Row, Table
from charbench.schema.variant import format_variant
from charbench.text import format_compact, format_percent


def assign_labels(rows: Sequence[Row], sizes: Sequence[int], budgets: Sequence[str]) -> list[Row]:
    """Return `rows` with labels that include fraction, size, budget and device where the rows differ.

    Another variant of a baseline's model is labelled by what it changes.
    """
    includes_device = any(row.device != "cpu" for row in rows)
    includes_fraction = any(row.train_fraction < 1 for row in rows)
    baseline = next((row for row in rows if row.is_baseline), None)

    def format_label(row: Row) -> str:
        change = baseline and format_change(row, baseline)
        parts = [row.display_name or change or format_variant(row.variant, row.matched)]
        if includes_fraction:
            parts.append(format_percent(row.train_fraction))
        if len(sizes) > 1 and row.size:
            parts.append(format_compact(row.size))
        if len(budgets) > 1 and row.budget:
            parts.append(row.budget)
        if includes_device:
            parts.append(f"on {row.device}")
        return " ".join(parts)

    return [replace(row, label=format_label(row)) for row in rows]


def rank_rows(table: Table) -> list[int]:
    """Return row indexes by val loss, failed rows last. A grouped table is ranked within each group.

    With a baseline, rows are in the user's order within each size, budget and device.
    """
    has_baseline, positions = table.has_baseline, {name: index for index, name in enumerate(table.variants)}

    # Default budgets differ only between fractions of train, and a count model is then ranked among the rest.
    is_grouped, group_fields = table.is_grouped, 3 if table.sizes or table.budget_chosen else 1

    def get_sort_key(index: int) -> tuple[object, ...]:
        row = table.rows[index]
        has_failed, grid_position = row.val_loss is None, table.get_grid_position(row)
        if has_baseline:
            return has_failed, grid_position, positions.get(row.variant, math.inf)
        return has_failed, grid_position[:group_fields] if is_grouped else (), row.val_loss or 0

    return sorted(range(len(table.rows)), key=get_sort_key)
