"""Tests of the chart definitions and of the figure files that are rendered from them."""

import io
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import altair as alt
import numpy as np
import pytest
from PIL import Image
from pypdf import PdfReader

import charbench
from charbench.data.split import build_item_split
from charbench.report.charts.curves import build_curve_charts
from charbench.report.charts.heat_maps import build_heat_maps, compute_bigram_probabilities
from charbench.report.charts.interaction import build_interactive_spec
from charbench.report.charts.losses import build_position_charts, build_trade_off_charts, find_pareto_frontier
from charbench.report.charts.plot_area import HEIGHT, WIDTH
from charbench.report.charts.rendering import FIGURE_FORMATS, find_missing_glyphs, to_svg, to_vega_lite
from charbench.report.charts.studies import build_lr_search_charts
from charbench.report.charts.styles import build_chart_rows
from charbench.schema.record import Curve, NextCharacterTable
from charbench.schema.spec import DataForm
from support import HOSTILE_ITEMS


def load_row_with_records(results, label):
    row = next(row for row in results.rows if row.label == label)
    return row, [results.store.load_run(run.id) for run in row.runs]


@pytest.fixture(scope="module")
def trained(results):
    """Return a row and its records, as a template for tests."""
    return load_row_with_records(results, "bigram")


def render_svg(chart):
    return ElementTree.fromstring(to_svg(chart))


def find_marks(svg, kind):
    """Return the children of each group whose class contains `kind`, such as "mark-line role-mark"."""
    return [mark for group in svg.iter() if kind in group.get("class", "") for mark in group]


def find_texts(svg, role):
    return ["".join(mark.itertext()) for mark in find_marks(svg, role)]


def parse_numbers(text):
    return [float(index) for index in re.findall(r"-?[\d.]+", text)]


