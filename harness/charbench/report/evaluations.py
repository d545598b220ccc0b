"""Rendering of the tables that one `bench eval` has made, with an overview of them all."""

from collections.abc import Sequence

from charbench.report.grid import Grid, escape_markdown, format_dict_csv, format_latex_comments
from charbench.report.notes import collect_notes
from charbench.report.tables import build_table_grid, flatten_rows, render_table
from charbench.report.terminal import fit_grid, wrap_lines
from charbench.schema.spec import Status
from charbench.schema.table import EvaluationCell, Table

OVERVIEW_TITLE = "The loss of each row in each of these tables"


def render_evaluations(tables: Sequence[Table], format: str) -> str:
    if format == "json":
        # Each table is the text of its own file, with its checksum.
        documents = ",\n".join(render_table(table, "json") for table in tables).replace("\n", "\n    ")
        return f'{{\n  "tables": [\n    {documents}\n  ]\n}}'
    if format == "csv":
        rows = [
            row | {"data": table.evaluation.target.data, "block": table.data.block}
            for table in tables
            if table.evaluation
            for row in flatten_rows(table, table.columns if table.columns_chosen else None)
        ]
        return format_dict_csv(rows)
    if not (overview := build_overview_grid(tables[0])):
        return render_table(tables[0], format)
    if format == "table":
        return _render_for_terminal(tables, overview)
    sections = [(_get_title(table), render_table(table, format)) for table in tables]
    if format == "latex":
        return "\n\n".join(f"{format_latex_comments([title])}\n{body}" for title, body in sections)
    sections.append((OVERVIEW_TITLE, overview.render(format)))
    return "\n\n".join(f"## {escape_markdown(title)}\n\n{body}" for title, body in sections)


def _render_for_terminal(tables: Sequence[Table], overview: Grid) -> str:
    """Print the notes that all tables share only once, and no samples."""
    notes = list(map(collect_notes, tables))
    shared_notes = [note for note in notes[0] if all(note in others for others in notes)]
    paragraphs = []
    for table, table_notes in zip(tables, notes, strict=True):
        paragraphs += [wrap_lines([f"On {_get_title(table)}:"]), fit_grid(build_table_grid(table))]
        paragraphs += [wrap_lines([table.verdict, *table.findings])]
        paragraphs += [wrap_lines(note for note in table_notes if note not in shared_notes)]
    paragraphs += [wrap_lines(shared_notes), f"{OVERVIEW_TITLE}:", fit_grid(overview)]
    return "\n\n".join(filter(None, paragraphs))


def _get_title(table: Table) -> str:
    assert table.evaluation
    return table.evaluation.target.title


def build_overview_grid(table: Table) -> Grid | None:
    """Return each row's val loss in all tables of the same `bench eval`, or None if it made only one."""
    targets = table.evaluation.all_targets if table.evaluation else []
    if len(targets) < 2:
        return None
    headers = [
        f"{target.data}\nblock {target.block:,}" if target.block else target.data for target in targets
    ]
    rows = [[row.label, *map(_format_cell, row.evaluations)] for row in table.rows]
    return Grid(["model", *headers], rows, "l" + "r" * len(targets))


def _format_cell(cell: EvaluationCell) -> str:
    if cell.status is not Status.OK:
        return cell.status.label
    return f"{cell.val_loss:.3f}" + ("" if cell.spread is None else f"±{cell.spread:.3f}")
