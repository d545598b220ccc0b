"""Reading JSON and JSON Lines."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from charbench import limits
from charbench.data.reading.lists import check_line_limit, iter_lines
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.tables import Cells, SplitColumn, choose_column, find_split_column
from charbench.errors import InputError
from charbench.text import format_list

# No list or prose starts with this pattern. Neither does a SMILES string such as [Na+].
_JSON_START_PATTERN = re.compile(
    r'\s*(\[\s*){0,2}(\{\s*"(\\.|[^"\\\n])*"\s*:|(?<=[\[\s])"(\\.|[^"\\\n])*"\s*[,\]])'
)
_ARRAY_DELIMITER_PATTERN = re.compile(r"\s*(,\s*(?=\S)|\]\s*\Z)")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)  # 1.50 stays 1.50


def is_json_like(text: str) -> bool:
    start = text[: limits.MAX_LINE_BYTES].lstrip()
    return start.startswith(("[", "{")) and bool(_JSON_START_PATTERN.match(start))


def read_json_cells(text: str, options: ReadOptions) -> Cells:
    try:
        if match := re.match(r"\s*\[\s*(?=\{)", text):
            return _extract_cells(_iter_array_entries(text, match.end()), options, "entry")
        document, end = _DECODER.raw_decode(text, len(text) - len(text.lstrip()))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({error})") from None
    if text[end:].strip():
        return _extract_cells(_iter_json_lines(text), options, "line")
    if isinstance(document, dict):
        return _extract_object_cells(document, options)
    return _extract_cells(document if isinstance(document, list) else [document], options, "entry")


def _iter_array_entries(text: str, index: int) -> Iterator[Any]:
    """Parse the array whose first entry is at `index` lazily, as objects take much more memory."""
    while index < len(text):
        value, end = _DECODER.raw_decode(text, index)
        yield value
        if not (delimiter := _ARRAY_DELIMITER_PATTERN.match(text, end)):
            raise json.JSONDecodeError("Expecting ',' or a final ']'", text, end)
        index = delimiter.end()


def _iter_json_lines(text: str) -> Iterator[Any]:
    check_line_limit(text)
    for line_number, line in enumerate(iter_lines(text), 1):
        try:
            yield _DECODER.decode(line) if line.strip() else None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"line {line_number} is not one JSON value, as JSON Lines needs ({error})"
            ) from None


def _extract_object_cells(document: dict[str, Any], options: ReadOptions) -> Cells:
    """Extract cells from an object that has items or records under its keys, or is itself the only record."""
    column, keys = options.column or "", list(document)
    lists = {key: _to_list(cell) for key, cell in document.items() if isinstance(cell, list | dict) and cell}
    if not lists:
        return _extract_cells([document], options, "entry")
    if _has_key(document, column):  # the object is a table by columns
        key = keys[choose_column(keys, column)]
        values = _to_list(document[key])
        if any(isinstance(value, dict) for value in values[:1]):
            return _extract_cells(values, replace(options, column=None), "entry")
        columns = {name: cells for name, cells in lists.items() if len(cells) == len(values)} | {key: values}
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return _extract_cells(rows, options, "entry")
    if len(lists) > 1 and all(_has_key(document[key], column) for key in lists):  # records by their id
        return _extract_cells(map(document.get, lists), options, "entry")
    if len(lists) > 1:
        choices = format_list([repr(key) for key in lists], max_items=20)
        lists = {key: values for key, values in lists.items() if _has_key(values[0], column)}
        if not lists:
            raise InputError(f"it has several lists; choose one with --column: {choices}")
    cells = _extract_cells(chain.from_iterable(lists.values()), options, "entry")
    row_keys = [key for key, values in lists.items() for _ in values]  # such as "train"
    details = [f"key {format_list([repr(key) for key in lists])}", *cells.details]
    return Cells(cells.values, details, cells.split_column or SplitColumn("key", row_keys))


def _to_list(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _has_key(value: Any, name: str) -> bool:
    return bool(name) and isinstance(value, dict) and name.casefold() in map(str.casefold, value)


def _extract_cells(values: Iterable[Any], options: ReadOptions, unit: str) -> Cells:
    """Extract a cell from each value: a string, an object by key, or an array by 1-based index."""
    cells, labels, key, split_key = [], [], None, None
    for position, value in enumerate(islice(values, limits.MAX_ITEMS + 1), 1):  # the caller checks the limit
        label = None
        if isinstance(value, list) and value and isinstance(value[0], str):
            value = {str(index): cell for index, cell in enumerate(value, 1)}
        if isinstance(value, dict):
            if key is None and value:
                names = list(value)
                key = names[choose_column(names, options.column)]
                split_index = find_split_column(names, options)
                split_key = None if split_index is None else names[split_index]
            label = value.get(split_key)
            value = value.get(key)
        if isinstance(value, list) and all(isinstance(line, str) for line in value):
            value = "\n".join(line.removesuffix("\n") for line in value)
        if not isinstance(value, str | None):
            raise InputError(
                f"{unit} {position} holds a {type(value).__name__} where an item's text should be"
            )
        cells.append(value or "")
        labels.append(sys.intern(label) if isinstance(label, str) else "")
    if key is None:
        options.allow_only("encoding", "skip_rows", format_name="JSON that holds plain strings")
        return Cells(cells)
    return Cells(cells, [f"column {key!r}"], None if split_key is None else SplitColumn(split_key, labels))
