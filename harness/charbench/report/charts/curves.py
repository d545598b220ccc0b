"""Charts of the loss over the course of training."""

from collections.abc import Iterator, Sequence

import numpy as np

from charbench.data.arrays import Floats
from charbench.report.charts.axes import make_linear_axis
from charbench.report.charts.plot_area import Chart, Points, make_loss_area
from charbench.report.charts.styles import ChartRow, get_row_styles
from charbench.schema.record import RunRecord

_TOKENS, _SECONDS, _LOSS = range(3)  # indexes into a CurvePoint
_AXIS_TITLES = {_TOKENS: "tokens seen", _SECONDS: "training seconds"}
_MAX_CHART_POINTS = 2400  # limits the browser's nearest-point search for tooltips
_CONSTANT_LINE_POINTS = 12
_CLIPPED_START_FRACTION = 0.05  # the initial fraction of a run that the y axis may clip
_MAX_BANDS = 12

_VAL_CAPTION = "Scored on a sample of val, and shifted to meet the table's loss on all of it."
_TRAIN_CAPTION = "The smoothed loss on the training batches."
_CONSTANT_LINE_CAPTION = " A count model is a level line."
_BAND_CAPTION = " A band reaches from the best seed to the worst."
_CHARTS = (
    ("curves-tokens", "Val loss against tokens", "val", _TOKENS),
    ("curves-seconds", "Val loss against seconds", "val", _SECONDS),
    ("curves-train", "Train loss against tokens", "train", _TOKENS),
)


def build_curve_charts(rows: Sequence[ChartRow]) -> Iterator[Chart]:
    if any(_has_curves(row) for row in rows):
        plotted_rows = [row for row in rows if _has_curves(row) or row.row.is_count_model]
        for name, title, split, x_index in _CHARTS:
            yield _build_chart(plotted_rows, name, title, split, x_index)


def _has_curves(row: ChartRow) -> bool:
    return bool(row.records) and all(record.curve and record.curve.val for record in row.records)


def _build_chart(rows: Sequence[ChartRow], name: str, title: str, split: str, x_index: int) -> Chart:
    max_points = max(_CONSTANT_LINE_POINTS, _MAX_CHART_POINTS // len(rows))
    lines = {
        row.name: _compute_mean_curve(row, split, x_index, max_points) for row in rows if _has_curves(row)
    }
    end_points = [line[-1] for line in lines.values()]
    x = make_linear_axis(_AXIS_TITLES[x_index], [end["x"] for end in end_points], from_zero=True)
    by_row = [lines.get(row.name) or _build_constant_line(row, split, x.domain[1]) for row in rows]
    points = [point for line in by_row for point in line]
    unclipped_points = [
        point for line in by_row for point in line if point["x"] >= _CLIPPED_START_FRACTION * line[-1]["x"]
    ]

    area = make_loss_area(
        x, f"{split} loss (nats a character)", unclipped_points, get_row_styles(rows), shows_lines=True
    )
    layers = [area.draw_lines(points), area.draw_markers(end_points, size=45)]
    caption = (_VAL_CAPTION if split == "val" else _TRAIN_CAPTION) + _CONSTANT_LINE_CAPTION * (
        len(lines) < len(rows)
    )
    if len(lines) <= _MAX_BANDS and any(row.row.seeds > 1 for row in rows):
        layers.insert(0, area.draw_bands([point for line in lines.values() for point in line]))
        caption += _BAND_CAPTION
    return area.build_chart((name, title, caption), layers, points)


def _build_constant_line(row: ChartRow, split: str, end: float) -> Points:
    loss = getattr(row.row, f"{split}_loss")
    x_values = np.linspace(0, end, _CONSTANT_LINE_POINTS).tolist()
    return [{"row": row.name, "x": x, "y": loss, "is_level": True} for x in x_values]


def _compute_mean_curve(row: ChartRow, split: str, x_index: int, max_points: int) -> Points:
    """Return the mean, minimum and maximum loss over seeds at equal fractions of training.

    The fractions are those of the seed with the fewest points, thinned to at most `max_points`.
    """
    lines = [
        _align_val_curve(record) if split == "val" else _smooth_train_curve(record) for record in row.records
    ]
    fractions = [line[:, _TOKENS] / line[-1, _TOKENS] for line in lines]
    grid = min(fractions, key=len)
    grid = grid[grid >= max(seed_fractions[0] for seed_fractions in fractions)]
    grid = grid[:: -(1 + (len(grid) - 1) // max_points)][
        ::-1
    ]  # subsample from the end, to keep the last point
    xs, losses = (
        np.array(
            [
                np.interp(grid, seed_fractions, line[:, column])
                for seed_fractions, line in zip(fractions, lines, strict=True)
            ]
        )
        for column in (x_index, _LOSS)
    )
    columns = np.column_stack([xs.mean(0), losses.mean(0), losses.min(0), losses.max(0)]).round(6)
    return [
        {"row": row.name, "x": x, "y": y, "low": low, "high": high} for x, y, low, high in columns.tolist()
    ]


def _align_val_curve(record: RunRecord) -> Floats:
    """Return the val curve shifted to meet `record.val_loss`, as its sample has a near-constant bias."""
    assert record.curve
    line = np.array(record.curve.val)
    line[:, _LOSS] += (record.val_loss or 0) - (record.curve.kept_val_loss or line[-1, _LOSS])
    return line


def _smooth_train_curve(record: RunRecord) -> Floats:
    """Return a moving average of the train curve. The window grows, to preserve the steep start."""
    assert record.curve
    line = np.array(record.curve.train)
    index = np.arange(len(line))
    radius = np.minimum(index // 6, 3)
    first, end = index - radius, np.minimum(index + radius + 1, len(line))
    sums = np.concatenate([[0], line[:, _LOSS].cumsum()])
    line[:, _LOSS] = (sums[end] - sums[first]) / (end - first)
    return line
