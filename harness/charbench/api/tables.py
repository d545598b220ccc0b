"""Loading stored tables and runs, and joining tables."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from charbench.api.results import Results, make_dataframe
from charbench.data.arrays import Floats
from charbench.errors import InputError
from charbench.experiment.settings.config import read_config
from charbench.experiment.settings.conversion import convert_setting
from charbench.report.columns import require_columns
from charbench.report.runs import flatten_runs
from charbench.schema.table import Run
from charbench.storage.files import CorruptFileError, read_skipping_corrupt
from charbench.storage.store import Store
from charbench.storage.tables import DEFAULT_DIRECTORY, find_run, find_table, read_table
lazy from charbench.analysis.table_join import join_tables, require_joinable

if TYPE_CHECKING:
    import pandas

TableLocation = str | os.PathLike[str]
"""A path, a table's name, or a `Results` object."""

Labels = Mapping[str, str] | Iterable[str]


def load_results(
    location: TableLocation | None = None,
    *other_locations: TableLocation,
    out: TableLocation = DEFAULT_DIRECTORY,
    label: Labels = (),
    columns: Iterable[str] = (),
    baseline: str | None = None,
) -> Results:
    """Load a stored table, or join several on the same data with verdicts across them.

    Each location is a table's name in `out`, its file or directory, or a results directory, which selects its
    newest table. `label`, `columns` and `baseline` are as for `run`.
    """
    tables = [
        _to_results(source, out) for source in (out if location is None else location, *other_locations)
    ]
    labels, baseline = convert_setting("label", label), convert_setting("baseline", baseline)
    results = _join_results(tables, labels, baseline) if other_locations or labels or baseline else tables[0]
    if chosen_columns := list(convert_setting("columns", columns)):
        require_columns(chosen_columns, (name for row in results.rows for name in row.metrics))
        results = replace(results, columns=chosen_columns, columns_chosen=True)
    return results


def list_tables(out: TableLocation = DEFAULT_DIRECTORY) -> list[Results]:
    """Return every table in the directory `out`, newest first. Skip corrupt ones with a warning."""
    return list(read_skipping_corrupt(Store(out).list_tables(), _read_results))


def load_runs(out: TableLocation = DEFAULT_DIRECTORY) -> pandas.DataFrame:
    """Return one row per stored run, with its settings, its metrics and the tables that include it."""
    store = Store(out)
    if not (runs := store.list_runs()):
        raise InputError(f"{out} has no finished run; make one with `bench run`")
    records = read_skipping_corrupt(
        map(store.get_record_path, runs), lambda path: store.load_record(path.stem)
    )
    tables = [(get_table_title(table), table) for table in reversed(list_tables(out))]
    return make_dataframe(flatten_runs(records, tables))


def get_table_title(table: Results) -> str:
    """Return the table's name, or else its directory's name, or its file's stem if that is not `table`."""
    return table.name or (table.path.parent.name if table.path.name == "table.json" else table.path.stem)


def add_variant_order(table: Results) -> Results:
    """Return `table` with its `variants`, which releases up to 0.2.0 stored only in its config."""
    config_path = table.path.with_name("config.toml")
    if table.variants or not config_path.is_file():
        return table
    return replace(table, variants=list(read_config(config_path).get("models", ())))


def _to_results(location: TableLocation, out: TableLocation) -> Results:
    return location if isinstance(location, Results) else _read_results(find_table(location, out))


def _read_results(path: Path) -> Results:
    return Results(**vars(read_table(path)), path=path)


def _join_results(tables: list[Results], labels: tuple[str, ...], baseline: str | None) -> Results:
    titles = list(map(get_table_title, tables))
    if len(set(titles)) < len(titles):
        titles = [str(table.path.parent) for table in tables]
    by_title = dict(zip(titles, map(add_variant_order, tables) if baseline else tables, strict=True))
    require_joinable(by_title)
    paths = [path for table in tables for path in (table.path, *table.joined)]
    stores = [store for table in tables for store in table.stores]

    def read_losses(run: Run, split: str) -> Floats:
        return find_run(run, stores)[0].load_item_losses(run.id, split)

    try:
        corpus = stores[0].load_corpus(tables[0].data.digest)
        table = join_tables(by_title, labels, baseline, corpus, read_losses)
    except CorruptFileError as error:
        raise InputError(f"new verdicts need the tables' stored runs and data, but {error}") from None
    name = None if len(tables) > 1 else tables[0].name
    return Results(**vars(replace(table, name=name)), path=paths[0], joined=tuple(paths[1:]))
