from typing import Any

import click

from charbench.cli.flags import add_flags
from charbench.cli.output import print_table_footer
from charbench.experiment.settings.data_paths import Paths
from charbench.experiment.settings.evaluation import SHARED_SETTINGS
from charbench.text import format_list
lazy from charbench.api.evaluation import evaluate


@click.command("eval", short_help="Score a stored table's models on other data, or in other blocks.")
@click.argument("table", required=False)
@click.option(
    "--on",
    metavar="FILE|NAME",
    multiple=True,
    help="Score this data in place of val. Repeat it for a table each. Default: the table's own.",
)
@click.option(
    "--block",
    metavar="N[,N]",
    multiple=True,
    help="For running text: a sequence model's maximum context. Each gets a table. Default: the table's own.",
)
@click.option("--stride", metavar="N", help="How far a block moves each time. Default: half of a new block.")
@click.option(
    "--samples", metavar="N", help="Draw this many new samples a run. Default: keep the stored ones."
)
@click.option("--device", metavar="D", help="Where to score. Default: where each row was trained.")
@add_flags(*SHARED_SETTINGS)
@add_flags("format", defaults=True)
def command(table: str | None, on: tuple[str, ...], format: str, **settings: Any) -> int:
    """Score every row and seed of a stored TABLE again, and store the new tables. Nothing is trained.

    TABLE is a name, a directory or a path. The default is the newest that `bench run` has made.

    \b
    Examples:
      bench eval first --on surnames.txt --on towns.txt
      bench eval first --block 64,256,1024
    """
    evaluations = evaluate(table, on=Paths(on), **settings)
    click.echo(evaluations.render(format))
    drawn = "it" if len(evaluations.tables) == 1 else "the last of them, with an overview"
    directories = format_list([str(results.path.parent) for results in evaluations.tables])
    print_table_footer(
        evaluations.tables, f"Stored in {directories}.", f"Next: `bench report` draws {drawn}.", format
    )
    return 0 if evaluations.ok else 1
