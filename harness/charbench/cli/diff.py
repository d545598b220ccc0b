import shlex
from typing import Any

import click

from charbench.cli.flags import add_flags
from charbench.cli.output import print_note
lazy from charbench.api.difference import diff
lazy from charbench.report.terminal import wrap_lines


@click.command("diff", short_help="Show where two rows' losses differ.")
@click.argument("a")
@click.argument("b")
@click.option(
    "--table", metavar="TABLE", help="Take the rows from this table. Default: the newest with both."
)
@add_flags("plugin", "out", "format", defaults=True)
def command(a: str, b: str, table: str | None, format: str, **settings: Any) -> None:
    """Divide the val loss of the row A minus that of B among groups of characters, over all seeds.

    The groups are by character, by position, and by how much of the context occurs in train or earlier in
    the window. A and B are labels, variants or models' names.

    \b
    Example:
      bench diff wavenet ngram
    """
    difference = diff(a, b, table, **settings)
    click.echo(difference.render(format))
    report_command = shlex.join(["bench", "report", str(difference.table.path.parent)])
    advice = f"Next: `{report_command}` draws this, and colours the examples by character."
    if format == "table":
        click.echo("\n" + wrap_lines([advice]))
    else:
        print_note(advice)
