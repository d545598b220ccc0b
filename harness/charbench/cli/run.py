from typing import Any

import click

from charbench.cli.flags import add_flags, config_flag, drop_unset
from charbench.cli.output import print_table_footer
from charbench.experiment.settings.definitions import SETTINGS
lazy from charbench.api.running import parse_arguments, run_experiment
lazy from charbench.schema.suite import Suite


@click.command("run", short_help="Train models on one split and budget, and compare them.")
@click.argument("models", nargs=-1, metavar="[MODEL[:option=value[,value]]...]...")
@config_flag
@add_flags(*(name for name in SETTINGS if name != "models"))
def command(models: tuple[str, ...], config: str | None, **settings: Any) -> int:
    """Train models on one split and budget, and compare them.

    Write a model's options after its name, and separate them with colons: mlp:context=3:hidden=100. Values
    separated by commas get a row each: mlp:context=3,8. The training flags from --recipe to --keep can be
    written there too, for that model alone, and so can --tokenizer, --threads and --precision: mlp:lr=0.01.

    \b
    Examples:
      bench run --all
      bench run ngram mlp:context=3,8 --data towns.csv --column name
      bench run mlp wavenet --name first && bench run --extend first bigram
      bench run --all --data play.txt --as text
      bench run --all --dataset names --dataset surnames.txt
      bench run mlp hierarchical wavenet --match-params 8K,30K,100K --seeds auto
    """
    experiment, sources = parse_arguments(models, drop_unset(settings), config)
    results = run_experiment(experiment, sources)
    click.echo(results.render(experiment.format))
    storage_note = f"Stored in {results.path.parent}: the table, every pair's interval and the config."
    advice = "Next: `bench report` draws charts, and `bench sample MODEL` draws new samples."
    if isinstance(results, Suite):
        storage_note = f"Stored in {results.path.parent}: the suite and its config."
        advice = "Next: `bench report` draws it, and `bench tables TABLE` prints one data set's table."
    print_table_footer(
        results.tables if isinstance(results, Suite) else [results], storage_note, advice, experiment.format
    )
    return 0 if results.ok else 1
