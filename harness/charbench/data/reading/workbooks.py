"""Reading xlsx workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, repeat
from typing import IO, Any

lazy import openpyxl

from charbench import limits
from charbench.data.reading.headers import RawRow
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.size_limit import SizeLimit
from charbench.data.reading.tables import (
    HEAD_ROWS,
    Cells,
    count_filled_cells,
    extract_column,
    find_named_header,
)
from charbench.errors import InputError, format_error, make_unknown_name_error
from charbench.text import format_list

_UNCALCULATED_MARKER = "\0"  # precedes the cell's address; never occurs in a workbook's text
_FORMULA_PATTERN = re.compile(rb"<(\w+:)?f[ >/]")
_ESCAPE_PATTERN = re.compile(r"_x(?!0000)(00[01][0-9A-Fa-f])_")  # a control character, which XML cannot hold
_MAX_XML_RATIO = 4  # to the limit on text


@dataclass(frozen=True)
class _Sheet:
    values: Any
    formulas: Any  # the same sheet with formulas instead of values; None if the workbook has no formulas

    def iter_rows(self, skip_rows: int) -> Iterator[RawRow]:
        for sheet in filter(None, (self.values, self.formulas)):
            sheet.reset_dimensions()  # some writers declare wrong dimensions, which would truncate the rows
        sources = self.formulas.iter_rows(min_row=skip_rows + 1) if self.formulas else repeat(repeat(None))
        # With the cache, cells that share a string still do so.
        unescape = cache(partial(_ESCAPE_PATTERN.sub, lambda match: chr(int(match[1], 16))))
        for row, source in zip(self.values.iter_rows(min_row=skip_rows + 1), sources, strict=False):
            cells = map(_format_cell, row, source, strict=False)
            yield [unescape(cell) if "_x00" in cell else cell for cell in cells]


def _format_cell(cell: Any, source: Any) -> str:
    if cell.value is None:
        # A formula that evaluates to the empty string has a different `data_type`.
        is_uncalculated = source is not None and source.data_type == "f" and cell.data_type == "n"
        return _UNCALCULATED_MARKER + source.coordinate if is_uncalculated else ""
    if cell.data_type == "e":  # such as #N/A
        return ""
    return str(cell.value).upper() if isinstance(cell.value, bool) else str(cell.value)


def read_workbook_cells(stream: IO[bytes], options: ReadOptions, limit: SizeLimit) -> Cells:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            sheet = _choose_sheet(_load_sheets(stream, limit), options)
            cells = extract_column(sheet.iter_rows(options.skip_rows), options, strict_width=False)
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates any exception from its zip and XML readers
        raise InputError(
            f"it is not a readable xlsx workbook ({format_error(error)}); save it as xlsx or CSV"
        ) from None
    for value in cells.values:  # many cells may refer to one shared string
        limit.add(len(value.encode()))
    if cell := next((value for value in cells.values if value.startswith(_UNCALCULATED_MARKER)), None):
        raise InputError(
            f"the cell {cell[1:]} is a formula with no stored value; open the workbook in a spreadsheet "
            "program and save it, which calculates them"
        )
    return replace(cells, details=["xlsx", f"sheet {sheet.values.title!r}", *cells.details])


def _load_sheets(stream: IO[bytes], limit: SizeLimit) -> list[_Sheet]:
    """Check the size of the workbook's text, which openpyxl loads at once, and return its sheets."""
    archive, text_bytes, has_formulas = zipfile.ZipFile(stream), 0, False
    parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
    xml_bytes = sum(part.file_size for part in parts)
    limit.check(xml_bytes // _MAX_XML_RATIO)
    for part in parts:
        with archive.open(part) as file:
            tail = b""  # a tag may span two chunks
            while chunk := file.read(limits.MAX_LINE_BYTES):
                has_formulas = has_formulas or bool(_FORMULA_PATTERN.search(tail + chunk))
                tail = chunk[-32:]
                if xml_bytes > limit.remaining_bytes:
                    text_bytes += len(re.sub(rb"<[^<>]*>", b"", chunk))
                    limit.check(text_bytes)

    def load(data_only: bool) -> list[Any]:
        return openpyxl.load_workbook(stream, read_only=True, data_only=data_only).worksheets

    # Loading the formulas doubles the time, so it is skipped if there are none.
    return list(map(_Sheet, load(True), load(False) if has_formulas else repeat(None), strict=False))


def _choose_sheet(sheets: list[_Sheet], options: ReadOptions) -> _Sheet:
    """Return the sheet that `--sheet` names, or else the only visible one with the column or with data."""
    if options.sheet:
        by_title = {sheet.values.title: sheet for sheet in sheets}
        folded = {title.strip().casefold(): sheet for title, sheet in by_title.items()}
        numbered = {str(position): sheet for position, sheet in enumerate(sheets, 1)}
        if selected := (numbered | folded).get(options.sheet.strip().casefold()):
            return selected
        raise make_unknown_name_error("sheet", options.sheet, by_title)
    visible = [sheet for sheet in sheets if sheet.values.sheet_state == "visible"]
    heads = [(sheet, list(islice(sheet.iter_rows(options.skip_rows), HEAD_ROWS))) for sheet in visible]
    with_column = [sheet for sheet, head in heads if find_named_header(head, options.column) is not None]
    candidates = with_column or [sheet for sheet, head in heads if any(map(count_filled_cells, head))]
    if len(candidates) > 1:
        titles = format_list([repr(sheet.values.title) for sheet in candidates], max_items=20)
        raise InputError(f"it has several sheets; choose one with --sheet: {titles}")
    if not candidates:
        raise InputError(
            "it is empty" if visible == sheets else "only hidden sheets have data; name one with --sheet"
        )
    return candidates[0]
