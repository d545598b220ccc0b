"""The tables of `bench eval`: a stored table's rows, with new losses and verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from charbench.analysis.caveats import describe_comparison_limits, describe_upper_bounds
from charbench.analysis.differing_settings import describe_differing_settings
from charbench.analysis.forms import get_presenter
from charbench.analysis.run_aggregation import aggregate_runs
from charbench.analysis.table_verdicts import LossReader, add_verdicts, choose_verdict_split
from charbench.data.corpus import Corpus
from charbench.experiment.study import FinishedRun, MetricValues
from charbench.schema.data_summary import NEW_VAL_SPLIT, DataSummary
from charbench.schema.table import Evaluation, EvaluationCell, EvaluationTarget, Table
from charbench.text import format_list

# By default, a table omits the columns that only repeat those of its source.
_TRAINING_COLUMNS = ("train_tokens_per_s", "train_seconds", "engine")
_SAMPLE_COLUMNS = ("sample_tokens_per_s", "overlap", "overlap_exact", "longest_copy")

RescoredRuns = list[list[FinishedRun]]
"""The new runs of each finished row of a table."""


def replace_runs(
    source: Table, data: DataSummary, runs: RescoredRuns, metrics: MetricValues, has_new_samples: bool
) -> Table:
    """Return the finished rows of `source` with their new `runs`, in a table that has yet to be judged."""
    rows = [
        replace(row, **aggregate_runs(row_runs, metrics))
        for row, row_runs in zip(source.finished_rows, runs, strict=True)
    ]
    missing = {name for row in source.rows for name in row.metrics} - metrics.by_name.keys()
    if not source.columns_chosen:
        missing |= {*_TRAINING_COLUMNS, *(() if has_new_samples else _SAMPLE_COLUMNS)}
        missing |= {"test_loss"} if not data.part_tokens["test"] else set()
        missing |= {"train_loss"} if all(row.train_loss is None for row in rows) else set()
    return replace(
        source,
        name=None,
        data=data,
        rows=rows,
        problems=metrics.problems,
        columns=[name for name in source.columns if name not in missing],
        judged_metrics={
            name: higher for name, higher in source.judged_metrics.items() if name not in missing
        },
    )


def link_tables(tables: Sequence[Table], targets: list[EvaluationTarget], source_title: str) -> list[Table]:
    """Give each row its results in all `tables`, whose rows must still be in the same order."""
    cells = [
        [EvaluationCell(row.status, row.val_loss, row.spread.get("val_loss")) for row in rows]
        for rows in zip(*(table.rows for table in tables), strict=True)
    ]
    return [
        replace(
            table,
            evaluation=Evaluation(source_title, target, targets),
            rows=[
                replace(row, evaluations=row_cells) for row, row_cells in zip(table.rows, cells, strict=True)
            ],
        )
        for table, target in zip(tables, targets, strict=True)
    ]


def judge_rescored_table(table: Table, source: Table, corpus: Corpus, read_losses: LossReader) -> Table:
    table = add_verdicts(table, corpus, read_losses)
    return replace(table, notes=list(dict.fromkeys(_collect_notes(table, source))))


def _collect_notes(table: Table, source: Table) -> Iterator[str]:
    assert table.evaluation
    data = table.data
    yield f"Nothing was trained. These are the models of the table {table.evaluation.source}."
    if data.split == NEW_VAL_SPLIT:
        yield from (f"Trained on: {description}" for description in source.data.sources)
        yield f"Of the new data, {data.val_in_train:.1%} of the {get_presenter(data.form).repeated_data}."
        if data.skipped_fraction:
            fraction = f"{data.skipped_fraction:.2%}" if data.skipped_fraction >= 1e-4 else "under 0.01%"
            yield f"Left out for all rows, as they are not in the alphabet: {fraction} of its characters."
    if data.block != source.data.block:
        yield f"The models were made for blocks of {source.data.block:,}."
    if choose_verdict_split(table) == "test":
        yield "Settings or weights were selected on val, so the verdicts use test."
    if failed := [row.label for row in source.rows if row.error]:
        yield f"Left out, as they have no trained model: {format_list(failed)}."
    yield from describe_upper_bounds(table.finished_rows)
    yield from describe_differing_settings(table.finished_rows)
    yield from describe_comparison_limits(table)
