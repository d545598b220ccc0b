"""Forest plots: one labelled estimate a line, with its interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import altair as alt

from charbench.analysis.verdict_text.difference import format_group_label
from charbench.analysis.verdict_text.tables import describe_delta
from charbench.report.charts.axes import make_loss_axis
from charbench.report.charts.plot_area import WIDTH, Chart, make_base_chart
from charbench.report.charts.styles import MAX_STYLES, escape_for_svg
from charbench.report.difference import format_title, select_shown_groups
from charbench.schema.difference import GroupKind, LossDifference
from charbench.schema.table import Table, Verdict

_NEGATIVE_COLOR, _POSITIVE_COLOR, _NEUTRAL_COLOR = "#0072b2", "#d55e00", "#808080"
_LINE_HEIGHT = 40  # pixels


@dataclass(frozen=True)
class ForestLine:
    label: str
    value: float
    low: float
    high: float
    is_significant: bool
    remark: str = ""


def build_ablation_charts(table: Table) -> Iterator[Chart]:
    lines = [
        ForestLine(
            row.label,
            delta.value,
            delta.low,
            delta.high,
            delta.verdict is not Verdict.TOO_CLOSE,
            describe_delta(row) or "",
        )
        for row in table.rows
        if (delta := row.delta)
    ]
    if lines:
        baseline = next(row.name for row in table.rows if row.is_baseline)
        caption = "A bar is the 95% interval, and a hollow marker is too close to call. Left is better."
        heading = "ablation", f"Difference from {baseline}", caption
        yield build_forest_plot(heading, f"difference in {table.judged_on} loss (nats)", lines[:MAX_STYLES])


def build_difference_charts(difference: LossDifference, number: int) -> Iterator[Chart]:
    """Yield a chart for each kind of group. `number` distinguishes the names of one report's charts."""
    for kind in GroupKind:
        lines = [
            ForestLine(
                f"{format_group_label(group)} ({group.tokens / difference.tokens:.1%} of val)",
                group.contribution,
                group.low,
                group.high,
                is_significant=group.low > 0 or group.high < 0,
            )
            for group in select_shown_groups(difference, kind)
        ]
        caption = f"To the left, {difference.a} is better. A bar is the 95% interval."
        heading = f"diff-{number}-{kind.replace('_', '-')}", format_title(difference, kind), caption
        yield build_forest_plot(heading, "contribution to the difference (nats)", lines)


def build_forest_plot(heading: tuple[str, str, str], axis_title: str, lines: Sequence[ForestLine]) -> Chart:
    """Return the chart of `lines`. Their values are printed above them, so it needs no tooltip."""
    points = [
        {
            "y": index + 0.5,
            "label": escape_for_svg(line.label),
            "text": f"{line.value:+.3f} {line.remark}".strip(),
            "value": line.value,
            "low": line.low,
            "high": line.high,
            "sign": (1 if line.value > 0 else -1) * line.is_significant,
        }
        for index, line in enumerate(lines)
    ]
    x = make_loss_axis(axis_title, [0, *(bound for line in lines for bound in (line.low, line.high))])
    colors = alt.Scale(domain=[-1, 0, 1], range=[_NEGATIVE_COLOR, _NEUTRAL_COLOR, _POSITIVE_COLOR])
    color = alt.Color("sign:N", scale=colors, legend=None)
    y = alt.Y("y:Q", scale=alt.Scale(domain=[len(lines), 0], nice=False), axis=None)
    base = make_base_chart(points).encode(y=y)
    markers = base.encode(x=alt.X("value:Q", **x.to_channel_options()), color=color)
    separators = make_base_chart([{"y": index} for index in range(len(lines))]).encode(y=y)
    layers = [
        separators.mark_rule(color=_NEUTRAL_COLOR, opacity=0.35, strokeWidth=1, aria=False),
        make_base_chart([{"x": 0}])
        .mark_rule(color=_NEUTRAL_COLOR, strokeWidth=1, aria=False)
        .encode(x="x:Q"),
        base.mark_rule(yOffset=8, y2Offset=8, aria=False).encode(x="low:Q", x2="high:Q", color=color),
        markers.transform_filter("datum.sign").mark_point(size=90, yOffset=8, aria=False),
        markers.transform_filter("!datum.sign").mark_point(size=90, yOffset=8, filled=False, aria=False),
        base.mark_text(align="left", x=0, dy=-8, limit=alt.ExprRef("width - 130")).encode(text="label:N"),
        base.mark_text(align="right", x="width", dy=-8).encode(text="text:N"),
    ]
    return Chart(*heading, alt.LayerChart(layer=layers, width=WIDTH, height=_LINE_HEIGHT * len(lines)))
