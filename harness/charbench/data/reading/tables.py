"""Finding a table's header and extracting one column, for any file format."""

import re
import sys
import unicodedata
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from charbench import limits
from charbench.data.reading.headers import RawRow, is_header
from charbench.data.reading.options import ReadOptions
from charbench.errors import InputError
from charbench.text import format_count, format_list

HEAD_ROWS = 200
"""The number of leading rows from which a file's layout is detected."""
_TAIL_ROWS = 50
_TOTAL_ROW_PATTERN = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_SPLIT_COLUMN_PATTERNS = (r"split", r".*[_ -]split", r"(sub|data)?set|partition|fold")  # by precedence


class ColumnChoiceError(InputError):
    """Raised if only a name in `--column` can tell where a table's items are."""


@dataclass(frozen=True)
class SplitColumn:
    """A column that may assign each row to train, val or test."""

    name: str
    labels: list[str]


@dataclass(frozen=True)
class Cells:
    """The values of one column, or the lines of a list, before cleaning."""

    values: list[str]
    details: Sequence[str] = ()  # how the values were selected, and what was skipped
    split_column: SplitColumn | None = None


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def count_filled_cells(row: RawRow) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _format_column_choices(names: Iterable[str]) -> str:
    return ", ".join(
        f"{position} {name.strip()[:40]!r}" for position, name in enumerate(islice(names, 40), 1)
    )


def choose_column(names: RawRow, column: str | None, flag: str = "--column") -> int:
    """Return the index of `column`, which is a name, a 1-based number, or None for the only column."""
    if column is None:
        if count_filled_cells(names) > 1:
            choices = _format_column_choices(names)
            raise ColumnChoiceError(
                f"it is a table with several columns; choose one with --column: {choices}"
            )
        return next((index for index, name in enumerate(names) if name.strip()), 0)
    matches = [index for index, name in enumerate(names) if _normalize_name(name) == _normalize_name(column)]
    if len(matches) > 1:
        matches = [index for index in matches if names[index].strip() == column] or matches
    if len(matches) > 1:
        raise InputError(
            f"several columns are named {column!r}; give {flag} a number: {_format_column_choices(names)}"
        )
    if matches:
        return matches[0]
    if column.isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    raise InputError(f"it has no column {column!r}; its columns are: {_format_column_choices(names)}")


def find_split_column(names: RawRow, options: ReadOptions) -> int | None:
    """Return the index of the column that `--split-column` names, or else of one with a usual name."""
    if options.split_column:
        return choose_column(names, options.split_column, "--split-column")
    for pattern in _SPLIT_COLUMN_PATTERNS * options.use_own_split:
        matches = [index for index, name in enumerate(names) if re.fullmatch(pattern, _normalize_name(name))]
        if len(matches) > 1 and "split" in pattern:
            choices = format_list([repr(names[index]) for index in matches])
            raise InputError(f"it has several splits; choose one with --split-column: {choices}")
        if matches:
            return matches[0]
    return None


def find_named_header(head: Sequence[RawRow], column: str | None) -> int | None:
    """Return the index of the row of `head` that contains the name `column`, or None.

    A row with several cells is preferred, as a title may consist of the same name.
    """
    if column is None or column.isdecimal():
        return None
    matches = [
        index for index, row in enumerate(head) if _normalize_name(column) in map(_normalize_name, row)
    ]
    return next(
        (index for index in matches if count_filled_cells(head[index]) > 1), matches[0] if matches else None
    )