def test_only_a_report_imports_the_chart_libraries():
    code = (
        "import sys, charbench.cli.run, charbench.cli.compare, charbench.cli.report, charbench.api.stored,"
        "charbench.api.running; print({'altair', 'vl_convert'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_markers_error_bars_and_the_frontier_are_at_the_expected_coordinates(trained):
    row, _ = trained
    cases = [("a", 1000, 3.0, {}), ("b", 10_000, 2.0, {}), ("c", 100_000, 2.5, {"val_loss": 0.25})]
    rows = [
        (replace(row, label=label, params=params, val_loss=loss, spread=spread), [])
        for label, params, loss, spread in cases
    ]
    svg = render_svg(next(build_trade_off_charts(build_chart_rows(rows), "val", DataForm.ITEMS)))

    # Each axis has a margin of 5% of its range at both ends, and the x axis is logarithmic.
    left, middle, right = (WIDTH * fraction / 22 for fraction in (1, 11, 21))
    top, centre, bottom = (HEIGHT * fraction / 22 for fraction in (1, 11, 21))
    positions = [parse_numbers(mark.get("transform")) for mark in find_marks(svg, "mark-symbol role-mark")]
    assert np.array(positions) == pytest.approx(np.array([(left, top), (middle, bottom), (right, centre)]))
    bar_lengths = [abs(float(mark.get("y2"))) for mark in find_marks(svg, "mark-rule role-mark")]
    assert bar_lengths == pytest.approx([0, 0, (bottom - top) / 2])
    (line,) = find_marks(svg, "mark-line role-mark")
    corners = [left, top, middle, top, middle, bottom, right, bottom, right, bottom]
    assert parse_numbers(line.get("d")) == pytest.approx(corners, abs=0.01)
    assert find_texts(svg, "role-axis-label")[:7] == ["1K", "2K", "5K", "10K", "20K", "50K", "100K"]
    assert find_texts(svg, "role-legend-label") == ["a", "b", "c"]


def test_many_rows_have_distinct_styles_and_untruncated_labels(trained):
    row, records = trained
    special_labels = [
        "__proto__",
        "constructor",
        "a'b\"c\\",
        "datum.x]",
        '<a id="b" fill="url(#c)">',
        "duplicate",
    ]
    similar = [f"transformer:{'layers=4:' * 8}lr=0.{index}" for index in range(16)]
    labels = [*special_labels, *similar, "duplicate", "\ufffe\n"]
    rows = build_chart_rows([(replace(row, label=label), records) for label in labels])

    curve, cost = (
        render_svg(next(build_curve_charts(rows))),
        render_svg(next(build_trade_off_charts(rows, "val", DataForm.ITEMS))),
    )
    for svg, kind, style_attributes in (
        (curve, "mark-line", ("stroke", "stroke-dasharray")),
        (cost, "mark-symbol", ("fill", "d")),
    ):
        assert find_texts(svg, "role-legend-label") == [
            *special_labels,
            *similar,
            "duplicate (2)",
            "\\ufffe\\n",
        ]
        assert float(svg.get("width")) < WIDTH + 100
        for group in (f"{kind} role-mark", "role-legend-symbol"):
            assert len({tuple(map(mark.get, style_attributes)) for mark in find_marks(svg, group)}) == 24


def test_a_heat_map_has_a_cell_for_each_pair_even_if_labels_collide(trained):
    row, (record, _) = trained
    corpus = build_item_split(["<·"], ["<"]).corpus
    record = replace(record, next_character=NextCharacterTable([0, 1, 2], [[0, 1, 0], [0, 0, 1], [1, 0, 0]]))
    for chart in build_heat_maps(build_chart_rows([(row, [record])]), corpus):
        svg = render_svg(chart)
        assert find_texts(svg, "role-axis-label") == ["·", "<", "·"] * 2
        cells = sorted(
            find_marks(svg, "mark-rect role-mark"), key=lambda cell: parse_numbers(cell.get("d"))[1::-1]
        )
        is_dark = [parse_numbers(cell.get("fill"))[0] < 50 for cell in cells]
        assert is_dark == [0, 1, 0, 0, 0, 1, 1, 0, 0]


def test_definitions_follow_the_schema_whatever_theme_the_caller_has_chosen(trained):
    rows = build_chart_rows([trained])
    corpus = build_item_split(HOSTILE_ITEMS, HOSTILE_ITEMS).corpus
    for charts in (
        build_curve_charts(rows),
        build_trade_off_charts(rows, "val", DataForm.ITEMS),
        build_position_charts(rows),
        build_heat_maps(rows, corpus),
        build_lr_search_charts(rows),
    ):
        chart = next(charts)
        default_spec = to_vega_lite(chart.definition)
        type(chart.definition).validate(build_interactive_spec(chart)["spec"])
        with alt.theme.enable("dark"):
            assert to_vega_lite(chart.definition) == default_spec


def test_the_pareto_frontier_has_only_non_dominated_points():
    assert find_pareto_frontier([(3, 1.0), (1, 3.0), (2, 3.5), (2, 2.0), (4, 1.0)]) == [
        (1, 3.0),
        (2, 2.0),
        (3, 1.0),
    ]


def test_bigram_probabilities_count_repeats_and_boundaries():
    corpus = build_item_split(["ab", "ab", "b"], ["a"]).corpus
    assert compute_bigram_probabilities(corpus, [0, 1, 2]) == pytest.approx(
        np.array([[0, 2 / 3, 1 / 3], [0, 0, 1], [1, 0, 0]])
    )


def test_a_hundred_rows_have_distinct_styles_and_abbreviated_labels(trained):
    row, _ = trained
    variants = [f"mlp:hidden=200:lr={index}:context=3" for index in range(99)] + ["bigram:lr=1"]
    rows = build_chart_rows(
        [(replace(row, model=entry.split(":")[0], variant=entry, label=entry), []) for entry in variants]
    )
    assert [entry.name for entry in rows[-2:]] == ["mlp:…:lr=98", "bigram:lr=1"]
    assert len({(entry.style.color, entry.style.dash) for entry in rows}) == 100
    assert len({(entry.style.color, entry.style.marker) for entry in rows}) == 100


def test_a_val_curve_ends_at_the_tables_loss_and_a_count_model_is_constant(results, trained):
    row, (record, _) = trained
    seeds = [
        replace(record, val_loss=loss, curve=Curve(record.curve.train, [(50, 1, 3.0), (100, seconds, 2.5)]))
        for loss, seconds in ((2.0, 2), (2.2, 4))
    ]
    count_model = load_row_with_records(results, "ngram")
    by_tokens, by_seconds, _ = build_curve_charts(build_chart_rows([(row, seeds), count_model]))
    network = [(point["x"], point["y"]) for point in by_seconds.tooltip_points if point["row"] == "bigram"]
    assert network == [(1, 2.6), (3, 2.1)]
    assert {point["y"] for point in by_tokens.tooltip_points if point["row"] == "ngram"} == {
        count_model[0].val_loss
    }


def test_a_short_run_has_enough_val_points_for_a_curve(trained):
    assert all(len(record.curve.val) >= 8 for record in trained[1])


def test_an_outlier_row_is_excluded_from_the_y_domain_and_labelled(trained):
    row, _ = trained
    rows = [(replace(row, label=str(loss), val_loss=loss, spread={}), []) for loss in (2.0, 2.1, 2.5, 40.0)]
    chart = next(build_trade_off_charts(build_chart_rows(rows), "val", DataForm.ITEMS))
    assert chart.area.y.domain == pytest.approx((1.975, 2.525))
    assert find_texts(render_svg(chart), "role-legend-label")[-1] == "40.0 (off the chart)"


def test_trade_off_charts_plot_the_split_of_the_verdicts(trained):
    rows = build_chart_rows([(replace(trained[0], val_loss=1.0, test_loss=2.0), [])])
    chart = next(build_trade_off_charts(rows, "test", DataForm.ITEMS))
    assert (chart.tooltip_points[0]["y"], chart.area.y.title[:9]) == (2.0, "test loss")


def test_a_heat_map_of_a_large_alphabet_notes_omitted_characters_and_stays_readable(trained):
    row, (record, _) = trained
    corpus = build_item_split([chr(0x4E00 + index) for index in range(200)], ["一"]).corpus
    record = replace(record, next_character=NextCharacterTable(list(range(64)), np.eye(64).tolist()))
    for chart in build_heat_maps(build_chart_rows([(row, [record])]), corpus):
        assert "Only the 63 commonest of 200 characters" in chart.caption
    sizes = {mark.get("font-size") for mark in find_marks(render_svg(chart), "role-axis-label")}
    assert 11 <= parse_numbers(sizes.pop())[0] <= chart.fixed_size / 64


@pytest.mark.parametrize("name", ["W" * 70, "北京大学" * 12, "Ёжик в тумане " * 6])
def test_no_label_of_a_figure_is_clipped_in_any_script(trained, name):
    if find_missing_glyphs([name]):
        pytest.skip("no font for this script is installed")
    chart = next(
        build_trade_off_charts(
            build_chart_rows([(replace(trained[0], label=name), [])]), "val", DataForm.ITEMS
        )
    )
    svg = to_svg(chart)
    pixels = np.asarray(Image.open(io.BytesIO(FIGURE_FORMATS["png"](svg))).convert("L"))
    assert pixels[4:-4, 4:-4].min() < 99
    assert {*pixels[:, :4].flat, *pixels[:, -4:].flat, *pixels[:4].flat, *pixels[-4:].flat} == {255}
    (pdf_page,) = PdfReader(io.BytesIO(FIGURE_FORMATS["pdf"](svg))).pages
    assert "".join(name.split()) in "".join(pdf_page.extract_text().split())


def test_figures_are_written_and_a_missing_glyph_gives_a_warning(results, tmp_path):
    table = replace(results, rows=[load_row_with_records(results, "ngram")[0]], comparisons=[])
    table.rows[0] = replace(table.rows[0], label="a\u0379")
    with pytest.warns(UserWarning, match=r"No installed font has '\\u0379'"):
        files = charbench.write_report(table, tmp_path / "report.html", figures=["svg", "pdf"])
    file_signatures = {path.name: path.read_bytes()[:4] for path in files}
    assert (file_signatures["loss-params.svg"], file_signatures["loss-params.pdf"]) == (b"<svg", b"%PDF")
