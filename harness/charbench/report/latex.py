"""A LaTeX table for a paper. It needs only the booktabs package."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from charbench.report.columns import Column, list_shown_columns
from charbench.report.grid import Grid, escape_latex, measure_width
from charbench.report.notes import (
    explain_baseline,
    explain_markers,
    find_tie_markers,
    format_budget_line,
    list_row_markers,
)
from charbench.report.terminal import partition_columns, wrap_name
from charbench.schema.spec import Status
from charbench.schema.table import Row, Table

# In characters and lines at \footnotesize in LaTeX's article class, which has a narrow text area.
_PAGE_WIDTH, _COLUMN_GAP, _NAME_WIDTH, _PAGE_LINES = 74, 2, 33, 40
_HEADER_LINES = 4
_MINUS_PATTERN = re.compile(r"(?<!\S)-(?=[0-9])")

_HIGHER_IS_BETTER = {
    **dict.fromkeys(("val_loss", "test_loss", "bits_per_char"), False),
    **dict.fromkeys(("train_tokens_per_s", "sample_tokens_per_s"), True),
}
_MARKERS = {"~": r"$\sim$", "?": "?", "!": "!", "*": "$*$", "^": r"$\wedge$"}


def render_latex_table(table: Table, grid: Grid) -> str:
    """Render `grid` as floats. Excess columns go into a block below, and excess rows into more floats."""
    columns, tie_markers = list_shown_columns(table), find_tie_markers(table)
    names = [_format_name_lines(row, tie_markers.get(index)) for index, row in enumerate(table.rows)]
    widths = [max(map(measure_width, column)) for column in zip(grid.headers, *grid.rows, strict=True)]
    widths[0] += 2  # for a marker
    bold = {column_index: _find_best_rows(table, column) for column_index, column in enumerate(columns)}
    return _render_floats(
        grid, names, widths, bold, " ".join(_build_caption(table, has_bold=any(bold.values())))
    )


def _render_floats(
    grid: Grid, names: list[list[str]], widths: list[int], bold: dict[int, set[int]], caption: str
) -> str:
    """`names` has the lines of each row's first cell, and `bold` the bold rows of each column."""

    def format_line(index: int, block: list[int]) -> list[str]:
        cells = [_format_cell(grid.rows[index][column], index in bold.get(column, ())) for column in block]
        return [_stack_lines(names[index], "l", "t"), *cells]

    tabulars = []
    for block in partition_columns(widths, _COLUMN_GAP, _PAGE_WIDTH, _NAME_WIDTH):
        for indexes in _paginate(range(len(names)), lambda index: len(names[index])):
            lines = [format_line(index, block) for index in indexes]
            height = sum(len(names[index]) for index in indexes)
            tabulars.append((_render_tabular(grid, [0, *block], lines), height))
    pages = _paginate(tabulars, lambda tabular: tabular[1] + _HEADER_LINES)
    captions = chain([caption], repeat("Continued."))
    return "\n\n".join(_render_float([text for text, _ in page], next(captions)) for page in pages)


def render_latex_grid(grid: Grid, caption: str) -> str:
    """Render any `grid` as floats, within the page as `render_latex_table` does."""
    widths = [max(map(measure_width, column)) for column in zip(grid.headers, *grid.rows, strict=True)]
    names = [
        [escape_latex(line.strip()) for line in wrap_name(row[0], _NAME_WIDTH).split("\n")]
        for row in grid.rows
    ]
    return _render_floats(grid, names, widths, {}, escape_latex(caption))


def _paginate[Element](
    elements: Iterable[Element], get_height: Callable[[Element], int]
) -> list[list[Element]]:
    pages: list[list[Element]] = [[]]
    for element in elements:
        if pages[-1] and sum(map(get_height, [*pages[-1], element])) > _PAGE_LINES:
            pages.append([])
        pages[-1].append(element)
    return pages


def _render_float(tabulars: list[str], caption: str) -> str:
    start = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    start.append(r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}")
    return "\n".join([*start, "\n\\par\\medskip\n".join(tabulars), r"\end{table}"])


def _render_tabular(grid: Grid, column_indexes: list[int], lines: list[list[str]]) -> str:
    align = "".join(grid.align[column_index] for column_index in column_indexes)
    headers = [
        _stack_lines(
            list(map(escape_latex, grid.headers[column_index].split("\n"))), grid.align[column_index], "b"
        )
        for column_index in column_indexes
    ]
    header, *body = (" & ".join(cells) + r" \\" for cells in [headers, *lines])
    rules = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{align}}}", *rules, r"\end{tabular}"])


def _stack_lines(lines: Sequence[str], align: str, anchor: str) -> str:
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{align}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _format_name_lines(row: Row, tie_marker: str | None) -> list[str]:
    lines = [escape_latex(line.strip()) for line in wrap_name(row.label, _NAME_WIDTH).split("\n")]
    for symbol in list_row_markers(row, tie_marker):
        lines[-1] += f" {_MARKERS[symbol]}"
    return lines


def _format_cell(text: str, is_bold: bool) -> str:
    value, symbol, spread = text.partition("±")
    value = "--" if value == "-" else _MINUS_PATTERN.sub("$-$", escape_latex(value))
    return (rf"\textbf{{{value}}}" if is_bold else value) + escape_latex(symbol + spread)


def _find_best_rows(table: Table, column: Column) -> set[int]:
    """Return the indexes of the best rows in `column`, per size and budget if `table` has sizes.

    Rows whose formatted values are equal all count as best.
    """
    higher_is_better = (_HIGHER_IS_BETTER | table.judged_metrics).get(column.name)
    if higher_is_better is None:
        return set()
    values: dict[int, Any] = {
        index: value
        for index, row in enumerate(table.rows)
        if row.status is Status.OK and (value := column.get_value(row)) is not None
    }
    groups = [
        [index for index in values if table.rows[index].train_fraction == fraction]
        for fraction in table.train_fractions
    ]
    if table.sizes:
        groups = [
            [index for index in group if _is_in_group(table.rows[index], size, budget, len(table.sizes) > 1)]
            for group in groups
            for size in table.sizes
            for budget in table.budgets
            if any(table.rows[index].budget in (budget, None) for index in group)
        ]
    best = set()
    for group in (group for group in groups if len(group) > 1):
        best_text = column.format((max if higher_is_better else min)(values[index] for index in group))
        best |= {index for index in group if column.format(values[index]) == best_text}
    return best


def _is_in_group(row: Row, size: int, budget: str, has_several_sizes: bool) -> bool:
    has_size = row.size == size or not (row.size or has_several_sizes)
    return has_size and row.budget in (budget, None)


def _build_caption(table: Table, has_bold: bool) -> Iterator[str]:
    yield "Loss is in nats a character, and lower is better."
    if any(row.spread for row in table.rows):
        yield r"Values are means over seeds, and $\pm$ is the standard deviation."
    if has_bold:
        within = " at each size and budget" if table.is_grouped else ""
        yield f"Bold is the best value{within}, whether or not its lead is clear."
    yield from map(escape_latex, explain_baseline(table))
    for line in explain_markers(table):
        yield _MARKERS[line[0]] + escape_latex(line[1:])
    if any(row.upper_bound for row in table.rows):
        yield r"$\leq$ marks an upper bound."
    if {"overlap", "overlap_exact"}.intersection(table.columns):
        yield "Overlap is the fraction of what is sampled that copies the training data."
    yield escape_latex(format_budget_line(table)) + "."
