"""Rendering of chart definitions to SVG, PNG and PDF with vl-convert, which needs no browser or network."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import altair as alt
import vl_convert
from altair.utils.schemapi import debug_mode

from charbench.report.charts.plot_area import Chart

_UNASSIGNED_CHARACTER = "\u0378"

FIGURE_FORMATS: dict[str, Callable[[str], bytes]] = {  # each converts SVG text
    "svg": str.encode,
    "png": partial(vl_convert.svg_to_png, scale=2),
    "pdf": vl_convert.svg_to_pdf,
}


def build_theme(foreground: str, background: str) -> dict[str, Any]:
    return {
        # vl-convert bundles the first font, so layout is machine-independent. The next two have its widths.
        "font": "Liberation Sans, Arial, Helvetica, sans-serif",
        "background": background,
        "padding": 8,
        "view": {"stroke": None},
        "axis": {
            "domainColor": foreground,
            "gridColor": foreground,
            "gridOpacity": 0.11,
            "labelColor": foreground,
            "labelFlush": False,
            "labelFontSize": 13.5,
            "labelPadding": 4,
            "labelSeparation": 6,
            "tickColor": foreground,
            "titleColor": foreground,
            "titleFontSize": 14,
            "titleFontWeight": "normal",
            "titlePadding": 8,
        },
        "axisY": {"minExtent": 40},  # so that the axes of charts side by side line up
        "legend": {
            "columnPadding": 30,  # with room for a viewer who has only a wider font
            "labelColor": foreground,
            "labelFontSize": 12.5,
            "labelLimit": 0,  # never truncate a label
            "offset": 14,
            "rowPadding": 5,
            "symbolLimit": 0,
        },
        "text": {"color": foreground, "fontSize": 13},
        "line": {"strokeWidth": 2, "strokeJoin": "round"},
        "point": {"filled": True, "opacity": 1},
        "rule": {"strokeWidth": 2},
    }


def disable_validation() -> AbstractContextManager[None]:
    """Return a context that disables Altair's slow schema validation. The tests validate instead."""
    return debug_mode(False)


def to_vega_lite(definition: alt.Chart | alt.LayerChart) -> dict[str, Any]:
    """Return the Vega-Lite spec, independent of the caller's Altair theme and data transformer."""
    with disable_validation(), alt.theme.enable("none"), alt.data_transformers.enable("default"):
        return definition.to_dict(validate=False)


def to_svg(chart: Chart) -> str:
    """Render `chart` as SVG. Text is not converted to paths, so the viewer's fonts render any script."""
    spec = to_vega_lite(chart.definition) | {"config": build_theme("#1c2430", "white")}
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def find_missing_glyphs(svgs: Iterable[str]) -> str:
    """Return the characters of `svgs` that no installed font has, which PNG and PDF show as boxes."""
    characters = {character for svg in svgs for character in svg if not character.isascii()}
    return "".join(
        sorted(
            character
            for character in characters
            if _render_glyph(character) == _render_glyph(_UNASSIGNED_CHARACTER)
        )
    )


@cache
def _render_glyph(character: str) -> bytes:
    text = f'<text y="20" font-size="20" font-family="Liberation Sans">{character}</text>'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="24" height="24">{text}</svg>'
    return vl_convert.svg_to_png(svg)
