"""The verdict and the findings of a table with one ranking, or with one per size and budget."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from charbench.analysis.scaling import GroupLeaders, OrderChange, RowGroup
from charbench.analysis.verdict_text.leader import format_verdict
from charbench.analysis.verdicts import ComparisonIndex, LeaderComparison
from charbench.schema.table import Row, TieReason
from charbench.text import format_list, format_percent

NO_ORDER_CHANGE = "No two models clearly change places."


def describe_group(
    rows: Sequence[Row], group: RowGroup, ranking: LeaderComparison, lowest_first: bool = True
) -> str:
    """Return the verdict within `group`, prefixed with the group's name if it has one."""
    if not group.is_named:
        return format_verdict(ranking, {index: rows[index].label for index in group.rows}, lowest_first)
    verdict = format_verdict(ranking, {index: rows[index].architecture for index in group.rows}, lowest_first)
    return f"At {_format_group_names([group])}: {re.sub('^On ', 'on ', verdict)}"


def describe_groups(
    rows: Sequence[Row], leaders: GroupLeaders, pairs: ComparisonIndex, split: str
) -> tuple[str, list[str]]:
    """Return the verdict on the loss across several groups, and the findings for each group."""
    if not leaders:
        return "No size and budget has two finished rows to compare.", []
    findings = [describe_group(rows, group, ranking) for group, ranking in leaders]
    findings += _describe_unresized_rows(rows, leaders, pairs)
    return f"On {split} loss, {'; '.join(_describe_leaders(rows, leaders))}.", findings


def describe_order_change(rows: Sequence[Row], change: OrderChange) -> str:
    first, second = (rows[index].architecture for index in change.reversal.first)
    wins, losses = _format_group_names(change.first_groups), _format_group_names(change.second_groups)
    return f"The order changes: {first} beats {second} at {wins}, but loses to it at {losses}."


def describe_overtaking(
    rows: Sequence[Row], losses: Sequence[float], pairs: ComparisonIndex
) -> Iterator[str]:
    """Yield the fraction of train from which the best network stays ahead of the best count model."""
    best_rows: dict[float, dict[bool, int]] = defaultdict(dict)  # by fraction, then by `is_count_model`
    for index in sorted(range(len(rows)), key=losses.__getitem__):
        best_rows[rows[index].train_fraction].setdefault(rows[index].is_count_model, index)
    contests = [
        (fraction, best[False], best[True]) for fraction, best in sorted(best_rows.items()) if len(best) == 2
    ]
    if len(contests) < 2:
        return
    leading = list(takewhile(lambda contest: losses[contest[1]] < losses[contest[2]], reversed(contests)))
    fraction, network, counts = leading[-1] if leading else contests[-1]
    if not leading:
        opening = "No network overtakes the counts"
    elif len(leading) == len(contests):
        opening = "The best network is ahead of the counts at every size"
    else:
        previous = format_percent(contests[-len(leading) - 1][0])
        opening = (
            f"The networks overtake the counts between {previous} and {format_percent(fraction)} of train"
        )
    gap = f"{abs(losses[network] - losses[counts]):.3f} {'below' if leading else 'above'}"
    caveat = "" if pairs.is_significant(network, counts) else ", which is too close to call"
    yield (
        f"{opening}: at {format_percent(fraction)}, {rows[network].architecture} is {gap} "
        f"{rows[counts].architecture}{caveat}."
    )


def _describe_leaders(rows: Sequence[Row], leaders: GroupLeaders) -> Iterator[str]:
    groups_by_clause = defaultdict(list)
    for group, ranking in leaders:
        beats_all = len(ranking.beaten_rows) == len(ranking.comparisons)
        verb = "is best" if beats_all else "leads, but not clearly,"
        clause = f"{rows[ranking.leader].architecture} {verb}"
        if ranking.filter_by_reason(ranking.tied_rows, TieReason.ENGINE):
            clause = "the engines differ, so no model is named best"
        groups_by_clause[clause].append(group)
    for clause, groups in groups_by_clause.items():
        yield f"{clause} at {_format_group_names(groups)}"


def _describe_unresized_rows(
    rows: Sequence[Row], leaders: GroupLeaders, pairs: ComparisonIndex
) -> Iterator[str]:
    """Yield the groups in which a row that was not resized ranks above the leader of the resized rows."""
    groups_by_clause = defaultdict(list)
    for group, ranking in leaders:
        for index in group.rows[: group.rows.index(ranking.leader)]:
            is_significant = pairs.is_significant(index, ranking.leader)
            verb = "beats the leader" if is_significant else "is ahead of the leader, but not clearly,"
            if pairs.get_comparison(index, ranking.leader).reason is TieReason.ENGINE:
                verb = "gets no verdict against the leader, as their engines differ,"
            groups_by_clause[f"{rows[index].architecture}, which was not resized, {verb}"].append(group)
    for clause, groups in groups_by_clause.items():
        yield f"{clause} at {_format_group_names(groups)}."


def _format_group_names(groups: Sequence[RowGroup]) -> str:
    """Return names such as "8K and 30K parameters", "10% of train", or "8K/3epochs" for several axes."""
    names = ["/".join(filter(None, (group.size, group.budget, group.train_fraction))) for group in groups]
    unit = " of train" if groups[0].train_fraction else "" if groups[0].budget else " parameters"
    return format_list(names) + unit