def extract_column(
    rows: Iterable[RawRow],
    options: ReadOptions,
    *,
    strict_width: bool,
    file: str = "",
    has_header_by_default: bool | None = None,
) -> Cells:
    """Return the cells of the column that `options` selects, without the header and the footer.

    With `strict_width`, a row wider than the first is an error, as it has an unquoted separator.
    `has_header_by_default` applies if header detection is inconclusive; if it is None, that case is an error.
    """
    rows, column = iter(rows), options.column
    head = list(islice(rows, HEAD_ROWS))
    if options.no_header and column and not column.isdecimal():
        raise InputError("with --no-header the columns have no names; give --column a number")
    header_index = find_named_header(head, column)
    start = _find_first_row(head, options) if header_index is None else header_index
    first = head[start]
    index, width = choose_column(first, column), len(first)
    has_header = header_index is not None or _has_header(
        head[start:], index, options, file, has_header_by_default
    )
    split_index = find_split_column(first, options) if has_header or options.split_column else None

    values, labels, tail, body_start = [], [], deque[RawRow](maxlen=_TAIL_ROWS), start + has_header
    for row_number, row in enumerate(chain(head[body_start:], rows), options.skip_rows + body_start + 1):
        if strict_width and len(row) > width and count_filled_cells(row[width:]):
            raise InputError(
                f"row {row_number} has {len(row)} cells but the {'header' if has_header else 'first'} has "
                f"{width}; a cell that holds the separator must be in double quotes"
            )
        if row_number > limits.MAX_ITEMS:
            raise InputError(f"it has more than the limit of {limits.MAX_ITEMS:,} rows; use a sample of it")
        values.append(row[index] if index < len(row) else "")
        if split_index is not None:
            labels.append(sys.intern(row[split_index]) if split_index < len(row) else "")
        tail.append(row)

    details = [f"column {first[index].strip()!r}" if has_header else f"column {index + 1}, with no header"]
    if skipped_count := sum(count_filled_cells(row) > 0 for row in head[:start]):
        details.append(f"skipped {format_count(skipped_count, 'row')} above the header")
    end = len(values) - _count_footer_rows(first, list(tail))
    if footer := " / ".join(filter(None, map(str.strip, values[end:]))):
        details.append(f"dropped the footer {footer[:80]!r}")
    del values[end:], labels[end:]
    return Cells(
        values, details, None if split_index is None else SplitColumn(first[split_index].strip(), labels)
    )


def _has_header(
    rows: Sequence[RawRow], index: int, options: ReadOptions, file: str, default: bool | None
) -> bool:
    if options.no_header:
        return False
    for result in (is_header(rows[0], rows[1:], file), default):
        if result is not None:
            return result
    cell = rows[0][index].strip()
    is_nameable = (
        cell
        and not cell.isdecimal()
        and list(map(_normalize_name, rows[0])).count(_normalize_name(cell)) == 1
    )
    header_option = (
        f"--column {cell[:40]!r}" if is_nameable else f"--skip-rows {options.skip_rows + 1} --no-header"
    )
    raise InputError(
        f"its first row may be a header or data; pass {header_option} if it is a header, "
        "or --no-header if it is data"
    )


def _count_footer_rows(header: RawRow, tail: list[RawRow]) -> int:
    """Return the number of footer rows of a multi-column table: a total, or separated single-cell notes."""
    multi_cell_indexes = [index for index, row in enumerate(tail) if count_filled_cells(row) > 1]
    if count_filled_cells(header) < 2 or len(multi_cell_indexes) < 2:
        return 0
    last = multi_cell_indexes[-1]
    if _TOTAL_ROW_PATTERN.fullmatch(next(cell for cell in tail[last] if cell.strip()).strip()):
        return len(tail) - last
    notes = tail[last + 1 :]
    rows_are_full = all(count_filled_cells(row) > 1 and len(row) >= len(header) for row in tail[:last])
    are_notes_separated = bool(notes) and (not count_filled_cells(notes[0]) or len(notes[0]) == 1)
    return len(notes) if rows_are_full and are_notes_separated else 0


def _find_first_row(head: Sequence[RawRow], options: ReadOptions) -> int:
    """Return the index of the first non-empty row.

    If it resembles a title, raise `InputError`, as only a column name can resolve the ambiguity.
    """
    filled_indexes = [index for index, row in enumerate(head) if count_filled_cells(row)]
    if not filled_indexes:
        raise InputError("it is empty")
    first, column = filled_indexes[0], options.column
    widths = sorted(count_filled_cells(head[index]) for index in filled_indexes)
    median_width = widths[len(widths) // 2]
    # pandas leaves the header of its index empty.
    has_unnamed_index = len(head[first]) == median_width and not head[first][0].strip()
    only_gap_follows_first = (
        len(filled_indexes) > 3
        and filled_indexes[1] > first + 1
        and filled_indexes[-1] - filled_indexes[1] == len(filled_indexes) - 2
    )
    has_missing_cells = (
        len(head[first]) >= median_width and count_filled_cells(head[first]) > median_width / 2
    )
    if count_filled_cells(head[first]) < median_width and not has_unnamed_index and not has_missing_cells:
        likely_header = next(
            index for index in filled_indexes if count_filled_cells(head[index]) >= median_width
        )
    elif only_gap_follows_first and not options.no_header:
        likely_header = filled_indexes[1]
    else:
        return first
    if column is not None and not column.isdecimal():
        return likely_header  # only to list its columns in the error
    raise ColumnChoiceError(
        f"its first row, {' '.join(head[first]).strip()[:40]!r}, may be a title above the header; name the "
        f"column with --column, or pass --skip-rows {options.skip_rows + likely_header}. "
        f"The row after those has: {_format_column_choices(head[likely_header])}"
    )
