from typing import Any, NamedTuple

import click

from charbench.cli.flags import add_flags
from charbench.cli.output import print_note, print_records
from charbench.errors import InputError
from charbench.text import format_count, format_list
lazy from charbench.api.results import Results
lazy from charbench.api.suites import SuiteResults, list_suites, load_suite
lazy from charbench.api.tables import list_tables, load_results
lazy from charbench.report.terminal import wrap_lines
lazy from charbench.storage.suites import find_suite


class _TableRow(NamedTuple):
    name: str | None
    table: str  # its directory's name, which is a UTC timestamp
    data: str
    budget: str
    models: str
    verdict: str


@click.command("tables", short_help="List the stored tables, or print one again.")
@click.argument("tables", nargs=-1, metavar="[TABLE]...")
@add_flags("out", "baseline", "columns", "label", "format", defaults=True)
def command(tables: tuple[str, ...], out: str, format: str, **settings: Any) -> None:
    """List the stored tables with their data, models and verdict, the newest last.

    With a TABLE, print that one. Several tables on the same data are joined, with verdicts across them.

    \b
    Examples:
      bench tables
      bench tables first --baseline wavenet
      bench tables first second --format latex --label 'mlp=Flat MLP'
    """
    if len(tables) == 1 and find_suite(tables[0], out):
        click.echo(load_suite(tables[0], out=out, **settings).render(format))
        return
    if tables:
        click.echo(load_results(*tables, out=out, **settings).render(format))
        return
    if any(settings.values()):
        raise InputError("--baseline, --columns and --label are for printing a table; name one")
    table_rows = [_build_row(table, format) for table in list_tables(out)]
    table_rows = sorted([*table_rows, *map(_build_suite_row, list_suites(out))], key=lambda row: row.table)
    if format == "table":
        click.echo("".join(map(_format_row, table_rows)), nl=False)
    else:
        print_records(_TableRow._fields, table_rows, format)
    if not table_rows:
        print_note(f"There is no readable table in {out}; `bench run` makes one.")


def _build_row(table: Results, format: str) -> _TableRow:
    names = list(dict.fromkeys(row.name for row in table.rows))
    models = ", ".join(names) if format != "table" else format_list(names, max_items=8)
    if format == "table" and (failed_count := sum(bool(row.error) for row in table.rows)):
        models += f"; {format_count(failed_count, 'row')} failed"
    data, budgets = "; ".join(table.data.sources), ", ".join(table.budgets)
    if table.evaluation:
        models += f", from {table.evaluation.source}, on {table.evaluation.target.title}"
    return _TableRow(table.name, table.path.parent.name, data, budgets, models, table.verdict)


def _build_suite_row(suite: SuiteResults) -> _TableRow:
    budgets = ", ".join(dict.fromkeys(budget for table in suite.tables for budget in table.budgets))
    models = ", ".join(dict.fromkeys(row.name for table in suite.tables for row in table.rows))
    data = f"a suite of {format_list(suite.datasets, max_items=8)}"
    return _TableRow(suite.name, suite.path.parent.name, data, budgets, models, suite.verdict)


def _format_row(row: _TableRow) -> str:
    heading = f"{row.name}  ({row.table})" if row.name else row.table
    details = [f"  {key + ':':9}{getattr(row, key)}" for key in ("data", "budget", "models", "verdict")]
    return wrap_lines([heading, *details], indent=11) + "\n\n"
