"""Detecting whether a table's first row is a header, if `--column` names no column."""

import re
from collections.abc import Sequence
from pathlib import PurePath

RawRow = Sequence[str]

_NUMBER_PATTERN = re.compile(r"[-+−]?(\d[\d.,']*|\.\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_COMMON_HEADER_PATTERN = re.compile(
    r"(first|last|given|family|sur|full|user)?name|word|item|text|title|id|label|value|string|term|token|lemma"
    r"|city|town|place|country|smiles|sequence|sentence|count|frequency|column\d*|nombre|nom|nome|wort",
    re.IGNORECASE,
)
_MISSING_VALUES = ("", "-", "?", "na", "n/a", "nan", "null")
_MIN_NUMERIC_FRACTION = 0.9
_MIN_ROWS = 10  # the minimum for comparing the format of a column's cells with its first row


def is_number(cell: str) -> bool:
    return bool(_NUMBER_PATTERN.fullmatch(cell.strip()))


def is_header(first: RawRow, below: Sequence[RawRow], file: str) -> bool | None:
    """Return whether the row `first` is a header, or None if the evidence is inconclusive."""
    columns = [
        (name.strip(), cells)
        for index, name in enumerate(first)
        if (cells := [row[index].strip() for row in below if index < len(row) and row[index].strip()])
    ]
    above_numbers = [
        name
        for name, cells in columns
        if sum(map(is_number, cells)) >= _MIN_NUMERIC_FRACTION * len(cells)
        and name.lower() not in _MISSING_VALUES
    ]
    if not all(map(is_number, above_numbers)):
        return True
    names = [name.strip() for name in first]
    if any(_is_common_header(name, file) for name in names if not is_number(name)):
        # Above a numeric column, this may be the item "name" with its count, or a header with years.
        return True if not above_numbers or all(map(_is_year, above_numbers)) else None
    if len(names) > 1 and not names[0] and below and below[0][:1] == ["0"]:  # pandas's index
        return True
    if names == list(map(str, range(len(names)))) and len(above_numbers) < len(names):  # as pandas writes
        return True
    if above_numbers:
        return None if all(map(_is_year, above_numbers)) else False
    if len(first) > 1 and any(cells.count(name) > 1 for name, cells in columns):
        return False
    return True if any(_has_distinct_format(name, cells) for name, cells in columns) else None


def _is_year(name: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", name))


def _is_common_header(name: str, file: str) -> bool:
    """Return True if `name` is a common column name or matches the file's stem, as `town` does towns.csv.

    "City name" is a common column name, and "Mexico City" is not.
    """
    stem = PurePath(file).name.partition(".")[0].lower()
    name = name.lower()
    last_word = re.sub(r".*_|.* (?=names?$|id$)", "", name)
    is_common = any(map(_COMMON_HEADER_PATTERN.fullmatch, (last_word, last_word.removesuffix("s"))))
    return is_common or bool(name and stem in (name, f"{name}s"))


def _has_distinct_format(name: str, cells: list[str]) -> bool:
    """Return True if `name` differs from all `cells` in its letter case or in having an underscore."""

    def get_signature(text: str) -> tuple[bool, ...]:
        return text[:1].isupper(), text.isupper(), "_" in text

    return len(cells) >= _MIN_ROWS and get_signature(name) not in set(map(get_signature, cells))
