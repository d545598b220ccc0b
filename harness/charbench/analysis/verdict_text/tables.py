"""A table's winner, the verdict on each pair of rows, and the reasons why a verdict is missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from charbench.analysis.forms import get_presenter
from charbench.schema.spec import DataForm
from charbench.schema.table import LOSS_METRIC, Comparison, LimitingFactor, Row, Table, TieReason, Verdict
from charbench.text import format_list

SINGLE_SEED_VERDICT = "With one seed, seed variance is unknown, so no trained model is named a winner."
TIE_MARKERS = {TieReason.SMALL: "~", TieReason.NOISY: "?", TieReason.ENGINE: "!"}
_TIE_CELLS = {TieReason.SMALL: "too close", TieReason.NOISY: "not known", TieReason.ENGINE: "not judged"}


def describe_winner(table: Table) -> str:
    """Return the first sentence of the HTML report, or "" if `table` has no single ranking."""
    pairs = [pair for pair in table.comparisons if pair.figure == LOSS_METRIC]
    if not pairs or table.has_baseline or table.is_grouped:
        return ""
    finished = {index for pair in pairs for index in (pair.a, pair.b)}
    best = min(sorted(finished), key=lambda index: table.judged_loss(table.rows[index]))
    best_pairs = [pair for pair in pairs if best in (pair.a, pair.b)]
    if any(pair.reason is TieReason.ENGINE for pair in best_pairs):
        return "There is no winner: the budget is in seconds, and the rows ran on different engines."
    label = table.rows[best].label
    if any(pair.verdict is Verdict.TOO_CLOSE for pair in best_pairs):
        return f"There is no clear winner. {label} is ahead, but that may be luck."
    return f"{label} wins: it predicts {get_presenter(table.data.form).prediction_target} best."


def describe_pair(pair: Comparison) -> str:
    """Return the verdict on row `pair.a` as a table cell."""
    if pair.reason is TieReason.NOISY:
        factor = "held-out data" if pair.needs_more is LimitingFactor.ITEMS else "seeds"
        return f"not known: needs more {factor}"
    if pair.reason is TieReason.ENGINE:
        return "not judged: the engines differ"
    if pair.reason is TieReason.SMALL:
        return "too close: a small difference"
    if pair.figure != LOSS_METRIC:  # a metric need not declare which direction is better
        return "lower" if pair.difference < 0 else "higher"
    return pair.verdict.replace("_", " ")


def describe_delta(row: Row) -> str | None:
    """Return the verdict on `row` against its baseline as a table cell, or None if it has none."""
    if row.delta is None:
        return "baseline" if row.is_baseline else None
    return _TIE_CELLS[row.delta.reason] if row.delta.reason else str(row.delta.verdict)


def explain_tie_markers(markers: set[str], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Yield a note for each of `markers`. Each note starts with its marker."""
    if "~" in markers:
        has_reason = any(pair.reason is TieReason.SMALL for pair in comparisons)
        reason = ", as any difference is small" if has_reason else ""
        yield f"~ marks a row that is too close to call against the row above it{reason}."
    if "?" in markers:
        yield "? marks a row that may well differ from the row above it, but is too noisy for a verdict."
    if "!" in markers:
        yield "! marks a row that gets no verdict against the row above it, as their engines differ."


def describe_overfitting(labels: list[str]) -> str:
    return (
        f"{format_list(labels)} overfitted, so the fault may be the budget's and not the architecture's; "
        "try --keep best or a smaller --budget."
    )


def describe_too_few_rows(finished_rows: Sequence[Row]) -> str:
    return f"{finished_rows[0].label} is the only finished row." if finished_rows else "No model finished."


def describe_too_few_units(form: DataForm, split: str) -> str:
    subject = "tuning has used val, and the data has" if split == "test" else "there are"
    units = get_presenter(form).units_template.format(split=split)
    return f"No verdict: {subject} fewer than two {units} to judge on."


def describe_pruned_pairs(max_rows: int) -> str:
    return (
        f"All pairs were judged. With over {max_rows} rows, only each row's comparisons with the best row "
        "and with its neighbours are listed."
    )


def describe_engine_conflicts(rows: Sequence[Row], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Yield a note that names the engines of the pairs with the reason `engine`, if there are any."""
    indexes = {index for pair in comparisons if pair.reason is TieReason.ENGINE for index in (pair.a, pair.b)}
    labels_by_engine = defaultdict(list)
    for index in sorted(indexes):
        labels_by_engine[rows[index].engine].append(rows[index].label)
    if labels_by_engine:
        engines = "; ".join(
            f"{engine} for {format_list(labels)}" for engine, labels in labels_by_engine.items()
        )
        yield (
            "Under a budget in seconds a faster engine trains on more tokens, so rows whose engines differ "
            f"get no verdict: {engines}. For a verdict, run them with --engine eager, or give the budget "
            "in tokens."
        )
