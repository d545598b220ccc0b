"""The ranking of a suite's rows over its data sets, and where their order changes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean, geometric_mean

from scipy.stats import rankdata

from charbench.analysis.row_ordering import assign_labels
from charbench.schema.suite import Standing
from charbench.schema.table import LOSS_METRIC, Table, Verdict
from charbench.text import format_count, format_list

_MIN_LOSS = 1e-6  # so that a ratio of losses is finite
_MAX_LISTED_CHANGES = 10


def rank_suite(tables: list[Table]) -> list[Standing]:
    """Return the rows by mean rank, on which no data set's scale has any effect."""
    indexes_by_table = [
        {label: index for index, label in enumerate(_list_shared_labels(table))} for table in tables
    ]
    labels = list(dict.fromkeys(label for indexes in indexes_by_table for label in indexes))
    losses = [
        [_get_loss(table, indexes.get(label)) for label in labels]
        for table, indexes in zip(tables, indexes_by_table, strict=True)
    ]
    ranks, lowest_losses = list(map(rankdata, losses)), list(map(min, losses))
    standings = []
    for position, label in enumerate(labels):
        ratios = [column[position] / lowest for column, lowest in zip(losses, lowest_losses, strict=True)]
        standings.append(
            Standing(
                label,
                fmean(column[position] for column in ranks),
                geometric_mean(ratios) if all(map(math.isfinite, ratios)) else None,
                ratios.count(1),
                [indexes.get(label) for indexes in indexes_by_table],
            )
        )
    return sorted(
        standings, key=lambda standing: (standing.mean_rank, standing.mean_relative_loss or math.inf)
    )


def _list_shared_labels(table: Table) -> list[str]:
    """Return the rows' labels without the matched widths and default budgets, which follow from the data."""
    rows = [replace(row, matched={}) for row in table.rows]
    return [
        row.label for row in assign_labels(rows, table.sizes, table.budgets if table.budget_chosen else [])
    ]


def _get_loss(table: Table, index: int | None) -> float:
    if index is None or table.rows[index].error:
        return math.inf
    return max(_MIN_LOSS, table.judged_loss(table.rows[index]))


def describe_ranking(tables: Mapping[str, Table], ranking: list[Standing]) -> tuple[str, list[str]]:
    """Return the verdict on a suite, and a finding for each pair of rows whose order clearly changes."""
    best = ranking[0]
    if not any(table.finished_rows for table in tables.values()):
        return "No model finished.", []
    leaders = [standing.label for standing in ranking if standing.mean_rank == best.mean_rank]
    verdict = f"Over {format_count(len(tables), 'data set')}, {format_list(leaders)} "
    if len(leaders) == 1:
        verdict += f"has the best mean rank, {best.mean_rank:.3g}, and the lowest loss on {best.wins}."
    else:
        verdict += f"share the best mean rank, {best.mean_rank:.3g}."
    changes = list(_describe_order_changes(tables, ranking))
    if not changes:
        has_verdicts = any(
            pair.verdict is not Verdict.TOO_CLOSE for table in tables.values() for pair in table.comparisons
        )
        return verdict + " No two models clearly change places." * (has_verdicts and len(tables) > 1), []
    findings = [f"Also, {change}" for change in changes[1:_MAX_LISTED_CHANGES]]
    if len(changes) > _MAX_LISTED_CHANGES:
        findings.append(
            f"The order changes for {format_count(len(changes) - _MAX_LISTED_CHANGES, 'more pair')}."
        )
    return f"{verdict} The order changes: {changes[0]}", findings


def _describe_order_changes(tables: Mapping[str, Table], ranking: list[Standing]) -> Iterator[str]:
    """Yield each pair in which each row clearly beats the other on some data set, the best rows first."""
    titles_by_win = defaultdict(list)  # by the positions in `ranking` of the winner and the loser
    for table_index, (title, table) in enumerate(tables.items()):
        positions = {standing.rows[table_index]: position for position, standing in enumerate(ranking)}
        for pair in table.comparisons:
            if pair.figure == LOSS_METRIC and pair.verdict is not Verdict.TOO_CLOSE:
                winner, loser = (pair.a, pair.b) if pair.verdict is Verdict.BETTER else (pair.b, pair.a)
                titles_by_win[positions[winner], positions[loser]].append(title)
    for first, second in sorted(titles_by_win):
        if first < second and (second, first) in titles_by_win:
            wins, losses = (format_list(titles_by_win[pair]) for pair in ((first, second), (second, first)))
            names = ranking[first].label, ranking[second].label
            yield f"{names[0]} beats {names[1]} on {wins}, but loses to it on {losses}."
