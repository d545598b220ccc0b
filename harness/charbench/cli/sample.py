import sys
from typing import Any

import click

from charbench.cli.flags import add_flags, table_flag
from charbench.cli.output import print_note, print_records, print_run_note
from charbench.text import escape_multiline
lazy from charbench.analysis.forms import get_presenter
lazy from charbench.api.stored import load_model


@click.command("sample", short_help="Draw items or text from a trained model.")
@click.argument("model")
@click.option("-n", type=int, help="How many to draw. Default: 20 items, or one passage of running text.")
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed draws other items.")
@click.option(
    "--temperature",
    type=float,
    default=1.0,
    show_default=True,
    help="Below 1 gives more probable items, and above 1 more varied ones.",
)
@click.option("--top-k", type=int, help="Draw each character from this many of the most probable.")
@click.option("--prefix", default="", help="Start every item with this, or continue this text.")
@click.option(
    "--max-length",
    type=int,
    help="Leave out items longer than this. Default: the longest in the data. For running text it is the "
    "length of a passage with its prefix. Default: 500 characters after the prefix.",
)
@click.option("--unique", is_flag=True, help="Give no item twice.")
@click.option("--new-only", is_flag=True, help="Give only items that are not in train, val or test.")
@table_flag
@add_flags("plugin", "out", "format", defaults=True)
def command(
    model: str,
    n: int | None,
    table: str | None,
    plugin: tuple[str, ...],
    out: str,
    format: str,
    **sampling: Any,
) -> int:
    """Draw items from a trained model, one on each line. The other formats add each item's loss and origin.

    Items of several lines have an empty line between them, or a line of dashes if they contain empty lines.
    A model of running text writes passages instead, with an empty line between them.

    MODEL is a run's id, or a model's name or variant. A name stands for its best seed in the newest table
    that has it.

    \b
    Examples:
      bench sample wavenet -n 10 --prefix ma --new-only
      bench sample lstm --prefix "ROMEO:" --max-length 2000
    """
    trained = load_model(model, out, plugin, table)
    items = trained.sample(n, **sampling)
    print_run_note(trained)
    presenter = get_presenter(trained.form)
    if format == "table":
        text = presenter.choose_sample_separator(items, trained.alphabet).join(items) + "\n" * bool(items)
        sys.stdout.write(escape_multiline(text) if sys.stdout.isatty() else text)  # a pipe gets it as it is
    elif presenter.has_origins:
        rows = [(score.item, score.loss, trained.origin(score.item)) for score in trained.score(items)]
        print_records(
            ("item", "loss", "origin"), rows, format, presenter.has_multiline_items(trained.alphabet)
        )
    else:
        print_records(("item", "loss"), [(score.item, score.loss) for score in trained.score(items)], format)
    if n is None:
        n = trained.default_samples
    if len(items) < n:
        print_note(
            f"Found only {len(items):,} of {n:,}, and stopped; raise --temperature or loosen the other flags."
        )
        return 1
    return 0
