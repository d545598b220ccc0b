"""Rendering of a suite in each of the five formats: a grid of rows by data sets, with the ranking."""

from collections.abc import Iterator
from dataclasses import fields

from charbench.analysis.verdict_text.tables import TIE_MARKERS
from charbench.contract import Value
from charbench.report.columns import get_columns
from charbench.report.grid import (
    Grid,
    escape_markdown,
    format_dict_csv,
    format_json,
    format_latex_comments,
    format_markdown_list,
)
from charbench.report.latex import render_latex_grid
from charbench.report.notes import format_budget_line, format_failure
from charbench.report.tables import flatten_rows
from charbench.report.terminal import fit_grid, wrap_lines
from charbench.schema.checksum import add_checksum
from charbench.schema.suite import Suite
from charbench.schema.table import LOSS_METRIC, Table, Verdict

_GRID_CAPTION = (
    "A cell is the held-out loss in nats a character, with its standard deviation over seeds. The mean rank "
    "orders the rows. The relative loss is the geometric mean of a row's loss over the lowest, and a win "
    "is a lowest loss."
)


def render_suite(suite: Suite, format: str) -> str:
    if format == "json":
        return add_checksum(format_json({field.name: getattr(suite, field.name) for field in fields(Suite)}))
    if format == "csv":
        return format_dict_csv(flatten_suite(suite))
    grid, findings, notes = build_suite_grid(suite), list_findings(suite), list(collect_suite_notes(suite))
    if format == "latex":
        caption = f"{_GRID_CAPTION} {_explain_markers(suite)}"
        return (
            f"{render_latex_grid(grid, caption)}\n{format_latex_comments([suite.verdict, *findings, *notes])}"
        )
    if format == "markdown":
        lists = map(format_markdown_list, (findings, notes))
        return "\n\n".join([grid.render(format), escape_markdown(suite.verdict), *lists])
    return "\n\n".join([fit_grid(grid), *map(wrap_lines, ([suite.verdict], findings, notes))])


def flatten_suite(suite: Suite) -> list[dict[str, Value]]:
    """Return a dict for each row of each table, with its data set and its standing."""
    flat_rows = []
    for index, (title, table) in enumerate(zip(suite.datasets, suite.tables, strict=True)):
        standings = {standing.rows[index]: standing for standing in suite.ranking}
        for row_index, values in enumerate(
            flatten_rows(table, table.columns if table.columns_chosen else None)
        ):
            overall = {
                name: getattr(standings[row_index], name)
                for name in ("mean_rank", "mean_relative_loss", "wins")
            }
            flat_rows.append({"dataset": title, **values, **overall})
    return flat_rows


def build_suite_grid(suite: Suite) -> Grid:
    cells_by_table = list(map(_format_cells, suite.tables))
    rows = [
        [
            standing.label,
            *(
                "-" if index is None else cells[index]
                for index, cells in zip(standing.rows, cells_by_table, strict=True)
            ),
            f"{standing.mean_rank:.2f}",
            "-" if standing.mean_relative_loss is None else f"{standing.mean_relative_loss:.3f}",
            str(standing.wins),
        ]
        for standing in suite.ranking
    ]
    headers = ["model", *suite.datasets, "mean\nrank", "relative\nloss", "wins"]
    return Grid(headers, rows, "l" * (1 + len(suite.datasets)) + "rrr")


def _format_cells(table: Table) -> list[str]:
    """Return each row's loss, and its verdict against the table's best row or its baseline."""
    finished = range(len(table.finished_rows))
    best = min(finished, key=lambda index: table.judged_loss(table.rows[index]), default=None)
    remarks = {best: "best"}
    if table.has_baseline:
        remarks = {index: "baseline" for index in finished if table.rows[index].is_baseline}
    for pair in table.comparisons:
        if pair.figure == LOSS_METRIC and (table.has_baseline or best in (pair.a, pair.b)):
            index = pair.a if table.has_baseline or pair.b == best else pair.b
            is_better = table.has_baseline and pair.verdict is Verdict.BETTER
            remarks[index] = TIE_MARKERS[pair.reason] if pair.reason else "better" if is_better else "worse"
    column = get_columns([f"{table.judged_on}_loss"], table)[-1]
    return [
        row.status.label if row.error else f"{column.format_cell(row)} {remarks.get(index, '')}".strip()
        for index, row in enumerate(table.rows)
    ]


def list_findings(suite: Suite) -> list[str]:
    verdicts = (
        f"{title}: {table.verdict}" for title, table in zip(suite.datasets, suite.tables, strict=True)
    )
    return [*suite.findings, *verdicts]


def _explain_markers(suite: Suite) -> str:
    reference = "the baseline" if suite.tables[0].has_baseline else "the best row"
    return f"Against {reference}, ~ is too close to call, ? too noisy, and ! timed on another engine."


def collect_suite_notes(suite: Suite) -> Iterator[str]:
    yield _GRID_CAPTION
    yield _explain_markers(suite)
    for title, table, directory in zip(suite.datasets, suite.tables, suite.table_directories, strict=True):
        yield from (f"{title}: {format_failure(row)}" for row in table.rows if row.error)
        yield from (f"{title}: {problem}" for problem in table.problems)
        yield (
            f"{title}: {table.judged_on} loss. {format_budget_line(table)}. Its own table, with "
            f"its notes, is {table.name or directory}."
        )
