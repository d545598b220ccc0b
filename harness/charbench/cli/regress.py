from typing import Any

import click

from charbench.cli.flags import add_flags, add_threshold_flags, config_flag, drop_unset
from charbench.cli.output import print_note
from charbench.commits.settings import UNSUPPORTED_SETTINGS
from charbench.experiment.settings.definitions import SETTINGS
lazy from charbench.api.regression import regress

_EXCLUDED_SETTINGS = ("models", "format", "tune", "seeds", "samples", "out", *UNSUPPORTED_SETTINGS)


@click.command("regress", short_help="Find regressions between two commits.")
@click.argument("models", nargs=-1, metavar="[MODEL[:option=value[,value]]...]...")
@click.option("--base", metavar="REV", help="The commit to compare with, such as main or HEAD~3.")
@click.option("--new", metavar="REV", help="The commit to judge. Default: the working tree.")
@click.option("--bisect", is_flag=True, help="Name the first bad commit after the base.")
@click.option("--each", is_flag=True, help="Measure every commit after the base, and store the history.")
@click.option("--base-python", metavar="PATH", help="The base's Python or environment. Default: this one.")
@click.option("--new-python", metavar="PATH", help="The new side's Python or environment. Default: this one.")
@click.option(
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help="How long a row is timed if the answer is not clear sooner. Default: 30.",
)
@add_threshold_flags
@add_flags("format", defaults=True)
@click.option("--tune", metavar="auto|0", help="auto searches for the base's rate. Default: 0, the plugin's.")
@click.option("--seeds", metavar="N", help="Default: 1, and up to 6 for a row whose loss has moved.")
@click.option("--samples", metavar="N", help="How many samples each run draws. Default: none.")
@click.option("--out", metavar="DIR", help="The directory for the history of --each. Default: results.")
@config_flag
@add_flags(*(name for name in SETTINGS if name not in _EXCLUDED_SETTINGS))
def command(models: tuple[str, ...], format: str, **settings: Any) -> int:
    """Compare the speed, loss, parameters and memory of models in two commits of this git repository.

    Your checkout is left as it is. The two sides train at one learning rate and are timed alternately on the
    same core, so other load affects both equally. The exit status is 1 if a model has regressed or no longer
    runs.

    \b
    Examples:
      bench regress mymodel --base main
      bench regress mine --plugin mine.py --base v1.0 --bisect
      bench regress mlp --base-python old-venv --new-python new-venv
    """
    try:
        changes = regress(models, **drop_unset(settings))
    except KeyboardInterrupt:  # unlike other commands, it has no finished runs to keep
        print_note("Interrupted.")
        return 130
    click.echo(changes.render(format))
    return 0 if changes.ok else 1
