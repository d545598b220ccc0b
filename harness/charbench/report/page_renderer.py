"""Rendering of a template and its charts into a self-contained HTML file and figure files."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from charbench.report.charts.interaction import build_interactive_spec
from charbench.report.charts.plot_area import Chart
from charbench.report.charts.rendering import FIGURE_FORMATS, find_missing_glyphs, to_svg
from charbench.text import escape_controls, escape_multiline, truncate_text


@dataclass(frozen=True)
class Page:
    html: str
    figures: dict[str, bytes]  # by file name


@dataclass(frozen=True)
class PageRenderer:
    figure_formats: Sequence[str]
    vega_script: str  # the script that draws the charts

    def render(self, template: str, charts: Sequence[Chart], **values: Any) -> Page:
        loader = PackageLoader("charbench.report", "assets")
        templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        templates.filters |= {"escape_controls": escape_controls, "escape_multiline": escape_multiline}
        templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
        chart_specs = {chart.name: build_interactive_spec(chart) for chart in charts}
        html = templates.get_template(template).render(
            charts=charts, chart_specs=chart_specs, vega=Markup(self.vega_script), **values
        )
        return Page(html, self._export_figures(charts))

    def _export_figures(self, charts: Sequence[Chart]) -> dict[str, bytes]:
        svgs = {chart.name: to_svg(chart) for chart in charts} if self.figure_formats else {}
        if set(self.figure_formats) - {"svg"} and (missing := find_missing_glyphs(svgs.values())):
            warnings.warn(
                f"No installed font has {truncate_text(missing, 12)!r}, so PNG and PDF figures show boxes "
                "there. Install a font for that script, such as one of Noto's, and draw them again.",
                stacklevel=2,
            )
        return {
            f"{name}.{format}": FIGURE_FORMATS[format](svg)
            for name, svg in svgs.items()
            for format in self.figure_formats
        }
