"""Loading stored models and comparing stored tables. Only loading a model imports torch."""

import os
from collections.abc import Iterable
from typing import Any

from charbench.analysis.run_lookup import find_best_run
from charbench.api.results import Changes, Results
from charbench.api.tables import TableLocation, load_results
from charbench.errors import InputError
from charbench.experiment.settings.conversion import convert_setting
from charbench.plugins.sources import find_sources
from charbench.schema.changes import Thresholds
from charbench.schema.record import RunRecord
from charbench.storage.files import read_skipping_corrupt
from charbench.storage.store import Store
from charbench.storage.suites import find_suite
from charbench.storage.tables import DEFAULT_DIRECTORY, find_run, read_table
lazy from charbench.analysis.regressions import compare_tables
lazy from charbench.api.running import to_model
lazy from charbench.worker.trained import TrainedModel, load_trained_model


def load_model(
    model: Any,
    out: TableLocation = DEFAULT_DIRECTORY,
    plugin: Iterable[TableLocation] | TableLocation = (),
    table: TableLocation | None = None,
) -> TrainedModel:
    """Load a trained model for sampling and scoring.

    `model` is a run id, or a name, variant or factory. The latter select the best seed in `table`, or by
    default in the newest table that has the model.
    """
    if isinstance(model, str):
        name, python_models = model, []
    else:
        python_models = [to_model(model)]
        name = python_models[0].label
    store, record = _find_record(name, out, table)
    record = store.load_run(record.origin) if record.origin else record
    sources = find_sources(convert_setting("plugin", plugin), python_models)

    return load_trained_model(
        record, store.load_corpus(record.spec.data), store.read_tensors(record.id), sources
    )


def _find_record(name: str, out: TableLocation, table: TableLocation | None) -> tuple[Store, RunRecord]:
    store = Store(out)
    if table is None:
        tables = read_skipping_corrupt(store.list_trained_tables(), read_table)
        run = name if store.has_run(name) else find_best_run(tables, name, str(out)).id
        return store, store.load_run(run)
    results = load_results(table, out=out)
    matching_runs = (run for row in results.rows for run in row.runs if run.id == name)
    return find_run(next(matching_runs, None) or find_best_run([results], name, "that table"), results.stores)


def compare(
    base: TableLocation,
    new: TableLocation,
    *,
    out: TableLocation = DEFAULT_DIRECTORY,
    max_slowdown: float = Thresholds.slowdown,
    max_loss_increase: float = Thresholds.loss,
    max_params_increase: float | None = None,
    max_memory_increase: float | None = None,
) -> Changes:
    """Return the changes from the table `base` to the table `new`. `ok` is False if anything regressed."""
    thresholds = Thresholds(max_slowdown, max_loss_increase, max_params_increase, max_memory_increase)
    for location in (base, new):
        if not isinstance(location, Results) and find_suite(location, out):
            raise InputError(
                f"{os.fspath(location)} is a suite; compare the tables of each data set by themselves"
            )
    tables = load_results(base, out=out), load_results(new, out=out)
    return Changes(**vars(compare_tables(*tables, thresholds)))
