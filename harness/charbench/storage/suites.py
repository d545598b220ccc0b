"""Finding and reading a stored suite. It is in `tables/`, so that its directory sorts among the tables'."""

import os
from pathlib import Path

from charbench.schema.suite import Suite
from charbench.storage.files import read_skipping_corrupt
from charbench.storage.store import Store
from charbench.storage.tables import read_table, read_verified


def read_suite(path: Path) -> Suite:
    return read_verified(path, "suite of `bench run --dataset`", Suite)[0]


def find_suite(location: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path | None:
    """Return the path of the suite at `location`, or None if that is a table or nothing.

    `location` is a suite's file, directory or name, or a results directory whose newest result is a suite.
    """
    path = Path(location)
    for file in (
        path.with_name("suite.json") if path.stem == "suite" else None,
        path / "suite.json",
        Path(out, "tables", path, "suite.json"),
    ):
        if file and file.is_file():
            return file
    if path.exists():
        store = Store(path)
        newest = max(
            store.list_suites()[:1] + store.list_tables()[:1] + store.list_histories()[:1],
            key=lambda file: file.parent.name,
            default=None,
        )
        return newest if newest and newest.name == "suite.json" else None
    store, name = Store(out), os.fspath(location)
    suites = read_skipping_corrupt(store.list_suites(), lambda file: (file, read_suite(file).name))
    suite_path = next((file for file, suite_name in suites if suite_name == name), None)
    if suite_path is None:
        return None
    # A repeated name means the newer result.
    newer_tables = read_skipping_corrupt(
        (file for file in store.list_tables() if file > suite_path), read_table
    )
    return None if any(table.name == name for table in newer_tables) else suite_path
