"""Splitting a text into lines, and reading a plain list."""

import re
from collections.abc import Iterator
from itertools import islice

from charbench import limits
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.tables import HEAD_ROWS, Cells, extract_column, find_named_header
from charbench.errors import InputError
from charbench.text import truncate_text

_MAX_TITLE_LINES, _MIN_BODY_LINES = 30, 20
_CHARACTER_CLASSES = [re.compile(kind) for kind in (r"\S[ \t]+\S", r"\d", "[A-Z]", r"[^\w\s]")]


def iter_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` with their line breaks, lazily."""
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def read_head_lines(text: str) -> list[str]:
    """Return the first `HEAD_ROWS` non-empty lines, stripped."""
    return list(islice(filter(None, map(str.strip, iter_lines(text[: limits.MAX_LINE_BYTES]))), HEAD_ROWS))


def check_line_limit(text: str) -> None:
    if text.count("\n") > limits.MAX_ITEMS:
        raise InputError(f"it has more than the limit of {limits.MAX_ITEMS:,} lines; use a sample of it")


def split_lines(text: str) -> list[str]:
    check_line_limit(text)
    return text.removesuffix("\n").split("\n")


def read_plain_cells(text: str, options: ReadOptions) -> Cells:
    """Return one cell per line. The first line is a header only if `--column` names it."""
    lines = split_lines(text)
    if options.column and find_named_header([[line] for line in lines[:HEAD_ROWS]], options.column) is None:
        raise InputError(
            f"it has no column {options.column!r}, as its lines have no columns in common; leave out --column"
        )
    options.allow_only("encoding", "skip_rows", "column", format_name="a plain list")
    if options.column:
        return extract_column(([line] for line in lines), options, strict_width=False)
    if count := _count_title_lines(lines):
        first = next(line.strip() for line in lines if line.strip())
        raise InputError(
            f"what it begins with, {truncate_text(first, 40)!r}, is unlike all below and may be a title; "
            f"pass --skip-rows {count + options.skip_rows} to leave that out, "
            "or --column 0 to take every line"
        )
    return Cells(lines)


def _count_title_lines(lines: list[str]) -> int:
    """Return the number of leading lines with character classes that occur in no later line.

    One class suffices if an empty line follows. Otherwise two are required, as the first item may be an
    outlier.
    """
    top = [line.strip() for line in lines[: min(_MAX_TITLE_LINES, len(lines) - _MIN_BODY_LINES)]]
    if len(lines) <= _MIN_BODY_LINES:
        return 0
    first = next(filter(None, top), "")
    patterns = [pattern for pattern in _CHARACTER_CLASSES if pattern.search(first)]
    below = "\n".join(lines[len(top) :]) if patterns else ""
    title_patterns = [pattern for pattern in patterns if not pattern.search(below)]
    if not title_patterns:
        return 0
    title_patterns = [
        pattern
        for pattern in _CHARACTER_CLASSES
        if any(map(pattern.search, top)) and not pattern.search(below)
    ]
    is_outlier = [any(pattern.search(line) for pattern in title_patterns) for line in top]
    count = next((index for index, line in enumerate(top) if line and not is_outlier[index]), len(top))
    is_separated = count > 0 and not top[count - 1] and "\n\n" not in below.strip()
    return count if not any(is_outlier[count:]) and (is_separated or len(title_patterns) > 1) else 0
