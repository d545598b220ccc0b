"""Reading space-delimited tables, such as words with their counts."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import takewhile

from charbench.data.reading.headers import RawRow, is_number
from charbench.data.reading.lists import read_head_lines, split_lines
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.tables import Cells, extract_column, find_named_header
from charbench.errors import InputError

_MIN_ROW_FRACTION = 0.9
_MIN_ROWS = 5


def read_space_delimited_cells(text: str, options: ReadOptions) -> Cells | None:
    """Return the selected column, or None if `text` is not a space-delimited table.

    Without `--column`, only a text with a numeric column counts as a table.
    """
    head = read_head_lines(text)
    if not any(" " in line for line in head) or not (split := _choose_splitter(head, options.column)):
        return None
    return extract_column(split(split_lines(text)), options, strict_width=True, has_header_by_default=False)


def _choose_splitter(head: list[str], column: str | None) -> Callable[[list[str]], Iterator[RawRow]] | None:
    rows = [line.split() for line in head]
    header = find_named_header(rows, column)
    if column and not column.isdecimal() and (header is None or len(rows[header]) == 1):
        return None  # it may be a list with a header, whose items have spaces
    body = rows[(header or 0) + 1 :]
    if len(body) < (1 if column else _MIN_ROWS):
        return None
    leading = _compute_low_quantile([len(list(takewhile(is_number, row))) for row in body])
    trailing = _compute_low_quantile([len(list(takewhile(is_number, row[::-1]))) for row in body])
    has_numbers = 0 < leading + trailing < _compute_low_quantile(list(map(len, body)))
    has_operators = (
        _compute_low_quantile([sum(not any(map(str.isalnum, cell)) for cell in row) for row in body]) > 0
    )
    if not column and (has_operators or not has_numbers):
        return None
    width, count = Counter(map(len, body)).most_common(1)[0]
    is_uniform = count >= _MIN_ROW_FRACTION * len(body)
    if has_numbers and (not is_uniform or width == leading + trailing + 1):
        return lambda lines: _split_numeric_columns(lines, leading, trailing)
    if sum("  " in line for line in head) >= _MIN_ROW_FRACTION * len(head) and not is_uniform:
        return lambda lines: (re.split(" {2,}", line.strip()) for line in lines)
    return (lambda lines: (line.split() for line in lines)) if is_uniform and width > 1 else None


def _compute_low_quantile(counts: list[int]) -> int:
    """Return the largest count that at least `_MIN_ROW_FRACTION` of `counts` reach."""
    return sorted(counts)[int((1 - _MIN_ROW_FRACTION) * len(counts))]


def _split_numeric_columns(lines: list[str], leading: int, trailing: int) -> Iterator[RawRow]:
    """Yield rows of `leading` numbers, one cell that may contain spaces, and `trailing` numbers."""
    is_in_body = False
    for line_number, line in enumerate(lines, 1):
        *first, rest = line.split(maxsplit=leading) or [""]
        middle, *last = rest.rsplit(maxsplit=trailing) or [""]
        row = [*first, middle, *last]
        is_valid = len(row) == leading + trailing + 1 and all(map(is_number, first + last))
        if is_in_body and line.strip() and not is_valid:
            raise InputError(
                f"line {line_number} lacks a number that the lines above it have: {line.strip()[:40]!r}; "
                "fix it, or take whole lines with --column 0"
            )
        is_in_body = is_in_body or is_valid
        yield row
