"""The interactive features that the page adds to a chart: tooltips, row selection and zooming.

`assets/charts.js` sets the parameters `picked` and `y_domain`.
"""

import json
from typing import Any

import altair as alt

from charbench.report.charts.plot_area import Chart, PlotArea, Points
from charbench.report.charts.rendering import build_theme, disable_validation, to_vega_lite

_IS_SELECTED = "!length(picked) || indexof(picked, datum.row) >= 0"
_UNSELECTED_OPACITY = 0.07  # the factor on the opacity of a row that is not selected

# Without Ctrl or Meta, the wheel must still scroll the page.
_ZOOM = {"type": "interval", "encodings": ["x", "y"], "zoom": "wheel![event.ctrlKey || event.metaKey]"}
_NEAREST = {"type": "point", "nearest": True, "on": "pointerover", "clear": "pointerout"}


def build_interactive_spec(chart: Chart) -> dict[str, Any]:
    """Return the Vega-Lite spec of `chart`, with the y extents that `assets/charts.js` needs."""
    spec = to_vega_lite(chart.definition)
    spec["config"] = build_theme("currentColor", "transparent")
    if not chart.fixed_size:
        spec |= {"width": "container", "autosize": {"type": "fit-x", "contains": "padding"}}
    if not (area := chart.area):
        return {"spec": spec}
    with disable_validation():
        tooltip_layer = to_vega_lite(_build_tooltip_layer(area, chart.tooltip_points))
    for layer in spec["layer"]:
        if "color" in layer["encoding"]:
            opacity = layer["mark"].get("opacity", 1)
            condition = {"test": _IS_SELECTED, "value": opacity}
            layer["encoding"]["opacity"] = {"condition": condition, "value": _UNSELECTED_OPACITY * opacity}
    spec["datasets"] |= tooltip_layer.pop("datasets")
    del tooltip_layer["$schema"]
    tooltip_layer["params"] = [
        {"name": "zoom", "select": _ZOOM, "bind": "scales"},
        {"name": "nearest", "select": _NEAREST},
    ]
    spec["layer"].append(tooltip_layer)
    for layer in spec["layer"]:
        _bind_interactive_encoding(layer["encoding"])
    spec["params"] += [{"name": "picked", "value": []}, {"name": "y_domain", "value": list(area.y.domain)}]
    return {"spec": spec, "domain": area.y.domain, "extents": list(area.clipped_extents.items())}


def _build_tooltip_layer(area: PlotArea, points: Points) -> alt.Chart:
    """Return a layer that circles the point nearest to the pointer and shows its values."""
    ring = {"condition": {"param": "nearest", "empty": False, "value": 1}, "value": 0}
    style: dict[str, Any] = {"filled": False, "size": 150, "color": "currentColor", "strokeWidth": 1.5}
    return (
        area.make_layer(points)
        .transform_filter(_IS_SELECTED)
        .mark_point(**style, tooltip=alt.ExprRef(_build_tooltip_expression(area)), clip=True, aria=False)
        .encode(opacity=ring)
    )


def _build_tooltip_expression(area: PlotArea) -> str:
    """Return the Vega expression for a point's tooltip.

    The default tooltip finds no text fields, as the pointer is over the point's Voronoi cell.
    """
    point = "(datum.datum || datum)"
    x, y = (
        area.x.tooltip_expression.replace("value", f"{point}.x"),
        area.y.tooltip_expression.replace("value", f"{point}.y"),
    )
    lines = {"title": f"{point}.row", area.y.title: y, area.x.title: f"{point}.is_level ? 'any' : {x}"}
    return "{" + ", ".join(f"{json.dumps(title)}: {value}" for title, value in lines.items()) + "}"


def _bind_interactive_encoding(encoding: dict[str, Any]) -> None:
    encoding["y"]["scale"]["domain"] = {"expr": "y_domain"}
    for channel in ("color", "shape", "strokeDash"):
        if channel in encoding:
            encoding[channel]["legend"] = None  # the page has an HTML legend
    for channel in "xy":
        axis = encoding[channel]["axis"]
        if encoding[channel]["scale"].get("type") == "log" and "values" in axis:
            axis["values"] = {"expr": f"zoom.{channel} ? null : {axis['values']}"}
