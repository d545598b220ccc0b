from typing import Any

import click

from charbench.cli.flags import add_flags
from charbench.text import escape_controls
lazy from charbench.api.reporting import write_report


@click.command("report", short_help="Draw a table's results as one HTML file.")
@click.argument("tables", nargs=-1, metavar="[TABLE]...")
@click.option(
    "--figures",
    type=click.Choice(["svg", "png", "pdf"]),
    multiple=True,
    help="Also write each chart as a file of this format. Repeat it for several.",
)
@add_flags("baseline", "label", "out", defaults=True)
def command(tables: tuple[str, ...], figures: tuple[str, ...], **settings: Any) -> None:
    """Draw a table's results as report.html in the results directory. The file works offline.

    TABLE is a name or a directory that `bench tables` lists, or a path. Several tables on the same data are
    joined, with verdicts across them. Without any, the newest table is drawn, or the history of
    `bench regress --each` if that is newer.

    \b
    Examples:
      bench report --figures pdf
      bench report first second --label 'mlp=Flat MLP'
    """
    for path in write_report(tables, figures=figures, **settings):
        click.echo(escape_controls(str(path)))
