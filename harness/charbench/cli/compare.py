from typing import Any

import click

from charbench.cli.flags import add_flags, add_threshold_flags
lazy from charbench.api.stored import compare


@click.command("compare", short_help="Find regressions between two results.")
@click.argument("base")
@click.argument("new")
@add_threshold_flags
@add_flags("out", "format", defaults=True)
def command(base: str, new: str, format: str, **thresholds: Any) -> int:
    """List what changed from the table BASE to the table NEW.

    Each is a table's name, directory or JSON file, or a results directory, which selects its newest table.
    The exit status is 1 if a row has regressed or no longer runs. If the stored runs are inconclusive, it
    says so and the status is 0; use `bench regress` then.

    \b
    Example:
      bench compare results-main results-branch --format markdown
    """
    changes = compare(base, new, **thresholds)
    click.echo(changes.render(format))
    return 0 if changes.ok else 1
