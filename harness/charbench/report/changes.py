"""Rendering of the results of `bench compare` and `bench regress` in each of the five formats."""

from dataclasses import astuple, fields

from charbench.report.columns import FORMATTERS
from charbench.report.grid import (
    Grid,
    escape_markdown,
    format_csv,
    format_json,
    format_latex_comments,
    format_markdown_list,
)
from charbench.report.terminal import wrap_lines
from charbench.schema.changes import Change, ChangeTable, CommitChanges, CommitTable, Outcome
from charbench.schema.run_metrics import NumberFormat
from charbench.text import abbreviate_commit, format_list, truncate_text

METRIC_LABELS = {
    "speed": "speed",
    "val_loss": "val loss",
    "params": "parameters",
    "peak_memory": "peak memory",
}

_HEADERS = ("model", "figure", "base", "new", "change", "95% interval", "")
_OUTCOME_LABELS = {Outcome.OK: "", Outcome.UNCLEAR: "cannot tell", Outcome.REGRESSION: "REGRESSION"}
_VALUE_FORMATTERS = {
    "speed": FORMATTERS[NumberFormat.SI],
    "val_loss": "{:.4f}".format,
    "params": FORMATTERS[NumberFormat.COUNT],
    "peak_memory": FORMATTERS[NumberFormat.BYTES],
}


def render_changes(table: ChangeTable, format: str) -> str:
    if format == "json":
        return format_json(table)
    if format == "csv":
        return _render_csv(table)
    grids = [Grid(_HEADERS, [_format_cells(change) for change in table.changes], "llrrrrl")]
    if isinstance(table, CommitTable):
        grids.append(build_commits_grid(table))
    rendered_grids = [grid.render(format) for grid in grids if grid.rows]
    if format == "markdown":
        return "\n\n".join(
            [f"**{escape_markdown(table.verdict)}**", *rendered_grids, format_markdown_list(table.notes)]
        )
    if format == "latex":
        return "\n".join([*rendered_grids, format_latex_comments([table.verdict, *table.notes])])
    return "\n\n".join([*rendered_grids, wrap_lines([table.verdict, *table.notes])])


def build_commits_grid(table: CommitTable) -> Grid:
    rows = [
        [
            abbreviate_commit(commit.commit),
            truncate_text(commit.subject, 40),
            _format_speeds(commit),
            _format_remark(commit),
        ]
        for commit in table.commits
    ]
    return Grid(("commit", "subject", "speed", ""), rows, "llrl")


def _render_csv(table: ChangeTable) -> str:
    headers = [field.name for field in fields(Change)]
    if isinstance(table, CommitTable) and table.commits:
        rows = [(*astuple(change), commit.commit) for commit in table.commits for change in commit.changes]
        return format_csv([*headers, "commit"], rows)
    return format_csv(headers, [astuple(change) for change in table.changes])


def _format_change(metric: str, change: float | None) -> str:
    return f"{change:+z.4f}" if metric == "val_loss" else f"{change:+z.1%}"


def _format_cells(change: Change) -> list[str]:
    metric, outcome = change.figure, _OUTCOME_LABELS[change.status]
    if metric == "status":
        return [change.model, metric, str(change.base), str(change.new), "", "", outcome]
    sides = [_VALUE_FORMATTERS[metric](side) for side in (change.base, change.new)]
    interval = (
        ""
        if change.low is None
        else f"{_format_change(metric, change.low)} to {_format_change(metric, change.high)}"
    )
    return [
        change.model,
        METRIC_LABELS[metric],
        *sides,
        _format_change(metric, change.change),
        interval,
        outcome,
    ]


def _format_speeds(commit: CommitChanges) -> str:
    """Format the speed changes of `commit` relative to the base, in the order of the models."""
    return " ".join(
        _format_change(change.figure, change.change) for change in commit.changes if change.figure == "speed"
    )


def _format_remark(commit: CommitChanges) -> str:
    if commit.error:
        remark = _OUTCOME_LABELS[commit.status] if commit.status is Outcome.UNCLEAR else "fails"
        return f"{remark}: {truncate_text(commit.error, 60)}"
    if commit.steps:
        steps = [f"{step.subject} {_format_change(step.figure, step.change)}" for step in commit.steps]
        return f"step: {format_list(steps, max_items=3)}"
    return _OUTCOME_LABELS[commit.status]
