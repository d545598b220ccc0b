"""Building, storing and loading a suite: one study on several data sets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from charbench.api.results import Results, make_dataframe
from charbench.api.tables import Labels, TableLocation, load_results
from charbench.errors import InputError
from charbench.experiment.settings.conversion import convert_setting
from charbench.report.suites import flatten_suite, render_suite
from charbench.schema.suite import Suite
from charbench.schema.table import Table
from charbench.storage.files import read_skipping_corrupt
from charbench.storage.store import Store
from charbench.storage.suites import find_suite, read_suite
from charbench.storage.tables import DEFAULT_DIRECTORY
lazy from charbench.analysis.suite_ranking import describe_ranking, rank_suite

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, kw_only=True, repr=False)
class SuiteResults(Suite):
    """A stored suite. Its attributes are the keys of `--format json`."""

    path: Path  # of its JSON file

    def load_table(self, dataset: str) -> Results:
        """Return the stored table of one of `datasets`, for `diff`, `evaluate` or a report."""
        if dataset not in self.datasets:
            raise InputError(f"the suite has no data set {dataset!r}; choose from {', '.join(self.datasets)}")
        return load_results(self.path.parent.with_name(self.table_directories[self.datasets.index(dataset)]))

    def render(self, format: str = "table") -> str:
        return render_suite(self, convert_setting("format", format))

    def to_dataframe(self) -> pandas.DataFrame:
        return make_dataframe(flatten_suite(self))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return self.render()


def build_suite(tables: Mapping[str, Results], name: str | None, command: str) -> Suite:
    """Return the suite of the stored `tables`, which are keyed by their data sets' titles."""
    plain_tables = {
        title: Table(**{field.name: getattr(table, field.name) for field in fields(Table)})
        for title, table in tables.items()
    }
    ranking = rank_suite(list(plain_tables.values()))
    verdict, findings = describe_ranking(plain_tables, ranking)
    return Suite(
        name=name,
        datasets=list(tables),
        tables=list(plain_tables.values()),
        table_directories=[table.path.parent.name for table in tables.values()],
        ranking=ranking,
        verdict=verdict,
        findings=findings,
        command=command,
    )


def save_suite(suite: Suite, config: str, store: Store) -> SuiteResults:
    formats = {"suite.md": "markdown", "suite.csv": "csv", "suite.json": "json"}
    files = {name: render_suite(suite, format) + "\n" for name, format in formats.items()}
    return SuiteResults(**vars(suite), path=store.save_table(files | {"config.toml": config}) / "suite.json")


def load_suite(
    location: TableLocation | None = None,
    *,
    out: TableLocation = DEFAULT_DIRECTORY,
    label: Labels = (),
    columns: Iterable[str] = (),
    baseline: str | None = None,
) -> SuiteResults:
    """Load a stored suite by its name or path. The keywords are as for `load_results`."""
    if not (path := find_suite(out if location is None else location, out)):
        raise InputError(f"{location or out} is not a suite; `bench run --dataset` makes one")
    suite = SuiteResults(**vars(read_suite(path)), path=path)
    settings = {
        "label": convert_setting("label", label),
        "columns": convert_setting("columns", columns),
        "baseline": baseline,
    }
    if not any(settings.values()):
        return suite
    tables = {title: load_results(suite.load_table(title), **settings) for title in suite.datasets}
    return replace(suite, **vars(build_suite(tables, suite.name, suite.command)))


def list_suites(out: TableLocation = DEFAULT_DIRECTORY) -> list[SuiteResults]:
    """Return every suite in the directory `out`, newest first. Skip corrupt ones with a warning."""
    return list(read_skipping_corrupt(Store(out).list_suites(), load_suite))
