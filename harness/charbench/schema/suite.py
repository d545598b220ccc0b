"""A suite as plain data: one study on several data sets. `--format json` prints it."""

from dataclasses import dataclass

from charbench.schema.record import FORMAT_VERSION
from charbench.schema.table import Table


@dataclass(frozen=True)
class Standing:
    """One row's results over all data sets."""

    label: str
    mean_rank: float  # 1 is the lowest loss. A row that has failed ranks last on that data set
    mean_relative_loss: float | None  # the geometric mean of its loss over the lowest; None if any is missing
    wins: int  # the number of data sets on which its loss is the lowest
    rows: list[int | None]  # its index in each table's rows


@dataclass(frozen=True, kw_only=True)
class Suite:
    format_version: int = FORMAT_VERSION
    name: str | None  # by --name
    datasets: list[str]  # a title for each of `tables`
    tables: list[Table]
    table_directories: list[str]  # the name of the directory in which each is stored by itself
    ranking: list[Standing]  # the best first
    verdict: str
    findings: list[str]
    command: str

    @property
    def ok(self) -> bool:
        return all(table.ok for table in self.tables)
