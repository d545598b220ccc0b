"""The join of several tables on the same data into one, with verdicts across them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from charbench.analysis.baselines import mark_baseline
from charbench.analysis.caveats import describe_comparison_limits
from charbench.analysis.differing_settings import NOTE_PREFIX, describe_differing_settings
from charbench.analysis.row_ordering import assign_labels
from charbench.analysis.run_lookup import find_variant_rows
from charbench.analysis.table_verdicts import LossReader, add_verdicts, choose_verdict_split
from charbench.data.corpus import Corpus
from charbench.errors import InputError
from charbench.experiment.display_names import resolve_display_names
from charbench.schema.budget import Budget, BudgetUnit
from charbench.schema.spec import Status
from charbench.schema.table import Row, Table
from charbench.text import format_list


def require_joinable(tables: Mapping[str, Table]) -> None:
    (first_name, first), *others = tables.items()
    for name, table in others:
        prefix = f"cannot join {first_name} and {name}"
        if table.data.digest != first.data.digest:
            raise InputError(f"{prefix}: they have different data, or another split of it")
        if (table.data.block, table.data.stride) != (first.data.block, first.data.stride):
            raise InputError(f"{prefix}: they were scored with a different --block or --stride")
        in_flops = any(
            Budget.parse(budget).unit is BudgetUnit.FLOPS for budget in first.budgets + table.budgets
        )
        if in_flops and table.flops_definition != first.flops_definition:
            raise InputError(f"{prefix}: a budget is in FLOPs, and their releases counted those differently")


def join_tables(
    tables: Mapping[str, Table],
    labels: Sequence[str],
    baseline: str | None,
    corpus: Corpus,
    read_losses: LossReader,
) -> Table:
    """Join `tables`, which are keyed by title, and compare the rows again. The rest is as for the flags."""
    table = _concatenate_tables(tables)
    if baseline:
        table = mark_baseline(table, find_variant_rows(table, baseline, "--baseline"))
    table = add_verdicts(replace(table, rows=_apply_labels(table.rows, labels)), corpus, read_losses)
    return replace(table, notes=list(dict.fromkeys(_merge_notes(tables, table))))


def _concatenate_tables(tables: Mapping[str, Table]) -> Table:
    """Return a table of all distinct rows, without comparisons. Only a single table keeps its baseline."""
    source_tables, rows = list(tables.values()), _disambiguate_labels(_deduplicate_rows(tables))
    if len(tables) > 1:
        rows = [replace(row, is_baseline=False) for row in rows]

    def merge_lists(name: str) -> list[Any]:
        return list(dict.fromkeys(value for table in source_tables for value in getattr(table, name)))

    sizes, budgets = sorted(merge_lists("sizes")), merge_lists("budgets")
    return Table(
        data=source_tables[0].data,
        budgets=budgets,
        sizes=sizes,
        variants=merge_lists("variants"),
        rows=assign_labels(rows, sizes, budgets),
        comparisons=[],
        verdict="",
        notes=[],
        problems=merge_lists("problems"),
        columns=_merge_columns(source_tables, [row for row in rows if row.status is Status.OK]),
        columns_chosen=all(table.columns_chosen for table in source_tables),
        command="\n".join(dict.fromkeys(table.command for table in source_tables)),
        from_python=merge_lists("from_python"),
        environments=merge_lists("environments"),
        flops_definition=max(table.flops_definition for table in source_tables),
        seed_counts=max((table.seed_counts for table in source_tables), key=len),
        evaluation=source_tables[0].evaluation if len(tables) == 1 else None,
        judged_metrics={
            name: higher for table in source_tables for name, higher in table.judged_metrics.items()
        },
    )


def _deduplicate_rows(tables: Mapping[str, Table]) -> list[tuple[str, Row]]:
    """Return (table title, row) pairs. Of rows with the same first run, keep the one with most seeds."""
    newest_definition = max(table.flops_definition for table in tables.values())
    unique_rows: dict[object, tuple[str, Row]] = {}
    for name, table in tables.items():
        repeats: Counter[object] = Counter()  # two rows of one table may have the same runs
        for row in table.rows:
            identity = row.runs[0].id, row.runs[0].val_loss, row.size, row.train_fraction
            repeats[identity] += 1
            key = identity, repeats[identity]
            if key not in unique_rows or row.seeds > unique_rows[key][1].seeds:
                unique_rows[key] = (
                    name,
                    row if table.flops_definition == newest_definition else _clear_flops(row),
                )
    return list(unique_rows.values())


def _clear_flops(row: Row) -> Row:
    return replace(row, flops=None, runs=[replace(run, flops=None) for run in row.runs])


def _disambiguate_labels(rows: list[tuple[str, Row]]) -> list[Row]:
    """Append the table title to each variant name that would give rows of several tables one label."""
    labels = Counter((row.name, row.size, row.budget, row.device, row.train_fraction) for _, row in rows)
    ambiguous = {name for (name, *_), count in labels.items() if count > 1}
    return [
        replace(row, display_name=f"{row.name} ({table})") if row.name in ambiguous else row
        for table, row in rows
    ]


def _apply_labels(rows: list[Row], labels: Sequence[str]) -> list[Row]:
    names = resolve_display_names(labels, (row.name for row in rows))
    return [replace(row, display_name=names.get(row.name, row.display_name)) for row in rows]


def _merge_columns(tables: list[Table], rows: list[Row]) -> list[str]:
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    seeds_differ = len({row.seeds for row in rows}) > 1
    if seeds_differ and "seeds" not in columns and not all(table.columns_chosen for table in tables):
        columns.append("seeds")
    return columns


def _merge_notes(tables: Mapping[str, Table], joined: Table) -> Iterator[str]:
    """Yield the caveats on comparing across `tables`, and then each table's own notes."""
    rows = joined.finished_rows
    if len(tables) > 1:
        yield f"This joins {format_list(list(tables))}. All rows were judged again."
        if choose_verdict_split(joined) == "test" and not all(row.tuned for row in rows if row.recipe):
            yield "Only some rows were tuned at length, which favours them. All are judged on test."
        if len({environment.harness for table in tables.values() for environment in table.environments}) > 1:
            yield "The tables were made by different versions of charbench."
    yield from describe_differing_settings(rows)
    yield from describe_comparison_limits(joined)
    for name, table in tables.items():
        superseded = set(describe_comparison_limits(table))
        for note in table.notes:
            if note not in superseded and not note.startswith(NOTE_PREFIX):
                is_shared = all(note in other.notes for other in tables.values())
                yield note if is_shared else f"In {name}: {note}"
