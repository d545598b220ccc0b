"""Reading CSV, TSV and other delimited tables."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from charbench import limits
from charbench.data.reading.headers import RawRow
from charbench.data.reading.lists import check_line_limit, iter_lines
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.tables import (
    HEAD_ROWS,
    Cells,
    count_filled_cells,
    extract_column,
    find_named_header,
)
from charbench.errors import InputError

_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\0"  # never occurs in decoded text


class _NotQuotedError(Exception):
    """Raised if the file's double quotes are data, not CSV quoting."""


def read_delimited_cells(text: str, name: str, options: ReadOptions, has_table_suffix: bool) -> Cells | None:
    """Return the selected column, or None if `text` is not a delimited table."""
    check_line_limit(text)
    with _raise_field_limit():
        separator = _detect_separator(text, options.column, has_table_suffix)
        if separator is None and not has_table_suffix:
            return None
        is_tab_separated = separator == "\t" or name.lower().endswith(".tsv")
        try:
            rows = _iter_quoted_rows(text, separator or _NO_SEPARATOR, is_tab_separated)
            return extract_column(rows, options, strict_width=True, file=name)
        except _NotQuotedError:
            rows = (line.removesuffix("\n").split("\t") for line in iter_lines(text))
            return extract_column(rows, options, strict_width=True, file=name)


@contextmanager
def _raise_field_limit() -> Iterator[None]:
    """Raise the `csv` field size limit temporarily, as it is global and this may be the user's process."""
    previous_limit = csv.field_size_limit(limits.MAX_DATA_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _iter_quoted_rows(text: str, separator: str, is_tab_separated: bool) -> Iterator[RawRow]:
    """Yield the parsed rows. Raise `_NotQuotedError` if a tab-separated file is not validly quoted.

    Spreadsheets quote tab-separated cells, but most other programs do not.
    """
    reader = csv.reader(iter_lines(text), delimiter=separator, strict=True, skipinitialspace=True)
    row_pattern = re.compile(r"\t" if separator == "\t" else rf"{re.escape(separator)}\S")
    line, merged_line, has_multiline_cell = 0, None, False
    try:
        for row in reader:
            if reader.line_num > line + 1 and not has_multiline_cell:
                # Two stray quotes merge the rows between them, so that each line still has separators.
                lines = filter(None, separator.join(row).split("\n"))
                has_multiline_cell = not all(map(row_pattern.search, lines))
                merged_line = merged_line or line + 1
            line = reader.line_num
            yield row
    except csv.Error as error:
        if is_tab_separated:
            raise _NotQuotedError from None
        cause = "text follows a closing quote" if "expected after" in str(error) else error
        raise InputError(
            f"line {reader.line_num} is not valid CSV ({cause}); look for a stray double quote at or above it"
        ) from None
    if merged_line and not has_multiline_cell:
        if is_tab_separated:
            raise _NotQuotedError
        raise InputError(f"a cell in line {merged_line} encloses the next row; look for a stray double quote")


def _detect_separator(text: str, column: str | None, has_table_suffix: bool) -> str | None:
    """Return the separator that gives the most rows the same cell count.

    A separator with which a header row contains `column` is preferred.
    """
    best, best_score = None, (False, 0.0, 0)
    for separator in (candidate for candidate in _SEPARATORS if candidate in text):
        reader = csv.reader(iter_lines(text), delimiter=separator, skipinitialspace=True)
        rows = list(islice(filter(count_filled_cells, reader), HEAD_ROWS))
        header = find_named_header(rows, column)
        widths = Counter(len(row) for row in rows[header or 0 :] if len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        fraction = count / len(rows[header or 0 :])
        if header is not None:
            is_plausible = len(rows[header]) > 1
        else:  # Many items of a list may contain commas, but rarely most of them.
            is_plausible = fraction > 0.5 or (has_table_suffix and len(rows[0]) > 1 and count > 1)
        score = (header is not None, fraction, width)
        if is_plausible and score > best_score:
            best, best_score = separator, score
    return best
