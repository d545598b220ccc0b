"""Rendering of cells in each output format, with escaping so that no cell is interpreted as markup."""

import csv
import html
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import msgspec
from tabulate import tabulate
from wcwidth import wcswidth

from charbench.contract import Value
from charbench.text import escape_controls, escape_multiline

_LATEX_ESCAPES = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: "{" + char + "}" for char in "[]*"},  # after \\ they would be read as its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "≤": r"$\leq$",
}


def escape_markdown(text: str) -> str:
    # An underscore between letters is no emphasis.
    escaped = re.sub(r"[\\`*\[\]|~$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", escape_controls(text))
    return html.escape(escaped, quote=False)


def escape_markdown_lines(text: str) -> str:
    """Return `escape_markdown(text)` with its line breaks kept, in a form that a table's cell may hold."""
    return "<br>".join(map(escape_markdown, text.split("\n")))


def format_markdown_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(line)}" for line in lines)


def format_latex_comments(lines: Iterable[str]) -> str:
    return "\n".join(f"% {escape_controls(line)}" for line in lines)


def format_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def escape_latex(text: str) -> str:
    return escape_controls(text).translate(str.maketrans(_LATEX_ESCAPES))


def measure_width(text: str) -> int:
    """Return the width of the longest line of `text`, in terminal columns."""
    return max(map(_measure_line_width, text.split("\n")))


def _measure_line_width(line: str) -> int:
    return len(line) if line.isascii() else wcswidth(line)


def format_csv(headers: Sequence[str], rows: Sequence[Sequence[Value]], is_multiline: bool = False) -> str:
    """Format CSV. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    escape = escape_multiline if is_multiline else escape_controls

    def escape_cell(value: Value) -> Value:
        if not isinstance(value, str):
            return value
        looks_like_formula = value.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + escape(value) if looks_like_formula else escape(value)

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(escape_cell, row) for row in [headers, *rows])
    return buffer.getvalue().removesuffix("\n")


def format_dict_csv(rows: Sequence[Mapping[str, Value]]) -> str:
    """Format CSV with a column for each key that any of `rows` has."""
    headers = list(dict.fromkeys(name for row in rows for name in row))
    return format_csv(headers, [list(map(row.get, headers)) for row in rows])


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]  # only the terminal format keeps their line breaks
    rows: Sequence[Sequence[str]]
    align: str  # one letter per column: l or r
    is_multiline: bool = False  # keep the cells' line breaks, except in LaTeX

    def render(self, format: str) -> str:
        if format == "table" and self.is_multiline:
            rows = [[escape_multiline(cell).expandtabs() for cell in row] for row in self.rows]
            gap = [""] * len(self.headers)
            return self.render_terminal([cells for row in rows for cells in (gap, row)][1:])
        if format == "table":
            return self.render_terminal([[escape_controls(cell) for cell in row] for row in self.rows])
        escape, style = (escape_latex, "latex_raw")
        if format == "markdown":
            escape, style = escape_markdown_lines if self.is_multiline else escape_markdown, "pipe"
        headers = [escape(" ".join(header.split())) for header in self.headers]
        rows = [[escape(cell) for cell in row] for row in self.rows]
        align = ["left" if letter == "l" else "right" for letter in self.align] if rows else None
        return tabulate(rows, headers, style, disable_numparse=True, colalign=align, preserve_whitespace=True)

    def render_terminal(self, rows: Sequence[Sequence[str]], gap: int = 2) -> str:
        """Render `rows`, in which all control characters except line breaks are already escaped."""
        # tabulate is not used: it pads each header by two columns, and takes a minute for a million rows.
        header_lines = self._split_header_lines()
        body: list[Sequence[str]] = []
        for row in rows:
            if any("\n" in cell for cell in row):
                body += zip_longest(*(cell.split("\n") for cell in row), fillvalue="")
            else:
                body.append(row)
        columns = [
            _pad_column(cells, letter, len(header_lines))
            for cells, letter in zip(zip(*header_lines, *body, strict=True), self.align, strict=True)
        ]
        return "\n".join((" " * gap).join(line).rstrip() for line in zip(*columns, strict=True))

    def _split_header_lines(self) -> list[tuple[str, ...]]:
        """Return the header's lines, with each column's header aligned to the bottom."""
        headers = [[escape_controls(line) for line in header.split("\n")] for header in self.headers]
        height = max(map(len, headers))
        return list(zip(*([""] * (height - len(lines)) + lines for lines in headers), strict=True))


def _pad_column(cells: Sequence[str], align: str, header_height: int) -> list[str]:
    """Pad single-line `cells` to the same width, and insert a rule under the header."""
    widths = list(map(_measure_line_width, cells))
    max_width, pad = max(widths), str.ljust if align == "l" else str.rjust
    lines = [pad(cell, max_width + len(cell) - width) for cell, width in zip(cells, widths, strict=True)]
    lines.insert(header_height, "-" * max_width)
    return lines
