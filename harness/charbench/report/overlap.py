"""The questions and answers on overlap at the top of the HTML report."""

from collections.abc import Iterator

from charbench.analysis.forms import get_presenter
from charbench.schema.spec import Status
from charbench.schema.table import Row, Table


def describe_overlap(table: Table) -> Iterator[tuple[str, str]]:
    """Yield (question, answer) pairs, or nothing if no finished row has an overlap."""
    rows = [row for row in table.rows if row.status is Status.OK and _get_overlap(row) is not None]
    if not rows:
        return
    wording = get_presenter(table.data.form).overlap
    min_row, max_row = (select(rows, key=lambda row: _get_overlap(row) or 0) for select in (min, max))
    if not _get_overlap(max_row):
        answer = wording.no_overlap
    else:
        answer = f"{max_row.label}: {_get_overlap(max_row):.1%} {wording.after_percentage}."
        if _get_overlap(min_row) != _get_overlap(max_row):
            answer += f" {min_row.label} copies least, at {_get_overlap(min_row):.1%}."
    yield "Which copies most?", answer
    yield wording.question, wording.definition


def _get_overlap(row: Row) -> float | None:
    return row.overlap if row.overlap_exact is None else row.overlap_exact
