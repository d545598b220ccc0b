"""The columns that a table can have, and the formatting of their values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from charbench.analysis.row_settings import ROW_SETTINGS, get_row_settings
from charbench.analysis.verdict_text.tables import describe_delta
from charbench.contract import Value
from charbench.errors import make_unknown_name_error
from charbench.schema.run_metrics import RUN_METRICS, NumberFormat
from charbench.schema.table import Row, Table
from charbench.schema.variant import format_value
from charbench.text import format_percent, format_si


@dataclass(frozen=True)
class Column:
    name: str  # also its key in JSON
    header: str
    format: Callable[[Any], str] = str
    align: str = "r"
    read: Callable[[Row], Value] | None = None  # for a value that is neither a row's attribute nor a metric

    def get_value(self, row: Row) -> Value:
        if self.read:
            return self.read(row)
        return getattr(row, self.name) if self.name in _ROW_COLUMNS else row.metrics.get(self.name)

    def format_cell(self, row: Row) -> str:
        value = self.get_value(row)
        if value is None:
            return "-"
        text = self.format(value)
        if row.upper_bound and self.format is FORMATTERS[NumberFormat.LOSS]:
            text = "≤" + text
        if self.has_spread and self.name in row.spread:
            return f"{text}±{self.format_spread(row.spread[self.name])}"
        return text

    @property
    def has_spread(self) -> bool:
        """True if cells include the standard deviation over seeds: held-out losses and plugin metrics."""
        return self.name in _HELD_OUT_LOSSES or not (self.read or self.name in _ROW_COLUMNS)

    def format_spread(self, spread: float) -> str:
        return f"{spread:.2g}" if self.format is _format_metric else self.format(spread)


def _format_metric(value: float) -> str:
    return f"{value:.4g}"


def _format_seconds(value: float) -> str:
    """Format a duration with about three significant digits."""
    if value < 0.005:
        return "<.01s"
    if value < 9.995:
        return f"{value:.2f}s"
    return f"{value:.1f}s" if value < 99.95 else f"{value:.0f}s"


def _get_setting(name: str, row: Row) -> Value:
    return get_row_settings(row).get(name)


FORMATTERS: dict[NumberFormat, Callable[[Any], str]] = {
    NumberFormat.COUNT: "{:,.0f}".format,
    NumberFormat.SI: format_si,
    NumberFormat.LOSS: "{:.3f}".format,
    NumberFormat.PERCENT: "{:.1%}".format,
    NumberFormat.SECONDS: _format_seconds,
    NumberFormat.BYTES: lambda size: f"{size / 2**20:.0f} MB",
}

_ROW_COLUMNS = {
    column.name: column
    for column in (
        Column("model", "model", align="l"),
        Column("device", "device", align="l"),
        Column("budget", "budget"),
        *(
            Column(name, metric.header, FORMATTERS[metric.number_format])
            for name, metric in RUN_METRICS.items()
        ),
        Column("engine", "engine", align="l"),
        Column("status", "status", align="l"),
        Column("seeds", "seeds"),
        Column("cached", "cached", lambda cached: "yes" if cached else "no", align="l"),
        Column("tokenizer", "tokenizer", align="l"),
        Column("threads", "threads"),
        Column("precision", "precision", align="l"),
        Column("train_fraction", "fraction\nof train", format_percent),
    )
}
TRAILING_COLUMNS = (
    "longest_copy",
    "tokenizer",
    "threads",
    "precision",
    "upper_bound",
    "resumed_tokens",
    "kept_tokens",
    "train_fraction",
)
"""In a CSV file these come after all others, whose positions programs may rely on."""

SETTING_COLUMNS = {
    name: Column(name, name.replace("_", "\n", 1), format_value, read=partial(_get_setting, name))
    for name in ROW_SETTINGS
    if name not in _ROW_COLUMNS
}

_HELD_OUT_LOSSES = ("val_loss", "test_loss")
_BUILT_IN_METRICS = {
    "bits_per_char": Column("bits_per_char", "val bits\na char", FORMATTERS[NumberFormat.LOSS]),
    "distinct": Column("distinct", "distinct\nsamples", FORMATTERS[NumberFormat.PERCENT]),
}


def list_shown_columns(table: Table) -> list[Column]:
    """Return the columns of `table`, with the differences from its baseline after the held-out losses."""
    columns = get_columns(table.columns, table)
    if table.has_baseline:
        loss_indexes = [index for index, column in enumerate(columns) if column.name in _HELD_OUT_LOSSES]
        end = loss_indexes[-1] + 1 if loss_indexes else len(columns)
        columns[end:end] = [
            Column("delta", f"{table.judged_on} loss\n- baseline", "{:+.3f}".format, read=_get_delta),
            Column("delta_interval", "95% interval", read=_format_delta_interval),
            Column("delta_verdict", "verdict", align="l", read=describe_delta),
        ]
    return columns


def _get_delta(row: Row) -> float | None:
    return row.delta.value if row.delta else None


def _format_delta_interval(row: Row) -> str | None:
    return f"{row.delta.low:+.3f} to {row.delta.high:+.3f}" if row.delta else None


def get_columns(names: Iterable[str], table: Table) -> list[Column]:
    """Return the `model` column, then those in `names`. A plugin metric overrides a same-named setting."""
    metrics = {name for row in table.rows for name in row.metrics}
    known = {name: column for name, column in SETTING_COLUMNS.items() if name not in metrics}
    known |= _BUILT_IN_METRICS | _ROW_COLUMNS
    return [
        known.get(name) or Column(name, name, _format_metric) for name in dict.fromkeys(["model", *names])
    ]


def list_all_columns(table: Table) -> list[Column]:
    """Return all columns of `table` except TRAILING_COLUMNS and SETTING_COLUMNS."""
    names = [name for name in _ROW_COLUMNS if name not in TRAILING_COLUMNS]
    return get_columns([*names, *(name for row in table.rows for name in row.metrics)], table)


def require_columns(names: Iterable[str], metrics: Iterable[str]) -> None:
    known = {*_ROW_COLUMNS, *SETTING_COLUMNS, *metrics}
    for name in names:
        if name not in known:
            raise make_unknown_name_error("column", name, known)
