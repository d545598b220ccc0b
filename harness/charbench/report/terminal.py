"""Fitting text and tables into a terminal of 100 columns."""

import re
import textwrap
from collections.abc import Iterable

from charbench.report.grid import Grid, measure_width
from charbench.text import escape_controls

TERMINAL_WIDTH = 100
_MIN_NAME_WIDTH, _MAX_NAME_WIDTH = 15, 44


def wrap_lines(lines: Iterable[str], indent: int = 2) -> str:
    return "\n".join(_wrap_line(escape_controls(line), indent) for line in lines)


def _wrap_line(line: str, indent: int) -> str:
    """Wrap `line`, reducing the width until it fits, as `textwrap` counts a wide character as one column."""
    width = TERMINAL_WIDTH
    while True:
        text = textwrap.fill(line, width, subsequent_indent=" " * indent, break_on_hyphens=False)
        if measure_width(text) <= TERMINAL_WIDTH:
            return text
        width -= 5


def fit_grid(grid: Grid) -> str:
    """Render `grid` within TERMINAL_WIDTH by narrowing gaps, wrapping names and splitting into blocks."""
    rows = [[escape_controls(cell) for cell in row] for row in grid.rows]
    widths = [max(map(measure_width, column)) for column in zip(grid.headers, *rows, strict=True)]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= TERMINAL_WIDTH else 1
    blocks = []
    for block in partition_columns(widths, gap, TERMINAL_WIDTH, _MIN_NAME_WIDTH):
        used_width = sum(widths[index] + gap for index in block)
        name_width = max(_MIN_NAME_WIDTH, min(_MAX_NAME_WIDTH, TERMINAL_WIDTH - used_width))
        columns = [0, *block]
        headers = [grid.headers[index] for index in columns]
        align = "".join(grid.align[index] for index in columns)
        cells = [[wrap_name(row[0], name_width), *(row[index] for index in block)] for row in rows]
        blocks.append(Grid(headers, [], align).render_terminal(cells, gap))
    return "\n\n".join(blocks)


def partition_columns(widths: list[int], gap: int, max_width: int, min_name_width: int) -> list[list[int]]:
    """Group the indexes of all columns but the first into blocks that fit beside the first column."""
    name_width = min(widths[0], min_name_width)
    blocks: list[list[int]] = [[]]
    for index in range(1, len(widths)):
        required_width = name_width + sum(widths[other] + gap for other in [*blocks[-1], index])
        if blocks[-1] and required_width > max_width:
            blocks.append([])
        blocks[-1].append(index)
    return blocks


def wrap_name(name: str, max_width: int) -> str:
    """Wrap `name` before an option or a word, but never before the markers *, ^, ~, ? and !."""
    lines = [""]
    for segment in re.split(r"(?=:| (?![*^~?!]))", name):
        if lines[-1] and measure_width(lines[-1] + segment) > max_width:
            lines.append(" " + segment[1:])
        else:
            lines[-1] += segment
    return "\n".join(part for line in lines for part in textwrap.wrap(line, max_width, subsequent_indent=" "))
