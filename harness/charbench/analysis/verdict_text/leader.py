"""The verdict on the top-ranked row of one ranking."""

from collections.abc import Mapping

from charbench.analysis.verdicts import LeaderComparison
from charbench.schema.table import LOSS_METRIC, Comparison, LimitingFactor, TieReason
from charbench.text import format_list

ENGINES_DIFFER = "the engines differ under a budget in seconds"


def format_verdict(ranking: LeaderComparison, names: Mapping[int, str], lowest_first: bool = True) -> str:
    """Return the verdict on `ranking.leader`. `names` maps row indexes to display names.

    The leader is never called tied with a row that ranks below a row which it beats.
    """
    sentences = _describe_tied_rows(ranking, names, lowest_first) or [_describe_lead(ranking, names)]
    conflicting = ranking.filter_by_reason(ranking.inconclusive_rows, TieReason.ENGINE)
    if noisy := [row for row in ranking.inconclusive_rows if row not in conflicting]:
        verb = "ranks" if len(noisy) == 1 else "rank"
        cause = describe_noise_cause([ranking.comparisons[row] for row in noisy])
        sentences.append(f"{_format_row_names(noisy, names)} {verb} lower, but {cause} for a verdict.")
    if conflicting:
        sentences.append(
            f"There is no verdict against {_format_row_names(conflicting, names)}, as {ENGINES_DIFFER}."
        )
    return " ".join(sentences)


def _describe_lead(ranking: LeaderComparison, names: Mapping[int, str]) -> str:
    runner_up, pair = next(iter(ranking.comparisons.items()))
    low, high = (_format_value(bound, pair) for bound in sorted((abs(pair.low), abs(pair.high))))
    direction = "below" if (pair.difference < 0) == (pair.a == ranking.leader) else "above"
    if ranking.inconclusive_rows:
        verb = "leads"
    elif pair.figure == LOSS_METRIC:
        verb = "is best"
    else:
        verb = "is lowest" if direction == "below" else "is highest"
    difference = _format_value(abs(pair.difference), pair)
    return (
        f"{names[ranking.leader]} {verb}: its {format_metric_name(pair)} is {difference} "
        f"{direction} that of {names[runner_up]} (95% interval {low} to {high})."
    )


def _describe_tied_rows(ranking: LeaderComparison, names: Mapping[int, str], lowest_first: bool) -> list[str]:
    if not ranking.tied_rows:
        return []
    leader, first_pair = names[ranking.leader], ranking.comparisons[ranking.tied_rows[0]]
    is_loss, direction = first_pair.figure == LOSS_METRIC, "below" if lowest_first else "above"
    clauses = []
    if conflicting := ranking.filter_by_reason(ranking.tied_rows, TieReason.ENGINE):
        others = _format_row_names(conflicting, names)
        clauses.append(f"{leader} gets no verdict against {others}, as {ENGINES_DIFFER}")
    if close := ranking.filter_by_reason(ranking.tied_rows, TieReason.SMALL):
        tied = _format_row_names([ranking.leader, *close], names)
        clauses.append(f"{tied} are too close to call, as any difference is small")
    if noisy := ranking.filter_by_reason(ranking.tied_rows, TieReason.NOISY):
        verb = "leads" if is_loss else f"is {direction}"
        cause = describe_noise_cause([ranking.comparisons[row] for row in noisy])
        clauses.append(f"{leader} {verb} {_format_row_names(noisy, names)}, but {cause} for a verdict")
    if ranking.beaten_rows:
        beaten = _format_row_names(ranking.beaten_rows, names) if ranking.inconclusive_rows else "the rest"
        verb = "beats" if is_loss else f"is clearly {direction}"
        clauses.append(f"{leader} {verb} {beaten}")
    return [f"On {format_metric_name(first_pair)}, {'; '.join(clauses)}."]


def describe_noise_cause(pairs: list[Comparison]) -> str:
    if any(pair.needs_more is LimitingFactor.SEEDS for pair in pairs):
        return "the seeds are too few or too noisy"
    return f"{pairs[0].split} is too small"


def format_metric_name(pair: Comparison) -> str:
    return f"{pair.split} loss" if pair.figure == LOSS_METRIC else pair.figure


def _format_value(value: float, pair: Comparison) -> str:
    return f"{value:.3f}" if pair.figure == LOSS_METRIC else f"{value:.3g}"


def _format_row_names(rows: list[int], names: Mapping[int, str]) -> str:
    return format_list([names[row] for row in rows])
