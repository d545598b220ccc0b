"""Classifying a data setting's value as paths, a dataset's name, or the items themselves."""

import os
from pathlib import Path
from typing import Any

from charbench import limits


class Paths(tuple[str, ...]):
    """A tuple of files, directories or dataset names, as opposed to a tuple of items."""

    __slots__ = ()


def is_item_list(data: object) -> bool:
    return isinstance(data, tuple) and not isinstance(data, Paths)


def is_path(source: str, directory: Path) -> bool:
    """Return True if `source` is a path rather than a dataset's name. An existing path takes precedence."""
    return source == "-" or bool(Path(source).suffix) or (directory / source).exists()


def parse_items_or_paths(values: tuple[Any, ...], directory: Path) -> tuple[str, ...]:
    """Return `values` as `Paths` if they all exist, and unchanged as items otherwise.

    A short list with one existing file is also `Paths`, so that a misspelt path is reported.
    """

    def is_existing_path(value: object) -> bool:
        return isinstance(value, os.PathLike) or (
            isinstance(value, str) and value != "" and (directory / value).exists()
        )

    is_short_file_list = len(values) < limits.MIN_ITEMS and any(
        is_existing_path(value) and Path(value).suffix for value in values
    )
    if values and (is_short_file_list or all(map(is_existing_path, values))):
        return Paths(map(str, values))
    return values
