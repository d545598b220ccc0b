"""The content and the section order of a table's HTML report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from charbench.analysis.forms import get_presenter
from charbench.analysis.verdict_text.tables import describe_winner
from charbench.data.copy_detection import MIN_COPY_LENGTH
from charbench.data.corpus import Corpus
from charbench.report.charts import losses, studies
from charbench.report.charts.curves import build_curve_charts
from charbench.report.charts.heat_maps import build_heat_maps
from charbench.report.charts.intervals import build_ablation_charts, build_difference_charts
from charbench.report.charts.plot_area import Chart
from charbench.report.charts.rendering import disable_validation
from charbench.report.charts.styles import MAX_STYLES, ChartRow, build_chart_rows
from charbench.report.columns import list_shown_columns
from charbench.report.cost_multiples import build_multiple_grids
from charbench.report.difference import collect_difference_notes, color_characters, divide_examples
from charbench.report.evaluations import build_overview_grid
from charbench.report.grid import Grid, measure_width
from charbench.report.notes import explain_table, find_tie_markers, find_ties
from charbench.report.overlap import describe_overlap
from charbench.report.page_renderer import Page, PageRenderer
from charbench.report.samples import select_passages, select_samples
from charbench.report.tables import build_pairs_grid, build_table_grid, build_trials_grid
from charbench.schema.budget import Budget
from charbench.schema.difference import LossDifference
from charbench.schema.record import RunRecord
from charbench.schema.table import Row, Table

MAX_PLOTTED_ROWS = MAX_STYLES
_LOG_TAIL_LINES = 40


@dataclass(frozen=True)
class RunDetails:
    """The data from stored runs that the page shows in addition to the table."""

    records: Mapping[int, list[RunRecord]]  # by plotted row index; empty if they are unreadable
    corpus: Corpus | None  # None if no row has records
    logs: Mapping[str, str]  # by their paths in the table
    notes: Sequence[str]
    differences: Sequence[LossDifference]  # the stored results of `bench diff`


def render_page(table: Table, details: RunDetails, renderer: PageRenderer) -> Page:
    corpus, has_origins = details.corpus, get_presenter(table.data.form).has_origins
    rows = build_chart_rows([(table.rows[index], records) for index, records in details.records.items()])
    with disable_validation():
        sections = _build_sections(table, rows, corpus)
        ablation = list(build_ablation_charts(table))
        differences = list(starmap(_build_difference_section, enumerate(details.differences, 1)))
    charts = [
        chart
        for group in (ablation, *sections.values(), *(section[1] for section in differences))
        for chart in group
    ]
    sampled = [row for row in rows if row.records and row.records[0].samples]
    samples, passages = [], []
    for fraction in table.train_fractions if corpus else []:
        assert corpus
        subset, members = (
            corpus.take_train_fraction(fraction),
            [row for row in sampled if row.row.train_fraction == fraction],
        )
        # An item that this fraction leaves out is held out for its rows.
        origins = dict.fromkeys(corpus.map_item_origins(), "held out") | subset.map_item_origins()
        samples += [(row, select_samples(row.records[0], origins)) for row in members if has_origins]
        passages += select_passages(members, subset)
    return renderer.render(
        "page.html",
        charts,
        ablation=ablation,
        differences=differences,
        results=table,
        winner=describe_winner(table),
        answers=list(describe_overlap(table)),
        **_build_main_table(table),
        notes=[*explain_table(table, sortable=True), *details.notes],
        pairs=_move_verdict_first(build_pairs_grid(table)),
        overview=build_overview_grid(table),
        multiples=list(build_multiple_grids(table)),
        failures=[(row, _get_log_tail(row, details.logs)) for row in table.rows if row.error],
        sections=sections,
        trials=build_trials_grid(table),
        samples=samples,
        passages=passages,
        run_length=MIN_COPY_LENGTH,
    )


def _build_sections(table: Table, rows: list[ChartRow], corpus: Corpus | None) -> dict[str, list[Chart]]:
    trade_offs = losses.build_trade_off_charts(rows, table.judged_on, table.data.form)
    return {
        "Other blocks": list(studies.build_block_charts(table, rows)),
        "Size and compute": list(studies.build_scaling_charts(table)),
        "Learning": [
            *build_curve_charts(rows),
            *losses.build_position_charts(rows),
            *losses.build_context_charts(rows),
        ],
        "Cost": [*trade_offs, *studies.build_lr_search_charts(rows)],
        "The next character": list(build_heat_maps(rows, corpus)) if corpus else [],
    }


def _build_difference_section(number: int, difference: LossDifference) -> tuple[Any, ...]:
    examples = [
        (title, [(example, color_characters(example)) for example in group])
        for title, group in divide_examples(difference)
    ]
    charts = list(build_difference_charts(difference, number))
    return difference, charts, list(collect_difference_notes(difference)), examples


def _build_main_table(table: Table) -> dict[str, Any]:
    """Return the main table's template values. Markers are separate, as sorting changes them."""
    grid, columns = build_table_grid(table, with_markers=False), list_shown_columns(table)[1:]
    budgets = sorted(map(Budget.parse, table.budgets), key=lambda budget: (budget.unit, budget.amount))

    def get_sort_keys(row: Row) -> list[object]:
        budget = budgets.index(Budget.parse(row.budget)) if row.budget else None
        return [
            row.label,
            *(budget if column.name == "budget" else column.get_value(row) for column in columns),
        ]

    value_columns = list(zip(grid.headers, *grid.rows, strict=True))[1:]
    return {
        "grid": grid,
        "sort_keys": list(map(get_sort_keys, table.rows)),
        "markers": find_tie_markers(table),
        "ties": {f"{a},{b}": marker for (a, b), marker in find_ties(table).items()},
        # The print style sheet scales the font by this total width.
        "characters": sum(max(map(measure_width, column)) + 1 for column in value_columns),
    }


def _move_verdict_first(pairs: Grid) -> Grid:
    """Move the verdict to the second column, so that it is visible on a narrow screen."""
    rows = [[a, verdict, b, *rest] for a, b, *rest, verdict in pairs.rows]
    return Grid(["a", "a is", "against b", *pairs.headers[2:-1]], rows, "lll" + pairs.align[2:-1])


def _get_log_tail(row: Row, logs: Mapping[str, str]) -> str:
    path = next(run.log for run in row.runs if run.error)
    return "\n".join(logs.get(path or "", "").strip().split("\n")[-_LOG_TAIL_LINES:])
