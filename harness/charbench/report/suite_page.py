"""The HTML report of a suite."""

from charbench.report.charts.intervals import ForestLine, build_forest_plot
from charbench.report.charts.plot_area import Chart
from charbench.report.charts.rendering import disable_validation
from charbench.report.charts.styles import MAX_STYLES
from charbench.report.notes import collect_notes
from charbench.report.page_renderer import Page, PageRenderer
from charbench.report.suites import build_suite_grid, collect_suite_notes
from charbench.report.tables import build_table_grid
from charbench.schema.suite import Suite
from charbench.schema.table import LOSS_METRIC, Table, Verdict


def render_suite_page(suite: Suite, renderer: PageRenderer) -> Page:
    tables = list(zip(suite.datasets, suite.tables, strict=True))
    with disable_validation():
        charts = [
            chart
            for number, (title, table) in enumerate(tables, 1)
            if (chart := _build_gap_chart(table, title, number))
        ]
    return renderer.render(
        "suite.html",
        charts,
        suite=suite,
        grid=build_suite_grid(suite),
        notes=list(collect_suite_notes(suite)),
        tables=[(title, table, build_table_grid(table), collect_notes(table)) for title, table in tables],
    )


def _build_gap_chart(table: Table, title: str, number: int) -> Chart | None:
    """Return a forest plot of the rows against the table's baseline or its best row, if any are compared."""
    losses = list(map(table.judged_loss, table.finished_rows))
    best = losses.index(min(losses)) if losses and not table.has_baseline else None
    lines, reference = [], ""
    for pair in table.comparisons:
        if pair.figure == LOSS_METRIC and (best is None or best in (pair.a, pair.b)):
            index, other, sign = (pair.b, pair.a, -1) if pair.a == best else (pair.a, pair.b, 1)
            low, high = sorted((sign * pair.low, sign * pair.high))
            is_significant, reference = pair.verdict is not Verdict.TOO_CLOSE, table.rows[other].name
            lines.append(
                ForestLine(table.rows[index].label, sign * pair.difference, low, high, is_significant)
            )
    if not lines:
        return None
    caption = f"Against {reference}. A bar is the 95% interval, and a hollow marker is too close to call."
    axis_title = f"difference in {table.judged_on} loss (nats)"
    return build_forest_plot((f"suite-{number}", title, caption), axis_title, lines[:MAX_STYLES])
