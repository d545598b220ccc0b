"""Checks for a table that has no checksum, as releases 0.1.0 and 0.2.0 wrote them."""

import math
from collections.abc import Iterator
from statistics import fmean, stdev

from charbench.schema.run_metrics import RUN_METRICS
from charbench.schema.table import LOSS_METRIC, Row, Run, Table
from charbench.storage.files import CorruptFileError
from charbench.storage.store import Store

_LOSS_TOLERANCE = 1e-5  # relative; a comparison sums the losses of the items in another order


def find_inconsistencies(table: Table, store: Store) -> Iterator[str]:
    """Yield a description of each value that contradicts the table, or its run's record in `store`."""
    for row in table.rows:
        yield from _check_statistics(row)
        for run in row.runs:
            yield from _check_against_record(row, run, store)
    yield from _check_comparisons(table)


def _check_statistics(row: Row) -> Iterator[str]:
    values = {name: (getattr(row, name), [getattr(run, name) for run in row.runs]) for name in RUN_METRICS}
    values["bits_per_char"] = row.bits_per_char, [run.bits_per_char for run in row.runs]
    for name, mean in row.metrics.items():
        values.setdefault(name, (mean, [run.metrics.get(name) for run in row.runs]))
    for name, (mean, seed_values) in values.items():
        if mean is None or not seed_values or None in seed_values:
            continue
        is_rounded = name in RUN_METRICS and RUN_METRICS[name].is_integer
        if not math.isclose(
            mean, round(fmean(seed_values)) if is_rounded else fmean(seed_values), abs_tol=1e-12
        ):
            yield f"the {name} of {row.label} is not the mean of its runs"
        spread = row.spread.get(name) if len(seed_values) > 1 else None
        if spread is not None and not math.isclose(spread, stdev(seed_values), abs_tol=1e-12):
            yield f"the spread of the {name} of {row.label} is not that of its runs"


def _check_against_record(row: Row, run: Run, store: Store) -> Iterator[str]:
    if not store.has_run(run.id):
        return
    try:
        record = store.load_record(run.id)
    except CorruptFileError:
        return
    # A run that was deleted and trained again has the same id, but other timings.
    if record.clocks != run.clocks and record.train_tokens_per_s != run.train_tokens_per_s:
        return
    values = {name: (getattr(run, name), getattr(record, name)) for name in RUN_METRICS}
    values |= {"seed": (run.seed, record.spec.seed), "recipe": (row.recipe, record.spec.recipe)}
    values |= {
        f"option {name}": (row.options.get(name), value) for name, value in record.spec.options.items()
    }
    for name, (table_value, record_value) in values.items():
        if table_value is not None and record_value is not None and table_value != record_value:
            yield f"the {name} of {row.label} is not that of the stored run {run.id}"


def _check_comparisons(table: Table) -> Iterator[str]:
    for pair in table.comparisons:
        if not (0 <= pair.a < len(table.rows) and 0 <= pair.b < len(table.rows)):
            yield f"there are no rows {pair.a} and {pair.b} to compare"
        elif pair.figure == LOSS_METRIC:
            rows = table.rows[pair.a], table.rows[pair.b]
            first, second = (getattr(row, f"{pair.split}_loss", None) or 0.0 for row in rows)
            tolerance = _LOSS_TOLERANCE * max(1, first, second, abs(pair.high))
            estimates = pair.difference, (pair.low + pair.high) / 2
            if any(abs(first - second - estimate) > tolerance for estimate in estimates):
                yield f"the comparison of {rows[0].label} and {rows[1].label} does not match their losses"
