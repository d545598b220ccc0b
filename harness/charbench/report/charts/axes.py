"""Chart axes: titles, domains and tick labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import altair as alt

_SI_LABEL_EXPRESSION = (
    "abs(datum.value) < 1000 ? format(datum.value, '~g') : upper(format(datum.value, '~s'))"
)
_MARGIN = 0.05  # at each end of an axis, as a fraction of its values' range
_MIN_RANGE = 0.05  # of a percent axis whose values are all 0
_TICK_COUNT = 6
_MAX_LOG_TICKS = 7


@dataclass(frozen=True)
class Axis:
    title: str
    domain: tuple[float, float]
    label_options: Mapping[str, Any] = field(default_factory=dict)  # keywords of `alt.Axis`
    tooltip_expression: str = "format(value, ',.4~r')"  # an expression that formats `value` for a tooltip
    is_log: bool = False

    def to_channel_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `alt.X` or `alt.Y`."""
        scale_options: dict[str, Any] = {"type": "log"} if self.is_log else {"zero": False}
        scale = alt.Scale(domain=list(self.domain), nice=False, **scale_options)
        tick_options: dict[str, Any] = {} if "values" in self.label_options else {"tickCount": _TICK_COUNT}
        return {"title": self.title, "scale": scale, "axis": alt.Axis(**tick_options, **self.label_options)}


def pad_domain(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = _MARGIN * (high - low or abs(high) or 1)
    return low - margin, high + margin


def make_linear_axis(
    title: str, values: Sequence[float], *, from_zero: bool = False, **label_options: Any
) -> Axis:
    """Return a linear axis that includes `values`, with labels such as 2M."""
    domain = (0, pad_domain([0, *values])[1]) if from_zero else pad_domain(values)
    return Axis(title, domain, {"labelExpr": _SI_LABEL_EXPRESSION, **label_options})


def make_percent_axis(title: str, fractions: Sequence[float]) -> Axis:
    return Axis(title, pad_domain([0, max(fractions) or _MIN_RANGE]), {"format": "%"}, "format(value, '.1%')")


def make_loss_axis(title: str, losses: Sequence[float]) -> Axis:
    return Axis(title, pad_domain(losses), {"format": "f"}, "format(value, '.3f')")


def make_log_axis(title: str, values: Sequence[float]) -> Axis:
    """Return a log axis that includes the positive `values`, with labels such as 0.003 or 30K."""
    ratio = max(values) / min(values)
    margin = (ratio if ratio > 1 else 10) ** _MARGIN
    low, high = min(values) / margin, max(values) * margin
    ticks = _choose_log_ticks(low, high)
    tick_options = {"values": ticks} if len(ticks) >= 3 else {}
    return Axis(
        title,
        (low, high),
        {"labelExpr": _SI_LABEL_EXPRESSION, **tick_options},
        "format(value, ',.6~r')",
        True,
    )


def _choose_log_ticks(low: float, high: float) -> list[float]:
    """Return the densest round tick values whose labels fit. Vega's default is nine per decade."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        candidates = (float(f"{digit}e{power}") for power in powers for digit in digits)
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= _MAX_LOG_TICKS:
            break
    return ticks
