"""The tables of the cost that each architecture needs to match the best row."""

from collections.abc import Iterator

from charbench.report.grid import Grid
from charbench.schema.spec import Status
from charbench.schema.table import CostMultiple, Row, Table, UnknownMultiple
from charbench.text import format_compact, format_list, format_percent

_COST_LABELS = {"params": "parameters", "flops": "training FLOPs"}
_REASONS = {UnknownMultiple.ENGINE: "engines differ", UnknownMultiple.UNCOUNTED: "not counted"}


def build_multiple_grids(table: Table) -> Iterator[tuple[str, Grid]]:
    """Yield a title and a grid for each cost, with a row per architecture and a column per best row."""
    architectures = dict.fromkeys(row.architecture for row in table.rows if row.status is Status.OK)
    for cost, cost_label in _COST_LABELS.items():
        if multiples := [multiple for multiple in table.multiples if multiple.cost == cost]:
            grid = _build_grid(table, multiples)
            title = (
                f"How many times the best model's {cost_label} each model needs to match its loss, with a "
                "95% interval. The signs < and > mean that the answer lies beyond what was trained."
            )
            if any(multiple.reason is UnknownMultiple.UNCOUNTED for multiple in multiples):
                title += f" A multiple needs the {cost_label} of both models, and not all could be counted."
            listed = {cells[0] for cells in grid.rows}
            if omitted := [name for name in architectures if name not in listed]:
                title += f" The best is among those listed, which leaves out {format_list(omitted)}."
            yield title, grid


def _build_grid(table: Table, multiples: list[CostMultiple]) -> Grid:
    best_rows = list(dict.fromkeys(multiple.best for multiple in multiples))
    conflicting = {multiple.best for multiple in multiples if multiple.reason is UnknownMultiple.ENGINE}
    cells = {
        (table.rows[best].architecture, best): "reference" if best in conflicting else "best"
        for best in best_rows
    }
    cells |= {(multiple.architecture, multiple.best): _format_cell(multiple) for multiple in multiples}
    rows = [
        [architecture, *(cells.get((architecture, best), "-") for best in best_rows)]
        for architecture in dict.fromkeys(architecture for architecture, _ in cells)
    ]
    headers = ["model", *(_format_group_header(table.rows[best], table) for best in best_rows)]
    return Grid(headers, rows, "l" + "r" * len(best_rows))


def _format_group_header(row: Row, table: Table) -> str:
    size = [format_compact(row.size)] if row.size and len(table.sizes) > 1 else []
    budget = [row.budget] if row.budget and len(table.budgets) > 1 else []
    fraction = [format_percent(row.train_fraction)] if len(table.train_fractions) > 1 else []
    return "at " + "/".join([*size, *budget, *fraction])


def _format_cell(multiple: CostMultiple) -> str:
    if multiple.measured is None:
        return _REASONS[multiple.reason or UnknownMultiple.UNCOUNTED]
    minimum, maximum = map(_format_ratio, multiple.measured)
    if multiple.times is not None:
        estimate = _format_ratio(multiple.times)
    else:
        estimate = f"<{minimum}" if multiple.reached else f">{maximum}"
    if multiple.low == multiple.measured[1] or multiple.high == multiple.measured[0]:
        return estimate  # the whole interval lies beyond what was trained
    low = f"<{minimum}" if multiple.low is None else _format_ratio(multiple.low)
    high = f">{maximum}" if multiple.high is None else _format_ratio(multiple.high)
    return f"{estimate} ({low} to {high})"


def _format_ratio(value: float) -> str:
    return f"{value:.2g}" if value < 0.995 else f"{value:.1f}" if value < 9.95 else f"{value:.0f}"
