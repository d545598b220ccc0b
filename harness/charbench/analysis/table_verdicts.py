"""Labelling, ordering and comparing a table's rows, for a new, a joined or a rescored table."""

from collections.abc import Callable
from dataclasses import replace

from charbench.analysis.row_comparison import ComparisonSettings, RowComparator
from charbench.analysis.row_ordering import assign_labels, rank_rows
from charbench.data.arrays import Floats
from charbench.data.corpus import Corpus
from charbench.schema.data_summary import NEW_VAL_SPLIT
from charbench.schema.table import LOSS_METRIC, Delta, Row, Run, Table

LossReader = Callable[[Run, str], Floats]
"""A function that returns a run's loss on each unit of a split."""


def add_verdicts(table: Table, corpus: Corpus, read_losses: LossReader) -> Table:
    """Return `table` with its rows labelled and ordered, and with new comparisons and verdicts."""
    table, _ = _arrange_rows(table)
    result = _build_comparator(table, corpus, read_losses).compare_rows()
    deltas = {
        pair.a: Delta(pair.difference, pair.low, pair.high, pair.verdict, pair.reason, baseline=pair.b)
        for pair in result.comparisons
        if table.has_baseline and pair.figure == LOSS_METRIC
    }
    rows = [replace(row, delta=deltas.get(index)) for index, row in enumerate(table.rows)]
    return replace(table, rows=rows, **vars(result))


def find_undecided_rows(table: Table, corpus: Corpus, read_losses: LossReader) -> list[int]:
    """Return the indexes in `table.rows` of the rows whose verdicts more seeds would resolve."""
    table, order = _arrange_rows(table)
    selected = _build_comparator(table, corpus, read_losses).find_rows_needing_seeds()
    return sorted(order[index] for index in selected)


def choose_verdict_split(table: Table) -> str:
    """Return "test" if any row's settings or weights were selected on the table's val, and else "val"."""
    has_used_val = table.data.split != NEW_VAL_SPLIT and any(map(_was_selected_on_val, table.finished_rows))
    return "test" if has_used_val else "val"


def _was_selected_on_val(row: Row) -> bool:
    return bool(row.recipe and row.recipe.keep == "best") or any(trial.split == "val" for trial in row.trials)


def _arrange_rows(table: Table) -> tuple[Table, list[int]]:
    """Return the table in its final order, and the index that each of its rows had before."""
    rows = assign_labels(table.rows, table.sizes, table.budgets)
    order = rank_rows(table)
    return replace(table, rows=[rows[index] for index in order]), order


def _build_comparator(table: Table, corpus: Corpus, read_losses: LossReader) -> RowComparator:
    split = choose_verdict_split(table)
    settings = ComparisonSettings(
        split,
        corpus.splits[split].units,
        corpus.form,
        table.sizes,
        table.budgets,
        table.seed_counts or [max(row.seeds for row in table.rows)],  # release 0.1.0 stored none
        table.judged_metrics,
        table.has_baseline,
    )
    return RowComparator(table.finished_rows, settings, lambda run: read_losses(run, split))
