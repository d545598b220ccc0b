"""Cleaning and merging what was read, as items or as one text, with a summary."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from charbench import limits
from charbench.data.reading.decoding import normalize_newlines
from charbench.data.reading.files import prefix_errors
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.tables import Cells
from charbench.errors import InputError
from charbench.schema.spec import DataForm
from charbench.text import format_count, truncate_text

_MAX_DETAILS = 8


@dataclass(frozen=True)
class Source:
    """The content of one file, data set or Python list, before cleaning."""

    name: str
    content: Cells | str
    details: Sequence[str]  # how it was read


@dataclass(frozen=True)
class LoadedItems:
    values: list[str]
    summary: str  # how the items were read, and what was dropped


@dataclass(frozen=True)
class LoadedText:
    value: str
    summary: str


def merge_sources(
    name: str, sources: list[Source], details: list[str], options: ReadOptions
) -> LoadedItems | LoadedText:
    """Return the clean content of `sources`, which must not mix items with running text."""
    texts: list[str] = []
    items, empty_row_count = [], 0
    for source in sources:
        with prefix_errors(source.name):
            if isinstance(source.content, str) or options.form == DataForm.TEXT:
                texts += filter(None, [_clean_text(source.content, options.lowercase)])
            else:
                values = _clean_items(source.content.values, options)
                empty_row_count += len(source.content.values) - len(values)
                items += values
    if not texts and not items:
        raise InputError(f"{name}: it is empty, or has no items below its header")

    details = list(dict.fromkeys([*details, *(detail for source in sources for detail in source.details)]))
    if len(details) > _MAX_DETAILS:
        details[_MAX_DETAILS:] = ["..."]
    if options.lowercase:
        details.append("lower-cased")
    if empty_row_count:
        details.append(f"dropped {format_count(empty_row_count, 'empty row')}")
    description = f"{name} ({'; '.join(details)})" if details else name
    if texts:
        text = _join_lines(texts[:-1]) + texts[-1]
        return LoadedText(text, f"{description}: {truncate_text(text, 40)!r}")
    first_items = [repr(item[:24]) for item in items[:3]] + ["..."] * (len(items) > 3)
    return LoadedItems(items, f"{description}: {', '.join(first_items)}")


def _join_lines(lines: list[str]) -> str:
    return "\n".join([*(line.removesuffix("\n") for line in lines), ""])


def _clean_text(content: Cells | str, lowercase: bool) -> str:
    """Return `content` as one text, which is not stripped or composed, as every character is data."""
    text = normalize_newlines(content if isinstance(content, str) else _join_lines(content.values))
    if "\0" in text:
        raise InputError("it holds a NUL, which is reserved for the boundary token; remove it")
    return text.lower() if lowercase else text


def _clean_items(cells: list[str], options: ReadOptions) -> list[str]:
    """Strip `cells`, drop the empty ones, and normalize them to NFC with LF line endings.

    The items are processed as one joined string, which is many times faster.
    """
    values = list(filter(None, map(str.strip, cells)))
    if not values:
        return values
    text = "\0".join(values)
    if text.count("\0") >= len(values):
        invalid_item = next(value for value in values if "\0" in value)
        raise InputError(f"the item {invalid_item[:40]!r} holds a NUL, which is reserved; remove it")
    cleaned = unicodedata.normalize("NFC", normalize_newlines(text.lower() if options.lowercase else text))
    if cleaned != text:
        values = cleaned.split("\0")
    longest = max(values, key=len)
    if len(longest) > limits.MAX_ITEM_LENGTH:
        raise InputError(
            f"the item {longest[:24]!r}... has {len(longest):,} characters, and the limit is "
            f"{limits.MAX_ITEM_LENGTH:,}; shorten it"
            + ", or pass --as text to read all items as one text"
            * (options.form is None)
        )
    return values
