"""The notes that are printed under a table."""

from collections.abc import Iterator

from charbench.analysis.forms import get_presenter
from charbench.analysis.verdict_text.tables import TIE_MARKERS, explain_tie_markers
from charbench.report.grid import measure_width
from charbench.report.terminal import TERMINAL_WIDTH
from charbench.schema.spec import DEFAULT_TOKENIZER, Status
from charbench.schema.table import LOSS_METRIC, Row, Table, TieReason, Verdict
from charbench.text import escape_controls, format_count, format_list, truncate_text

_SHARED_RECIPE_SETTINGS = {
    "optimizer": "optimizer {}",
    "batch_size": "batches of {} tokens",
    "schedule": "{} schedule",
    "pool": "targets pooled by {}",
    "init": "from the weights of run {}",
}
_SHARED_RUN_SETTINGS = {  # each setting's default, which is not printed, and its template
    "tokenizer": (DEFAULT_TOKENIZER, "tokenizer {}"),
    "threads": (1, "{} threads"),
    "precision": ("float32", "in {}"),
}


def find_ties(table: Table) -> dict[tuple[int, int], str]:
    """Map the row indexes of each pair that is too close to call to its marker.

    A table with a baseline has a column of verdicts instead.
    """
    if table.has_baseline:
        return {}
    return {
        # Release 0.1.0 stored no reason, and printed ~ for every tie.
        (pair.a, pair.b): TIE_MARKERS[pair.reason or TieReason.SMALL]
        for pair in table.comparisons
        if pair.figure == LOSS_METRIC and pair.verdict is Verdict.TOO_CLOSE
    }


def find_tie_markers(table: Table) -> dict[int, str]:
    """Map the index of each row that is too close to call against the row above to its marker."""
    return {b: marker for (a, b), marker in find_ties(table).items() if b == a + 1}


def list_row_markers(row: Row, tie_marker: str | None) -> list[str]:
    """Return the markers that follow the label of `row`."""
    markers = ["*"] * row.is_count_model + ["^"] * row.overfitted
    return [*markers, tie_marker] if tie_marker else markers


def explain_markers(table: Table, sortable: bool = False) -> Iterator[str]:
    """Yield a note for each marker in use. With `sortable`, any two rows may become adjacent."""
    markers = set((find_ties(table) if sortable else find_tie_markers(table)).values())
    yield from explain_tie_markers(markers, table.comparisons)
    if any(row.is_count_model for row in table.rows):
        yield "* marks a count model. It reads the training set once, so the budget does not apply."
    if any(row.overfitted for row in table.rows):
        yield "^ marks a row that overfitted: its val loss rose again before training ended."


def explain_baseline(table: Table) -> Iterator[str]:
    if not (contrast_count := sum(row.delta is not None for row in table.rows)):
        return
    baselines = [row for row in table.rows if row.is_baseline]
    note = f"Each row is compared only with {baselines[0].label}."
    if len(baselines) > 1:
        note = f"Each row is compared only with the last {baselines[0].name} of its size, budget and device."
    if contrast_count > 1:
        note += f" Verdicts are corrected for these {contrast_count} comparisons, and intervals are not."
    yield note


def collect_notes(table: Table) -> list[str]:
    return [*_describe_failures(table), *explain_table(table)]


def format_failure(row: Row) -> str:
    if row.status is Status.TOO_LONG:
        return f"{row.label} cannot take this block, as {row.error}"
    return f"{row.label} {row.status}: {row.error}"


def _describe_failures(table: Table) -> Iterator[str]:
    for row in table.rows:
        if row.error:
            log = next(run.log for run in row.runs if run.error)
            yield format_failure(row) + (f". Log: {log}" if log else ".")
    yield from table.problems


def explain_table(table: Table, sortable: bool = False) -> Iterator[str]:
    """Yield notes on how to read `table` and on how it was produced."""
    yield "Loss is in nats a character, and lower is better. ± is the standard deviation over seeds."
    if any(row.tokenizer != DEFAULT_TOKENIZER for row in table.rows):
        yield "Budgets, batches and speeds count characters too, whatever the tokenizer."
    yield from get_presenter(table.data.form).explain_columns(table)
    yield from explain_baseline(table)
    yield from explain_markers(table, sortable)
    yield from table.data.format_lines()
    yield format_budget_line(table)
    if cached := [row.label for row in table.rows if row.cached]:
        labels = "all rows" if len(cached) == len(table.rows) else format_list(cached)
        yield f"Not run again (cached): {labels}"
    yield from table.notes


def format_budget_line(table: Table) -> str:
    """Return a line with the budgets, the seed counts and the settings that all rows share."""
    min_seeds, max_seeds = min(row.seeds for row in table.rows), max(row.seeds for row in table.rows)
    seeds = format_count(max_seeds, "seed") if min_seeds == max_seeds else f"{min_seeds} to {max_seeds} seeds"
    parts = [f"Budget: {', '.join(table.budgets)}", seeds]
    for name, template in _SHARED_RECIPE_SETTINGS.items():
        values = {getattr(row.recipe, name) for row in table.rows if row.recipe}
        if len(values) == 1 and values.isdisjoint({"none", None}):
            parts.append(template.format(values.pop()))
    for name, (default, template) in _SHARED_RUN_SETTINGS.items():
        values = {getattr(row, name) for row in table.rows if row.recipe or name != "precision"}
        if len(values) == 1 and values != {default}:
            parts.append(template.format(values.pop()))
    return "; ".join(parts)


def format_samples(table: Table) -> Iterator[list[str]]:
    """Yield the lines of each row: as many of its samples as fit on one, or its first of several lines."""
    presenter = get_presenter(table.data.form)
    for row in table.rows:
        if not row.samples:
            continue
        if presenter.has_multiline_items(table.data.alphabet):
            yield [
                f"Sample of {row.label}:",
                *(f"  | {line}" for line in row.samples[0].expandtabs().split("\n")),
            ]
            continue
        line = f"{presenter.samples_heading} of {row.label}: {truncate_text(row.samples[0], 60)}"
        for sample in row.samples[1 : presenter.max_samples_per_line]:
            if measure_width(escape_controls(f"{line}, {sample}")) > TERMINAL_WIDTH:
                break
            line += f", {truncate_text(sample, 60)}"
        yield [line]
