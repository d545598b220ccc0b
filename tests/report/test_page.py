"""Tests of the HTML report, opened as a file in Chromium."""

import io
import shutil
from dataclasses import replace

import pytest
from pypdf import PdfReader

import charbench
from charbench.analysis.differing_settings import NOTE_PREFIX, describe_differing_settings
from charbench.report.columns import list_all_columns
from support import HOSTILE_ITEMS, HOSTILE_NAME

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
WIDE, PHONE = {"width": 1200, "height": 800}, {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


def open_page(browser, path):
    page = browser.new_page(offline=True, viewport=WIDE)
    page.events = []
    page.on("dialog", lambda dialog: page.events.append(dialog.message) or dialog.dismiss())
    page.on("pageerror", lambda error: page.events.append(error))
    page.on("console", lambda message: page.events.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or page.events.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator("section > .figures > figure:not([data-state=drawn])")).to_have_count(
        0, timeout=90_000
    )
    return page


@pytest.fixture(scope="module")
def shared_page(browser, results):
    return open_page(browser, charbench.write_report(results)[0])


@pytest.fixture
def page(shared_page):
    shared_page.set_viewport_size(WIDE)
    yield shared_page
    assert shared_page.events == []


def test_user_text_is_escaped_and_nothing_is_fetched(page):
    assert HOSTILE_NAME in page.inner_text("#results")
    assert HOSTILE_NAME in page.inner_text("#loss-params .legend")
    assert "<b>50%_& a|b" in page.inner_text("#failures")
    assert HOSTILE_ITEMS[0] in page.inner_text("body")
    assert "in train" in page.inner_text("#samples")
    assert page.locator("img").count() == 0


def test_the_first_screen_shows_the_winner_and_the_overlap_summary(page, results):
    max_overlap_row = max(results.rows, key=lambda row: row.overlap_exact or 0)
    assert results.rows[0].label in page.inner_text("#winner")
    assert f"{max_overlap_row.label}: {max_overlap_row.overlap_exact:.1%} of its samples" in page.inner_text(
        "#answers"
    )
    assert "What are the two overlaps?" in page.inner_text("#answers")
    assert page.evaluate("answers.getBoundingClientRect().bottom + scrollY") < WIDE["height"]


def test_an_ablation_and_a_diff_are_drawn_within_a_phones_width(browser, results, tmp_path):
    difference = charbench.diff(HOSTILE_NAME, "ngram", results)
    ablation = charbench.load_results(
        replace(results, rows=results.rows[:1] + [row for row in results.rows[1:] if ":" not in row.variant]),
        baseline="bigram",
    )
    page = open_page(browser, charbench.write_report(ablation, tmp_path / "ablation.html")[0])
    next(results.path.parent.glob("diff-*.json")).unlink()
    page.set_viewport_size(PHONE)
    deltas = [row.delta for row in ablation.rows if row.delta]
    assert page.locator("#ablation .mark-symbol path").count() == len(deltas)
    assert all(f"{delta.value:+.3f}" in page.text_content("#ablation .drawing") for delta in deltas)
    characters = page.locator(".difference .item").first.locator("span")
    example = difference.examples[0]
    assert "".join(characters.all_text_contents()) == example.text + "·"
    sides = characters.evaluate_all("spans => spans.map(span => span.className)")
    assert sides == ["a" if value < 0 else "b" for value in example.token_differences]
    page.wait_for_function("() => document.querySelector('#ablation svg').clientWidth < 360")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert (page.events, page.locator("img").count()) == ([], 0)


def test_a_failed_row_shows_its_source_line_and_its_log(page):
    assert "(unruly.py, line 29: raise RuntimeError(" in page.inner_text("#failures")
    assert "in forward" in page.text_content("#failures pre")


def test_every_trial_is_listed_with_its_loss_or_its_failure(page, results):
    trials = [trial for row in results.rows for trial in row.trials]
    lines = page.locator("#trial-list tbody tr").all_text_contents()
    assert len(lines) == len(trials) >= 9
    for line, trial in zip(lines, trials, strict=True):
        assert f"lr={trial.settings['lr']}" in line
        assert (f"{trial.loss:.4f}" if trial.loss else "RuntimeError: <b>") in line


@pytest.mark.parametrize("name", ["bigram:clip=9.0:lr=0.0074", "mlp:optimizer=sgd:lr=300.0", HOSTILE_NAME])
def test_selecting_one_of_twenty_curves_highlights_it_and_shows_a_tooltip(page, results, name):
    figure = page.locator("#curves-tokens")
    lines = figure.locator(".mark-line path")
    assert lines.count() == 20
    figure.locator(".legend").get_by_role("button", name=name).click()
    selected_lines = figure.locator('.mark-line path[opacity="1"]')
    expect(selected_lines).to_have_count(1)
    expect(page.locator('#curves-train .mark-line path[opacity="1"]')).to_have_count(1)

    figure.locator(".drawing").scroll_into_view_if_needed()
    end_point_script = """path => {
        const { x, y } = path.getPointAtLength(path.getTotalLength()).matrixTransform(path.getScreenCTM());
        return [x, y];
    }"""
    x, y = selected_lines.evaluate(end_point_script)
    box = figure.locator(".drawing").bounding_box()
    assert box["y"] < y < box["y"] + box["height"]  # even of the row that diverged
    page.mouse.move(x, y, steps=3)
    tooltip = page.locator("#vg-tooltip-element")
    expect(tooltip).to_contain_text(name)
    expect(tooltip).to_contain_text(f"{next(row for row in results.rows if row.label == name).val_loss:.3f}")

    figure.get_by_role("button", name="Show all rows").click()
    expect(selected_lines).to_have_count(20)


def test_a_chart_zooms_by_button_and_by_wheel_and_the_wheel_alone_scrolls(page):
    figure = page.locator("#loss-params")
    axes, marker = figure.locator(".drawing"), figure.locator(".mark-symbol path").first
    initial_transform = marker.get_attribute("transform")
    axes.hover()
    top = page.evaluate("scrollY")
    page.mouse.wheel(0, 30)
    page.wait_for_function("top => scrollY > top", arg=top)
    expect(marker).to_have_attribute("transform", initial_transform)
    figure.get_by_role("button", name="Zoom in").press("Enter")
    expect(marker).not_to_have_attribute("transform", initial_transform)
    figure.get_by_role("button", name="Reset").click()
    expect(marker).to_have_attribute("transform", initial_transform)
    axes.hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    page.keyboard.up("Control")
    expect(marker).not_to_have_attribute("transform", initial_transform)


def test_tie_markers_are_correct_after_each_sort(page, results):
    labels = [row.label + " *" * (row.kind == "counts") for row in results.rows]
    markers = {"small": "~", "noisy": "?", None: ""}
    expected = {
        frozenset((labels[pair.a], labels[pair.b])): markers[pair.reason] for pair in results.comparisons
    }
    seen_markers = set()
    for heading in page.locator("#results th").all() * 2:
        heading.click()
        previous_label = None
        for text in page.locator("#results td:first-child").all_inner_texts():
            label = text.rstrip("~? ")
            assert text.removeprefix(label).strip() == expected.get(frozenset((label, previous_label)), "")
            seen_markers.add(text.removeprefix(label).strip())
            previous_label = label
    assert len(seen_markers) > 1


def test_a_heading_sorts_by_value_with_failed_rows_last(page):
    for descending in (False, True):
        page.get_by_role("button", name="params").click()
        *sizes, failed = page.locator("#results td:nth-child(2)").all_inner_texts()
        assert sizes == sorted(sizes, key=lambda size: int(size.replace(",", "")), reverse=descending)
        assert failed == "-"


def test_every_heat_map_is_rendered(page, results):
    page.get_by_text("12 more of these").click()
    expect(page.locator("figure[id^=next-model][data-state=drawn]")).to_have_count(17, timeout=60_000)


def test_on_a_phone_charts_fit_and_verdicts_and_focus_are_visible(page):
    page.set_viewport_size(PHONE)
    page.wait_for_function("() => document.querySelector('.fluid svg').getBoundingClientRect().right <= 360")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.get_by_text("The difference between each pair").click()
    assert page.locator("#pairs td").nth(1).inner_text() in ("better", "not known: needs more seeds")
    assert page.evaluate("pairs.rows[1].cells[2].getBoundingClientRect().right") <= PHONE["width"]

    page.locator("#results th button").last.focus()
    is_on_top = """() => {
        const { left, bottom } = document.activeElement.getBoundingClientRect();
        return document.elementFromPoint(left + 2, bottom - 2) === document.activeElement;
    }"""
    for _ in range(page.locator("#results th").count() - 1):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(is_on_top)


def test_the_dark_theme_applies_to_charts_but_not_to_print(page):
    def get_brightness(selector, property):
        color = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{property}")
        return int(color.removeprefix("rgb(").split(",")[0])

    page.emulate_media(color_scheme="dark")
    assert get_brightness("body", "backgroundColor") < 50
    assert get_brightness(".role-axis-label text", "fill") > 200
    page.emulate_media(media="print")
    assert get_brightness(".role-axis-label text", "fill") < 50
    page.emulate_media(media="null", color_scheme="null")


@pytest.mark.parametrize("has_all_columns", [False, True])
def test_an_a4_print_of_five_rows_has_every_column_on_few_pages(browser, results, tmp_path, has_all_columns):
    budgets = ["100steps", "20steps", "3steps", "1000steps"]
    rows = [row for row in results.rows if row.recipe][:4]
    rows = [replace(row, budget=budget) for row, budget in zip(rows, budgets, strict=True)]
    rows.append(next(row for row in results.rows if row.label == "ngram"))
    columns = [column.name for column in list_all_columns(results)] if has_all_columns else results.columns
    notes = [note for note in results.notes if not note.startswith(NOTE_PREFIX)]  # those are about 20 rows
    notes += describe_differing_settings(rows)
    table = replace(results, rows=rows, comparisons=[], columns=columns, budgets=budgets, notes=notes)
    table = replace(table, command="bench run --all")  # the fixture's has paths, whose length varies
    page = open_page(browser, charbench.write_report(table, tmp_path / "report.html")[0])
    cells = page.locator("#results tr:nth-child(1) td").all_inner_texts()
    pdf_pages = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    printed = "".join("".join(pdf_page.extract_text().split()) for pdf_page in pdf_pages)
    assert "".join("".join(cells).split()) in printed
    assert len(pdf_pages) <= 5 + has_all_columns
    if has_all_columns:
        page.get_by_role("button", name="budget").click()
        expected_order = ["3steps", "20steps", "100steps", "1000steps", "-"]
        assert page.locator("#results td:nth-child(3)").all_inner_texts() == expected_order


def test_samples_keep_their_line_breaks(browser, tmp_path):
    results = charbench.run(
        "ngram", train=["one\n<b>two"] * 50, val=["one\n<b>two"], out=tmp_path, seeds=1, quiet=True
    )
    page = browser.new_page(offline=True)
    page.goto(charbench.write_report(results)[0].as_uri())
    assert "one\n<b>two" in page.locator("#samples td.item").all_inner_texts()
