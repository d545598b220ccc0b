"""Finding and reading a stored table."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from charbench.errors import InputError, format_error, make_unknown_name_error
from charbench.hashing import hash_value
from charbench.schema.changes import CommitTable
from charbench.schema.checksum import CHECKSUM_KEY, compute_checksum
from charbench.schema.difference import LossDifference
from charbench.schema.record import RunRecord
from charbench.schema.table import Run, Table
from charbench.storage.consistency import find_inconsistencies
from charbench.storage.files import CorruptFileError, read_skipping_corrupt, write_atomic
from charbench.storage.migrations import parse_document
from charbench.storage.store import Store

DEFAULT_DIRECTORY = "results"
_TABLE_DESCRIPTION = "table of `bench run --format json`"
_HISTORY_DESCRIPTION = "history of `bench regress --each`"


def find_table(location: str | os.PathLike[str], out: str | os.PathLike[str] = DEFAULT_DIRECTORY) -> Path:
    """Return the path of the JSON file of the table at `location`.

    `location` is a table's file or directory, a results directory (for its newest table), or the name of a
    table in `out`.
    """
    path = Path(location)
    if path.suffix in (".md", ".csv") and path.with_suffix(".json").is_file():
        return path.with_suffix(".json")
    if path.is_file():
        return path
    if tables := Store(path).list_tables():
        return tables[0]
    for directory in (path, Path(out, "tables", path)):
        if (directory / "table.json").is_file():
            return directory / "table.json"
    if any(file.is_file() for file in (path / "suite.json", Path(out, "tables", path, "suite.json"))):
        raise InputError(
            f"{location} is a suite; name the table of one of its data sets, as `bench tables` lists them"
        )
    names = set()
    for table, name in read_skipping_corrupt(
        Store(out).list_tables(), lambda file: _read_name(file, os.fspath(location))
    ):
        if name == os.fspath(location):
            return table
        names.add(name or table.parent.name)
    if names and not path.exists():
        raise make_unknown_name_error(f"table in {out}:", os.fspath(location), names)
    raise InputError(f"{location}: there is no table there; `bench run` makes one in its --out")


def find_trained_table(location: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Return `find_table(location, out)`, but pass over a results directory's tables of `bench eval`."""
    return next(iter(Store(location).list_trained_tables()), None) or find_table(location, out)


def _read_name(path: Path, expected_name: str) -> tuple[Path, str | None]:
    """Return `path` and its table's name. A damaged table that still has `expected_name` keeps that name.

    Reading it then fails, so that no older table of the same name is mistaken for it.
    """
    try:
        return path, read_table(path).name
    except CorruptFileError:
        with suppress(OSError):
            if b'\n  "name": ' + msgspec.json.encode(expected_name) in path.read_bytes():
                return path, expected_name
        raise


def find_newest_readable(out: str | os.PathLike[str]) -> Path | None:
    """Return the newest table or history in `out` that is not damaged. Warn of each newer one."""

    def verify_file(path: Path) -> Path:
        (read_history if path.name == "history.json" else read_table)(path)
        return path

    store = Store(out)
    paths = sorted(
        store.list_tables() + store.list_histories(), key=lambda file: file.parent.name, reverse=True
    )
    return next(read_skipping_corrupt(paths, verify_file), None)


def find_history(location: str | os.PathLike[str]) -> Path | None:
    """Return the path of the history at `location`, or None.

    `location` is a history's file or directory, or a results directory in which a history is newer than every
    table.
    """
    path, store = Path(location), Store(location)
    for file in (path, path / "history.json"):
        if file.name == "history.json" and file.is_file():
            return file
    newest = max(
        store.list_tables()[:1] + store.list_histories()[:1], key=lambda file: file.parent.name, default=None
    )
    return newest if newest and newest.name == "history.json" else None


def read_table(path: Path) -> Table:
    table, has_checksum = read_verified(path, _TABLE_DESCRIPTION, Table)
    if not has_checksum and (problem := next(find_inconsistencies(table, get_table_store(path)), None)):
        raise _make_corrupt_file_error(path, f"is damaged ({problem})")
    return table


def read_history(path: Path) -> CommitTable:
    return read_verified(path, _HISTORY_DESCRIPTION, CommitTable)[0]


def save_difference(table_path: Path, difference: LossDifference, document: str) -> None:
    """Store the JSON `document` of `difference` beside its table, in place of any earlier one of its rows."""
    name = hash_value(sorted([difference.a, difference.b]))[:16]
    write_atomic(table_path.with_name(f"diff-{name}.json"), f"{document}\n".encode())


def read_differences(table_path: Path) -> list[LossDifference]:
    """Return the results of `bench diff` that are stored beside a table, the newest first."""
    paths = sorted(table_path.parent.glob("diff-*.json"), key=lambda path: -path.stat().st_mtime)
    return list(
        read_skipping_corrupt(
            paths, lambda path: read_verified(path, "result of `bench diff`", LossDifference)[0]
        )
    )


def read_verified[Content](path: Path, description: str, content_type: type[Content]) -> tuple[Content, bool]:
    """Return the file's content and whether it has a checksum. Raise `CorruptFileError` if that is wrong."""
    try:
        data = path.read_bytes()
        document = msgspec.json.decode(data)
        content = parse_document(content_type, document, path)
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        raise _make_corrupt_file_error(
            path, f"is no {description}, or is damaged ({format_error(error)})"
        ) from None
    if CHECKSUM_KEY in document and document[CHECKSUM_KEY] != compute_checksum(data):
        raise _make_corrupt_file_error(path, "is damaged, or was edited (its checksum is wrong)")
    return content, CHECKSUM_KEY in document


def _make_corrupt_file_error(path: Path, problem: str) -> CorruptFileError:
    advice = ". `bench tables` lists the others, and its config.toml makes it again"
    has_config = path.name == "table.json" and path.with_name("config.toml").is_file()
    return CorruptFileError(f"{path} {problem}{advice if has_config else ''}")


def find_run(run: Run, stores: Iterable[Store]) -> tuple[Store, RunRecord]:
    """Return the store that has a table's `run`, and its record.

    Each store assigns ids independently, so another store may have a different run under the same id.
    """
    problem = f"the record of run {run.id} is that of another run"
    for store in stores:
        try:
            record = store.load_run(run.id)
        except CorruptFileError as error:
            problem = str(error)
            continue
        if record.val_loss == run.val_loss:
            return store, record
    raise CorruptFileError(problem)


def get_table_store(table_path: Path) -> Store:
    """Return the store whose directory contains `table_path` as `tables/NAME/table.json`."""
    return Store(os.path.normpath(table_path.parent / ".." / ".."))


def get_report_path(table_path: Path) -> Path:
    """Return the path of `report.html`: in the table's results directory if it has one, else beside it."""
    in_results_directory = table_path.absolute().parent.parent.name in ("tables", "histories")
    directory = get_table_store(table_path).directory if in_results_directory else table_path.parent
    return directory / "report.html"
