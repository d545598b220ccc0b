"""The `Chart` class, and the layers from which charts of rows are built.

A point has the fields `row`, `x` and `y`. A point of an error bar or a band also has `low` and `high`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

import altair as alt
import msgspec

from charbench.report.charts.axes import Axis, make_loss_axis, pad_domain
from charbench.report.charts.legends import Legend
from charbench.report.charts.styles import SeriesStyle
from charbench.text import format_list

WIDTH, HEIGHT = 440, 290  # of the area within the axes, in pixels
_OUTLIER_RATIO = 1.6  # relative to the median of the rows' maximum losses

Points = list[dict[str, Any]]


@dataclass(frozen=True)
class Chart:
    name: str  # of its file
    title: str
    caption: str
    definition: alt.Chart | alt.LayerChart
    area: PlotArea | None = None  # only a chart with a legend of rows has one
    tooltip_points: Points = field(default_factory=list)  # the points that have tooltips
    fixed_size: int = 0  # of a chart that cannot shrink with the window, in pixels


def make_base_chart(points: Sequence[Mapping[str, Any]]) -> alt.Chart:
    """Return a chart of `points`, passed as JSON text because Altair would copy a list at each step."""
    return alt.Chart(alt.InlineData(msgspec.json.encode(points).decode(), format={"type": "json"}))


@dataclass(frozen=True)
class PlotArea:
    """Two axes and a legend. Its layers are hidden from screen readers, as they have too many marks."""

    x: Axis
    y: Axis
    legend: Legend
    # The y extent of each row that exceeds the y axis.
    clipped_extents: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def make_layer(self, points: Points, y: str = "y") -> alt.Chart:
        return make_base_chart(points).encode(
            x=alt.X("x:Q", **self.x.to_channel_options()), y=alt.Y(f"{y}:Q", **self.y.to_channel_options())
        )

    def draw_lines(self, points: Points) -> alt.Chart:
        lines = self.make_layer(points).mark_line(clip=True, aria=False)
        return lines.encode(color=self.legend.encode_color(), strokeDash=self.legend.encode_dash())

    def draw_markers(self, points: Points, size: int = 110) -> alt.Chart:
        markers = self.make_layer(points).mark_point(size=size, clip=True, aria=False)
        return markers.encode(color=self.legend.encode_color(), shape=self.legend.encode_shape())

    def draw_error_bars(self, points: Points) -> alt.Chart:
        bars = self.make_layer(points, "low").mark_rule(clip=True, aria=False)
        return bars.encode(y2="high:Q", color=self.legend.encode_color())

    def draw_bands(self, points: Points) -> alt.Chart:
        bands = self.make_layer(points, "low").mark_area(opacity=0.18, clip=True, aria=False)
        return bands.encode(y2="high:Q", color=self.legend.encode_color())

    def build_chart(
        self,
        heading: tuple[str, str, str],
        layers: Sequence[alt.Chart],
        tooltip_points: Points,
        *parameters: alt.VariableParameter,
    ) -> Chart:
        """Combine `layers`, the last on top, into a chart. `heading` is (name, title, caption)."""
        definition = alt.LayerChart(
            layer=list(layers),
            width=WIDTH,
            height=HEIGHT,
            params=[*self.legend.build_parameters(), *parameters],
            resolve=self.legend.build_resolve(),
        )
        name, title, caption = heading
        if self.clipped_extents:
            caption += (
                f" Too high to show in full, unless it is picked: {format_list(list(self.clipped_extents))}."
            )
        return Chart(name, title, caption, definition, self, tooltip_points)


def make_loss_area(
    x: Axis,
    title: str,
    points: Iterable[Mapping[str, Any]],
    styles: Mapping[str, SeriesStyle],
    shows_lines: bool = False,
) -> PlotArea:
    """Return an area whose y axis includes the losses of `points`, except those of outlier rows."""
    losses: dict[str, list[float]] = defaultdict(list)
    for point in points:
        losses[point["row"]] += [point.get("low", point["y"]), point.get("high", point["y"])]
    outlier_threshold = _OUTLIER_RATIO * median_low(map(max, losses.values()))
    min_loss = min(map(min, losses.values()))
    y = make_loss_axis(
        title,
        [
            min_loss,
            *(max(row_losses) for row_losses in losses.values() if max(row_losses) <= outlier_threshold),
        ],
    )
    extents = {
        row: pad_domain(row_losses) for row, row_losses in losses.items() if max(row_losses) > y.domain[1]
    }
    out_of_range = {row for row in extents if min(losses[row]) > y.domain[1]}
    return PlotArea(x, y, Legend({row: styles[row] for row in losses}, shows_lines, out_of_range), extents)
