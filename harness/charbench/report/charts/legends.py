"""The encoding channels that style each row, and the legend of an exported figure."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

import altair as alt
from wcwidth import wcswidth

from charbench.report.charts.styles import SeriesStyle

_MAX_LINE_WIDTH = 52  # characters
_COLUMNS = ((3, 13), (2, 24), (1, _MAX_LINE_WIDTH))  # (column count, maximum label width)


@dataclass(frozen=True)
class Legend:
    styles: Mapping[str, SeriesStyle]  # by the value of the field `row`, in the legend's order
    shows_lines: bool = False  # legend symbols are lines instead of markers
    out_of_range: Set[str] = frozenset()

    def format_label(self, name: str) -> str:
        return f"{name} (off the chart)" if name in self.out_of_range else name

    def encode_color(self) -> alt.Color:
        scale = self._build_scale([style.color for style in self.styles.values()])
        return alt.Color("row:N", scale=scale, legend=self._build_legend())

    def encode_shape(self) -> alt.Shape:
        scale = self._build_scale([style.marker for style in self.styles.values()])
        return alt.Shape("row:N", scale=scale, legend=None if self.shows_lines else self._build_legend())

    def encode_dash(self) -> alt.StrokeDash:
        scale = self._build_scale([list(style.dash) for style in self.styles.values()])
        return alt.StrokeDash("row:N", scale=scale, legend=self._build_legend() if self.shows_lines else None)

    def build_parameters(self) -> list[alt.VariableParameter]:
        """Return the parameters from which the legend's label expression reads its text."""
        lines = [_wrap_label(self.format_label(name)) for name in self.styles]
        return [
            alt.VariableParameter(name="legend_names", value=list(self.styles)),
            alt.VariableParameter(name="legend_lines", value=lines),
        ]

    def build_resolve(self) -> alt.Resolve:
        """Give the hidden channel an independent scale, as Vega-Lite merges the legends of one field."""
        return alt.Resolve(scale={"shape" if self.shows_lines else "strokeDash": "independent"})

    def _build_scale(self, values: list[Any]) -> alt.Scale:
        return alt.Scale(domain=list(self.styles), range=values)

    def _build_legend(self) -> alt.Legend:
        label_width = min(max(wcswidth(self.format_label(name)) for name in self.styles), _MAX_LINE_WIDTH)
        symbol: dict[str, Any] = {"symbolSize": 100, "symbolStrokeWidth": 0}
        if self.shows_lines:
            symbol = {"symbolType": "stroke", "symbolSize": 400, "symbolStrokeWidth": 2.5, "rowPadding": 2}
        return alt.Legend(
            title=None,
            orient="bottom",
            direction="horizontal",  # with "vertical", Vega misorders entries unless all columns are full
            columns=next(count for count, max_width in _COLUMNS if label_width <= max_width),
            labelExpr="legend_lines[indexof(legend_names, datum.value)]",
            symbolOpacity=1,
            **symbol,
        )


def _wrap_label(name: str) -> list[str]:
    """Split `name` into lines of at most _MAX_LINE_WIDTH, after an option or a word if possible."""
    lines = [""]
    for part in re.split("(?<=[: ])", name):
        segments = [part] if wcswidth(part) <= _MAX_LINE_WIDTH else list(part)
        for segment in segments:
            if wcswidth(lines[-1] + segment) > _MAX_LINE_WIDTH:
                lines.append("")
            lines[-1] += segment
    return lines
