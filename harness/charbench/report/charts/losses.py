"""Charts of the final loss against cost, position and context length."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import altair as alt
import numpy as np

from charbench.analysis.forms import get_presenter
from charbench.report.charts.axes import Axis, make_linear_axis, make_log_axis, make_percent_axis
from charbench.report.charts.plot_area import Chart, PlotArea, Points, make_loss_area
from charbench.report.charts.styles import ChartRow, get_row_styles
from charbench.schema.spec import DataForm
from charbench.schema.table import Row

_LOG_AXIS_RATIO = 8  # costs with a larger max/min ratio get a log axis

_FRONTIER_CAPTION = "The dashed frontier joins the models that no cheaper one beats."
_TRADE_OFFS = (  # (metric, chart title, axis title, caption)
    ("params", "Loss against parameters", "parameters (a count model's n-grams)", _FRONTIER_CAPTION),
    ("train_seconds", "Loss against training time", "training seconds", _FRONTIER_CAPTION),
)
_OVERLAP_CAPTION = "Further right, more copies."


def format_loss_title(split: str) -> str:
    return f"{split} loss (nats a character)"


def make_loss_point(row: Row, split: str, name: str, x: float) -> dict[str, str | float]:
    """Return a point whose error bar is the spread over seeds, kept above 0 for log axes."""
    loss, spread = getattr(row, f"{split}_loss"), row.spread.get(f"{split}_loss", 0.0)
    return {"row": name, "x": x, "y": loss, "low": max(loss - spread, loss / 2), "high": loss + spread}


def build_trade_off_charts(rows: Sequence[ChartRow], split: str, form: DataForm) -> Iterator[Chart]:
    """Yield charts of the loss on `split` against parameters, training time and overlap."""
    overlap = get_presenter(form).overlap
    overlap_chart = overlap.metric, "Loss against overlap", overlap.axis_title, _OVERLAP_CAPTION
    for metric, title, label, caption in (*_TRADE_OFFS, overlap_chart):
        is_fraction = metric == overlap.metric
        points: Points = [
            make_loss_point(row.row, split, row.name, cost)
            for row in rows
            if (cost := getattr(row.row, metric)) or (cost == 0 and is_fraction)
        ]
        if not points:
            continue
        costs = [point["x"] for point in points]
        x = make_percent_axis(label, costs) if is_fraction else _make_cost_axis(label, costs)
        area = make_loss_area(x, format_loss_title(split), points, get_row_styles(rows))
        layers = [area.draw_error_bars(points), area.draw_markers(points)]
        if not is_fraction:
            layers.insert(0, _build_frontier_line(area, points))
        yield area.build_chart((f"loss-{metric.replace('_', '-')}", title, caption), layers, points)


def _make_cost_axis(title: str, costs: list[float]) -> Axis:
    return (
        make_log_axis(title, costs)
        if max(costs) / min(costs) > _LOG_AXIS_RATIO
        else make_linear_axis(title, costs)
    )


def find_pareto_frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (cost, loss) points that no other point dominates, in order of cost."""
    frontier: list[tuple[float, float]] = []
    for cost, loss in sorted(points):
        if not frontier or loss < frontier[-1][1]:
            frontier.append((cost, loss))
    return frontier


def _build_frontier_line(area: PlotArea, points: Points) -> alt.Chart:
    corners = find_pareto_frontier([(point["x"], point["y"]) for point in points])
    highest_cost, lowest_loss = max(point["x"] for point in points), corners[-1][1]
    steps = [{"x": cost, "y": loss} for cost, loss in [*corners, (highest_cost, lowest_loss)]]
    return area.make_layer(steps).mark_line(
        interpolate="step-after", color="#888888", strokeDash=[5, 3], strokeWidth=1.3, clip=True, aria=False
    )


def build_position_charts(rows: Sequence[ChartRow]) -> Iterator[Chart]:
    if points := [point for row in rows for point in _compute_position_points(row)]:
        caption = "An item's end is a position too. Late positions rest on few items."
        x = make_linear_axis("position in the item", [point["x"] for point in points], tickMinStep=1)
        yield _build_line_chart(("loss-position", "Loss by position", caption), rows, points, x)


def build_context_charts(rows: Sequence[ChartRow]) -> Iterator[Chart]:
    if points := [point for row in rows for point in _compute_context_points(row)]:
        caption = "Val, predicted from only that many characters. A line ends at all that its model sees."
        x = make_log_axis("characters of context", [point["x"] for point in points])
        yield _build_line_chart(("loss-context", "Loss against context", caption), rows, points, x)


def _build_line_chart(
    heading: tuple[str, str, str], rows: Sequence[ChartRow], points: Points, x: Axis
) -> Chart:
    area = make_loss_area(x, format_loss_title("val"), points, get_row_styles(rows))
    return area.build_chart(heading, [area.draw_lines(points), area.draw_markers(points, size=30)], points)


def _compute_position_points(row: ChartRow) -> Points:
    losses = np.mean([record.loss_by_position for record in row.records] or [[]], axis=0).round(6)
    return [{"row": row.name, "x": position, "y": loss} for position, loss in enumerate(losses.tolist(), 1)]


def _compute_context_points(row: ChartRow) -> Points:
    by_context = defaultdict(list)
    for record in row.records:
        for context, loss in record.loss_by_context:
            by_context[context].append(loss)
    return [
        {"row": row.name, "x": context, "y": float(np.mean(losses))} for context, losses in by_context.items()
    ]
