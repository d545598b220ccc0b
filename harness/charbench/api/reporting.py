"""Writing the HTML report and its figure files."""

from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import vl_convert

from charbench import machine
from charbench.api.results import Results
from charbench.api.suites import load_suite
from charbench.api.tables import Labels, TableLocation, load_results
from charbench.errors import InputError, make_unknown_name_error
from charbench.experiment.settings.conversion import convert_setting, make_list
from charbench.report.charts.rendering import FIGURE_FORMATS
from charbench.report.history import render_history_page
from charbench.report.page import MAX_PLOTTED_ROWS, RunDetails, render_page
from charbench.report.page_renderer import Page, PageRenderer
from charbench.report.suite_page import render_suite_page
from charbench.schema.spec import Status
from charbench.storage.files import CorruptFileError, write_atomic
from charbench.storage.suites import find_suite
from charbench.storage.tables import (
    DEFAULT_DIRECTORY,
    find_history,
    find_newest_readable,
    find_run,
    get_report_path,
    read_differences,
    read_history,
)
from charbench.text import format_list


def write_report(
    table: TableLocation | Iterable[TableLocation] | None = None,
    to: TableLocation | None = None,
    figures: Iterable[str] = (),
    *,
    out: TableLocation = DEFAULT_DIRECTORY,
    label: Labels = (),
    baseline: str | None = None,
) -> list[Path]:
    """Write the HTML report, and each chart in the formats `figures` (svg, png, pdf). Return the paths.

    `table` is as for `load_results`, a list of tables to join, a suite, or a history that
    `regress(each=True)` has stored. By default it is the newest that is readable.
    """
    formats = make_list(figures)
    for format in formats:
        if format not in FIGURE_FORMATS:
            raise make_unknown_name_error("figure format", format, FIGURE_FORMATS)
    locations = [] if table is None else make_list(table)
    is_single = len(locations) <= 1 and not any(isinstance(location, Results) for location in locations)
    suite_path = find_suite(next(iter(locations), out), out) if is_single else None
    first, *others = locations or [suite_path or find_newest_readable(out)]
    source_path: Path | None
    if suite_path:
        suite, source_path = load_suite(suite_path, label=label, baseline=baseline), suite_path
        page = render_suite_page(suite, PageRenderer(formats, _load_vega_script()))
    elif is_single and (source_path := find_history(first or out)):
        if convert_setting("label", label) or baseline:
            raise InputError("--label and --baseline are for tables, and this is a history of commits")
        page = render_history_page(read_history(source_path), PageRenderer(formats, _load_vega_script()))
    else:
        results = load_results(first, *others, out=out, label=label, baseline=baseline)
        page, source_path = (
            _render_table_page(results, PageRenderer(formats, _load_vega_script())),
            results.path,
        )

    path = Path(to) if to else get_report_path(source_path)
    files = {path: page.html.encode()}
    files |= {path.parent / "figures" / name: content for name, content in page.figures.items()}
    for file, content in files.items():
        write_atomic(file, content)
    return list(files)


def _load_vega_script() -> str:
    """Return the Vega bundle. It is cached, as bundling takes longer than the rest of a report."""
    path = machine.get_cache_directory() / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError, UnicodeError):
        return path.read_text(encoding="utf-8")
    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(InputError):
        write_atomic(path, script.encode())
    return script


def _render_table_page(results: Results, renderer: PageRenderer) -> Page:
    finished = [index for index, row in enumerate(results.rows) if row.status is Status.OK]
    finished.sort(key=lambda index: results.judged_loss(results.rows[index]))
    records, errors, notes, corpus = {}, {}, [], None
    for index in finished[:MAX_PLOTTED_ROWS]:
        row = results.rows[index]
        try:
            stored_runs = [find_run(run, results.stores) for run in row.runs]
            corpus = corpus or stored_runs[0][0].load_corpus(results.data.digest)
        except CorruptFileError as error:
            stored_runs, errors[row.label] = [], error
        records[index] = [record for _, record in stored_runs]
    if errors:
        notes.append(
            f"There are no curves or samples for {format_list(list(errors))}: {next(iter(errors.values()))}"
        )
    if len(finished) > MAX_PLOTTED_ROWS:
        notes.append(f"Figures and samples are those of the best {MAX_PLOTTED_ROWS} rows.")

    log_paths = {run.log for row in results.rows for run in row.runs if run.error and run.log}
    logs = {path: text for path in log_paths for store in results.stores if (text := store.read_log(path))}
    differences = [] if results.joined else read_differences(results.path)
    return render_page(results, RunDetails(records, corpus, logs, notes, differences), renderer)
