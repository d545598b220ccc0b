"""The steps of `bench eval`: load the table and the new data, score each run again, and store the tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from charbench.analysis.rescored_tables import judge_rescored_table, link_tables, replace_runs
from charbench.api.results import Evaluations, Results, save_results
from charbench.api.tables import TableLocation, add_variant_order, get_table_title, load_results
from charbench.data.corpus import Corpus
from charbench.data.reading.files import format_path
from charbench.errors import InputError
from charbench.executors.local import LocalExecutor
from charbench.experiment.dataset import apply_scoring_window, load_new_val
from charbench.experiment.discovery import SLOW_PLUGIN_TIMEOUT, discover_plugins, get_plugin_timeout
from charbench.experiment.inputs import load_dataset
from charbench.experiment.metrics import measure_metrics
from charbench.experiment.progress import ProgressDisplay
from charbench.experiment.rescoring import Rescorer, RescoringTarget
from charbench.experiment.settings.config import read_config
from charbench.experiment.settings.data_paths import is_path
from charbench.experiment.settings.evaluation import EvalSettings
from charbench.experiment.study import FinishedRun, MetricValues
from charbench.plugins.catalog import Catalog
from charbench.plugins.sources import PluginSource
from charbench.schema.data_summary import DataSummary
from charbench.schema.record import RunRecord
from charbench.schema.table import EvaluationTarget, Table
from charbench.storage.files import CorruptFileError
from charbench.storage.tables import find_run, find_trained_table


@dataclass(frozen=True)
class _Target:
    """The data and the window of one new table."""

    name: str
    corpus: Corpus
    data: DataSummary
    is_new: bool


def evaluate_table(
    location: TableLocation | None,
    settings: EvalSettings,
    sources: list[PluginSource],
    local: LocalExecutor,
    quiet: bool,
) -> Evaluations:
    source, shared = _load_source(location, settings), settings.shared
    store, title = source.store, get_table_title(source)
    try:
        corpus = store.load_corpus(source.data.digest)
        records = {run.id: find_run(run, [store])[1] for row in source.finished_rows for run in row.runs}
    except CorruptFileError as error:
        raise InputError(f"scoring {title} again needs its stored runs and data, but {error}") from None
    find_plugins = cache(partial(discover_plugins, local, sources, shared.timeout))
    targets = list(_load_targets(source, corpus, settings, find_plugins, local))
    rescorer = Rescorer(store, find_plugins(), local, ProgressDisplay(quiet), settings.device, shared.timeout)

    tables = [_rescore_table(source, records, target, rescorer, settings) for target in targets]
    tables = link_tables(
        tables, [EvaluationTarget(target.name, target.data.block) for target in targets], title
    )
    stored_tables = []
    for table, target in zip(tables, targets, strict=True):
        table = judge_rescored_table(
            table, source, target.corpus, lambda run, split: store.load_item_losses(run.id, split)
        )
        stored_tables.append(
            save_results(replace(table, command=settings.format_command(title)), None, store)
        )
    return Evaluations(stored_tables)


def _load_source(location: TableLocation | None, settings: EvalSettings) -> Results:
    shared = settings.shared
    source = load_results(find_trained_table(shared.out if location is None else location, shared.out))
    if source.evaluation:
        raise InputError(
            f"{get_table_title(source)} is itself a table of `bench eval`; name {source.evaluation.source}"
        )
    if not source.finished_rows:
        raise InputError(f"{get_table_title(source)} has no finished row to score")
    source = load_results(source, label=shared.label, columns=shared.columns, baseline=shared.baseline)
    return add_variant_order(source)


def _load_targets(
    source: Results,
    corpus: Corpus,
    settings: EvalSettings,
    find_plugins: Callable[[], Catalog],
    local: LocalExecutor,
) -> Iterator[_Target]:
    """Yield a target for each data set and block. Without --on, the data is the table's own."""
    windows = [
        apply_scoring_window(
            source.data,
            block,
            settings.stride or (source.data.stride if block == source.data.block else None),
        )
        for block in settings.blocks or [source.data.block]
    ]
    if not settings.on:
        yield from (_Target("val", corpus, data, is_new=False) for data in windows)
    reading, config_path = settings.shared, source.path.with_name("config.toml")
    if config_path.is_file() and read_config(config_path).get("lowercase"):
        reading = replace(reading, lowercase=True)
    for data_source in settings.on:
        datasets = {}
        if isinstance(data_source, str) and not is_path(data_source, Path()):
            datasets[data_source] = load_dataset(data_source, find_plugins(), local, reading.timeout)
        new_corpus, data = load_new_val(corpus, data_source, reading, datasets)
        name = format_path(data_source) if isinstance(data_source, str) else "data from Python"
        for window in windows:
            yield _Target(
                name, new_corpus, replace(data, block=window.block, stride=window.stride), is_new=True
            )


def _rescore_table(
    source: Results,
    records: dict[str, RunRecord],
    target: _Target,
    rescorer: Rescorer,
    settings: EvalSettings,
) -> Table:
    store, catalog, data = rescorer.store, rescorer.catalog, target.data
    entries = [catalog.metrics[name] for name in catalog.metrics.list_names()]
    timeout = get_plugin_timeout(rescorer.timeout, SLOW_PLUGIN_TIMEOUT)
    title, whole = EvaluationTarget(target.name, data.block).title, target.corpus
    rescorer.display.log_completion(f"Scoring {title}")
    if target.is_new:
        whole = store.save_corpus(whole)
    new_runs, metrics = dict[str, FinishedRun](), []
    for fraction in source.train_fractions:
        corpus = whole if fraction == 1 else store.save_corpus(whole.take_train_fraction(fraction))
        rows = [row for row in source.finished_rows if row.train_fraction == fraction]
        runs = [(row.label, records[run.id]) for row in rows for run in row.runs]
        rescoring = RescoringTarget(
            corpus if target.is_new else None, data.block, data.stride, settings.samples
        )
        finished = rescorer.rescore_runs(runs, rescoring, title)
        new_runs |= finished
        new_records = (run.record for run in finished.values() if run.record)
        metrics.append(measure_metrics(entries, new_records, corpus, store, rescorer.local, timeout))
    runs_by_row = [[new_runs[run.id] for run in row.runs] for row in source.finished_rows]
    return replace_runs(source, data, runs_by_row, MetricValues.merge(metrics), bool(settings.samples))
