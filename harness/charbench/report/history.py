"""The page for `bench regress --each`: a chart of each metric by commit, with its steps marked."""

import altair as alt

from charbench.report.changes import METRIC_LABELS, build_commits_grid
from charbench.report.charts.axes import Axis, pad_domain
from charbench.report.charts.legends import Legend
from charbench.report.charts.plot_area import Chart, PlotArea, Points
from charbench.report.charts.rendering import disable_validation
from charbench.report.charts.styles import assign_styles, escape_for_svg
from charbench.report.page_renderer import Page, PageRenderer
from charbench.schema.changes import CommitTable
from charbench.text import abbreviate_commit

_MAX_LABELS = 24
_STEP_COLOR = "#e0453a"


def render_history_page(table: CommitTable, renderer: PageRenderer) -> Page:
    with disable_validation():
        charts = [
            _build_chart(table, metric, points)
            for metric in METRIC_LABELS
            if (points := _compute_points(table, metric))
        ]
    return renderer.render("history.html", charts, results=table, grid=build_commits_grid(table))


def _compute_points(table: CommitTable, metric: str) -> Points:
    """Return the points of `metric`. The base is at x = 0, and a commit that does not run has none."""
    points = []
    for position, commit in enumerate(table.commits, 1):
        steps = {step.subject for step in commit.steps}
        points += [
            {
                "row": escape_for_svg(change.model),
                "x": position,
                "y": change.change,
                "low": change.change if change.low is None else change.low,
                "high": change.change if change.high is None else change.high,
                "is_step": change.subject in steps,
            }
            for change in commit.changes
            if change.figure == metric
        ]
    start = {"x": 0, "y": 0, "low": 0, "high": 0, "is_step": False}
    return [{"row": row, **start} for row in dict.fromkeys(point["row"] for point in points)] + points


def _build_chart(table: CommitTable, metric: str, points: Points) -> Chart:
    name, is_loss = METRIC_LABELS[metric], metric == "val_loss"
    extent = [point[bound] for point in points for bound in ("low", "high")] + [-0.01, 0.01]
    title = f"{name} against the base, in nats" if is_loss else f"{name} against the base"
    format = "+.3f" if is_loss else "+.1~%"
    y = Axis(title, pad_domain(extent), {"format": format}, f"format(value, '{format}')")
    area = PlotArea(
        _make_commit_axis(len(table.commits)), y, Legend(assign_styles(point["row"] for point in points))
    )
    steps = area.make_layer([point for point in points if point["is_step"]])
    layers = [
        area.draw_error_bars(points),
        area.draw_lines(points),
        area.draw_markers(points, size=45),
        steps.mark_point(filled=False, size=380, color=_STEP_COLOR, strokeWidth=2.5),
    ]
    labels = ["base", *(abbreviate_commit(commit.commit) for commit in table.commits)]
    direction = "Higher" if metric == "speed" else "Lower"
    caption = f"{direction} is better. A ring marks a commit that makes a step, and a bar is a 95% interval."
    heading = f"history-{metric.replace('_', '-')}", name.capitalize(), caption
    return area.build_chart(heading, layers, points, alt.VariableParameter(name="commits", value=labels))


def _make_commit_axis(commit_count: int) -> Axis:
    labels = {
        "values": list(range(0, commit_count + 1, 1 + commit_count // _MAX_LABELS)),
        "labelExpr": "commits[datum.value]",
        "labelAngle": -60,
        "labelOverlap": False,
    }
    return Axis("commit", (-0.5, commit_count + 0.5), labels, "commits[value]")
