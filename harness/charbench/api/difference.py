"""Finding where two stored rows' losses differ."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from charbench.analysis.loss_difference import RowLosses, explain_difference
from charbench.analysis.run_lookup import find_finished_row, has_row
from charbench.api.results import Results
from charbench.api.running import AnyModel, to_model
from charbench.api.tables import TableLocation, load_results
from charbench.data.token_losses import TokenLosses, read_token_losses
from charbench.errors import InputError
from charbench.executors.local import LocalExecutor
from charbench.experiment.discovery import discover_plugins
from charbench.experiment.progress import ProgressDisplay
from charbench.experiment.rescoring import Rescorer, RescoringTarget
from charbench.experiment.settings.conversion import convert_setting
from charbench.plugins.sources import PluginSource, find_sources
from charbench.report.difference import render_difference
from charbench.schema.difference import LossDifference
from charbench.schema.record import RunRecord
from charbench.schema.table import Row
from charbench.storage.files import CorruptFileError, read_skipping_corrupt
from charbench.storage.store import Store
from charbench.storage.tables import DEFAULT_DIRECTORY, find_run, find_trained_table, save_difference


@dataclass(frozen=True, kw_only=True, repr=False)
class Difference(LossDifference):
    """Where two rows' val losses differ. Its attributes, except `table`, are the keys of `--format json`."""

    table: Results

    def render(self, format: str = "table") -> str:
        return render_difference(self, convert_setting("format", format))

    def __repr__(self) -> str:
        return self.render()


def diff(
    a: AnyModel,
    b: AnyModel,
    table: TableLocation | None = None,
    *,
    out: TableLocation = DEFAULT_DIRECTORY,
    plugin: Iterable[TableLocation] | TableLocation = (),
    quiet: bool = False,
) -> Difference:
    """Return where the val loss of the row `a` differs from that of `b`, and store that for the report.

    The default `table` is the newest of `bench run` that has both. A plugin or a factory is needed only for
    runs of release 0.2.0 or earlier, which are first scored again.
    """
    factories = [to_model(model) for model in (a, b) if not isinstance(model, str)]
    names = [model if isinstance(model, str) else to_model(model).label for model in (a, b)]
    results = _find_table(names, out) if table is None else load_results(table, out=out)
    rows = [find_finished_row(results, name) for name in names]
    if rows[0] is rows[1]:
        raise InputError(f"{names[0]} and {names[1]} are the same row; name two")
    sources = find_sources(convert_setting("plugin", plugin), factories)
    try:
        sides = _load_losses(rows, results, sources, quiet)
        corpus = results.store.load_corpus(results.data.digest)
        corpus = corpus.take_train_fraction(max(row.train_fraction for row in rows))
    except CorruptFileError as error:
        raise InputError(f"a diff needs the table's stored runs and data, but {error}") from None
    difference = Difference(**vars(explain_difference(results, sides, corpus)), table=results)
    if not results.joined:
        save_difference(results.path, difference, difference.render("json"))
    return difference


def _find_table(names: list[str], out: TableLocation) -> Results:
    """Return the newest trained table that has all `names`, or else the newest, whose rows an error lists."""
    tables = read_skipping_corrupt(Store(out).list_trained_tables(), load_results)
    matching = (table for table in tables if all(has_row(table, name) for name in names))
    return next(matching, None) or load_results(find_trained_table(out, out))


def _load_losses(
    rows: list[Row], results: Results, sources: list[PluginSource], quiet: bool
) -> list[RowLosses]:
    stored = {run.id: (row.label, *find_run(run, results.stores)) for row in rows for run in row.runs}
    token_losses: dict[str, TokenLosses] = {}
    outdated: dict[Store, list[tuple[str, RunRecord]]] = {}
    for run_id, (label, store, record) in stored.items():
        if losses := read_token_losses(store.get_tensors_path(run_id)):
            token_losses[run_id] = losses
        else:
            outdated.setdefault(store, []).append((label, record))
    for store, runs in outdated.items():
        token_losses |= _rescore_runs(runs, store, sources, quiet)
    return [
        RowLosses(
            row,
            [stored[run.id][1].load_item_losses(run.id, "val") for run in row.runs],
            [token_losses[run.id] for run in row.runs],
        )
        for row in rows
    ]


def _rescore_runs(
    runs: list[tuple[str, RunRecord]], store: Store, sources: list[PluginSource], quiet: bool
) -> dict[str, TokenLosses]:
    """Return the token losses of `runs`, which stored none, by run id."""
    with closing(LocalExecutor()) as local:
        rescorer = Rescorer(store, discover_plugins(local, sources), local, ProgressDisplay(quiet), "cpu")
        rescored = rescorer.rescore_runs(runs, RescoringTarget(), "scoring by character")
    token_losses = {}
    for label, record in runs:
        run = rescored[record.id]
        if run.failure:
            raise InputError(f"{label} could not be scored by character: {run.failure.message}")
        losses = read_token_losses(store.get_tensors_path(run.id))
        assert losses
        token_losses[record.id] = losses
    return token_losses
