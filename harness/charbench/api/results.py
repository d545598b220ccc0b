"""The return types of `run`, `evaluate` and `compare`: plain data with methods that render it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from charbench.errors import InputError
from charbench.experiment.settings.conversion import convert_setting
from charbench.report.changes import render_changes
from charbench.report.evaluations import render_evaluations
from charbench.report.tables import build_pairs_grid, flatten_rows, render_notebook_html, render_table
from charbench.schema.changes import ChangeTable
from charbench.schema.table import Table
from charbench.storage.store import Store
from charbench.storage.tables import get_table_store

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, kw_only=True, repr=False)
class Results(Table):
    """A stored table, or a join of several. Its attributes are the keys of `--format json`."""

    path: Path  # of its JSON file; of the first table's, if several are joined
    joined: tuple[Path, ...] = ()  # the paths of the other joined tables

    @property
    def store(self) -> Store:
        return get_table_store(self.path)

    @property
    def stores(self) -> list[Store]:
        return [get_table_store(path) for path in (self.path, *self.joined)]

    def render(self, format: str = "table") -> str:
        return render_table(self, convert_setting("format", format))

    def to_dataframe(self) -> pandas.DataFrame:
        return make_dataframe(flatten_rows(self))

    def __fspath__(self) -> str:
        if self.joined:
            raise InputError("joined tables are not stored; give one of them")
        return str(self.path)

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        return render_notebook_html(self)


@dataclass(frozen=True, repr=False)
class Evaluations:
    """The stored tables of one `evaluate`: for each data set, one for each block."""

    tables: list[Results]

    @property
    def ok(self) -> bool:
        return all(table.ok for table in self.tables)

    def render(self, format: str = "table") -> str:
        return render_evaluations(self.tables, convert_setting("format", format))

    def __repr__(self) -> str:
        return self.render()


@dataclass(frozen=True, repr=False)
class Changes(ChangeTable):
    """The changes between two tables. `ok` is False if anything regressed."""

    def render(self, format: str = "table") -> str:
        return render_changes(self, convert_setting("format", format))

    def __repr__(self) -> str:
        return self.render()


def make_dataframe(rows: Sequence[Mapping[str, Any]]) -> pandas.DataFrame:
    try:
        import pandas
    except ImportError:
        raise InputError("a DataFrame needs pandas: pip install pandas") from None
    return pandas.DataFrame(rows)


def save_results(table: Table, config: str | None, store: Store) -> Results:
    files = {
        "table.md": render_table(table, "markdown") + "\n",
        "table.csv": render_table(table, "csv") + "\n",
        "table.json": render_table(table, "json") + "\n",
        "pairs.md": build_pairs_grid(table).render("markdown") + "\n",
    }
    directory = store.save_table(files if config is None else files | {"config.toml": config})
    return Results(
        **{field.name: getattr(table, field.name) for field in fields(Table)}, path=directory / "table.json"
    )
