"""Rendering of a results table in each of the five formats, and as HTML for a notebook."""

import html
from dataclasses import fields
from itertools import chain

import msgspec
from tabulate import tabulate

from charbench.analysis.verdict_text.tables import describe_delta, describe_pair
from charbench.contract import Value
from charbench.report.columns import (
    SETTING_COLUMNS,
    TRAILING_COLUMNS,
    Column,
    get_columns,
    list_all_columns,
    list_shown_columns,
)
from charbench.report.cost_multiples import build_multiple_grids
from charbench.report.grid import (
    Grid,
    escape_markdown,
    format_dict_csv,
    format_json,
    format_latex_comments,
    format_markdown_list,
)
from charbench.report.latex import render_latex_table
from charbench.report.notes import collect_notes, find_tie_markers, format_samples, list_row_markers
from charbench.report.terminal import fit_grid, wrap_lines
from charbench.schema.checksum import add_checksum
from charbench.schema.spec import Status
from charbench.schema.table import LOSS_METRIC, Row, Table
from charbench.schema.variant import format_value

_DELTA_FIELDS = {"delta": "value", "delta_low": "low", "delta_high": "high"}  # by the name of a CSV column


def render_table(table: Table, format: str) -> str:
    if format == "json":
        return add_checksum(format_json({field.name: getattr(table, field.name) for field in fields(Table)}))
    if format == "csv":
        return format_dict_csv(flatten_rows(table, table.columns if table.columns_chosen else None))
    grid, notes = build_table_grid(table), collect_notes(table)
    if format == "latex":
        return "\n".join(
            [
                render_latex_table(table, build_table_grid(table, with_markers=False)),
                format_latex_comments([table.verdict, *table.findings, *notes]),
            ]
        )
    if format == "markdown":
        paragraphs = [
            grid.render(format),
            escape_markdown(table.verdict),
            format_markdown_list(table.findings),
        ]
        for title, multiples in build_multiple_grids(table):
            paragraphs += [escape_markdown(title), multiples.render(format)]
        samples = ("- " + "<br>".join(map(escape_markdown, lines)) for lines in format_samples(table))
        paragraphs.append("\n".join([format_markdown_list(notes), *samples]))
    else:
        paragraphs = [fit_grid(grid), wrap_lines([table.verdict]), wrap_lines(table.findings)]
        for title, multiples in build_multiple_grids(table):
            paragraphs += [wrap_lines([title], indent=0), fit_grid(multiples)]
        paragraphs += [wrap_lines(notes), wrap_lines(chain.from_iterable(format_samples(table)))]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def render_notebook_html(table: Table) -> str:
    def render_grid(grid: Grid) -> str:
        headers = [header.replace("\n", " ") for header in grid.headers]
        return tabulate(grid.rows, headers, "html", disable_numparse=True)

    def render_paragraph(lines: list[str]) -> str:
        return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""

    body = render_grid(build_table_grid(table))
    body += f"<p><b>{html.escape(table.verdict)}</b></p>{render_paragraph(table.findings)}"
    body += "".join(
        render_paragraph([title]) + render_grid(grid) for title, grid in build_multiple_grids(table)
    )
    body += render_paragraph(collect_notes(table))
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def build_table_grid(table: Table, with_markers: bool = True) -> Grid:
    columns, tie_markers = list_shown_columns(table), find_tie_markers(table) if with_markers else {}
    rows = [
        [_format_marked_label(row, tie_markers.get(index)), *_format_cells(row, columns[1:])]
        for index, row in enumerate(table.rows)
    ]
    return Grid([column.header for column in columns], rows, "".join(column.align for column in columns))


def _format_marked_label(row: Row, tie_marker: str | None) -> str:
    return " ".join([row.label, *list_row_markers(row, tie_marker)])


def _format_cells(row: Row, columns: list[Column]) -> list[str]:
    """Return the cells of `row`. A failed row shows its status instead of its val loss."""
    cells = [column.format_cell(row) for column in columns]
    if row.status is not Status.OK and cells:
        names = [column.name for column in columns]
        cells[names.index("val_loss") if "val_loss" in names else 0] = row.status.label
    return cells


def build_pairs_grid(table: Table) -> Grid:
    rows = []
    for pair in table.comparisons:
        metric, format_spec = (
            (f"{pair.split} loss", "+.4f") if pair.figure == LOSS_METRIC else (pair.figure, "+.4g")
        )
        interval = f"{pair.low:{format_spec}} to {pair.high:{format_spec}}"
        labels = table.rows[pair.a].label, table.rows[pair.b].label
        rows.append([*labels, metric, f"{pair.difference:{format_spec}}", interval, describe_pair(pair)])
    return Grid(["a", "b", "figure", "a - b", "95% interval", "a is"], rows, "lllrrl")


def build_trials_grid(table: Table) -> Grid:
    rows = []
    for row in table.rows:
        best = min((trial.loss for trial in row.trials if trial.loss is not None), default=None)
        for trial in row.trials:
            settings = ", ".join(f"{name}={format_value(value)}" for name, value in trial.settings.items())
            fraction = "-" if trial.share is None else f"{trial.share:.0%}"
            loss = str(trial.status) if trial.loss is None else f"{trial.loss:.4f}"
            remark = trial.error or ("best" if trial.loss is not None and trial.loss == best else "")
            rows.append([row.label, settings, fraction, trial.split, loss, remark])
    return Grid(["model", "settings", "of the budget", "scored on", "loss", ""], rows, "llrlrl")


def flatten_rows(table: Table, chosen_columns: list[str] | None = None) -> list[dict[str, Value]]:
    """Return a dict of unrounded values for each row, for CSV and DataFrames."""
    columns = get_columns(chosen_columns, table) if chosen_columns else list_all_columns(table)
    flat_rows = []
    for row in table.rows:
        values: dict[str, Value] = {"model": row.model, "label": row.label}
        values |= {column.name: msgspec.to_builtins(column.get_value(row)) for column in columns}
        if not chosen_columns:
            values |= {"val_loss_spread": row.spread.get("val_loss"), "error": row.error}
            values |= {
                f"{column.name}_spread": row.spread.get(column.name)
                for column in columns
                if column.has_spread
            }
            values |= {"size": row.size, "lr": row.recipe.lr if row.recipe else None}
            values |= {name: getattr(row, name) for name in TRAILING_COLUMNS}
            values |= {
                name: column.get_value(row) for name, column in SETTING_COLUMNS.items() if name not in values
            }
        if table.has_baseline:
            values |= {column: getattr(row.delta, name, None) for column, name in _DELTA_FIELDS.items()}
            values["delta_verdict"] = str(row.delta.verdict) if row.delta else describe_delta(row)
        flat_rows.append(values)
    return flat_rows
