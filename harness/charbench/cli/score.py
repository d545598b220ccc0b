import math
from typing import Any

import click

from charbench.cli.flags import add_flags, table_flag
from charbench.cli.output import print_note, print_records, print_run_note
from charbench.contract import Value
from charbench.errors import InputError
from charbench.experiment.settings.definitions import READING_SETTINGS
from charbench.text import truncate_text
lazy from charbench.analysis.forms import get_presenter
lazy from charbench.api.stored import load_model
lazy from charbench.data.reading.cleaning import LoadedItems
lazy from charbench.data.reading.loading import read_data
lazy from charbench.data.reading.options import ReadOptions
lazy from charbench.report.grid import format_json

_MAX_REPEATED_CHARACTERS = 40


@click.command("score", short_help="Give items' losses under a trained model.")
@click.argument("model")
@click.argument("items", nargs=-1, metavar="[ITEM]...")
@click.option(
    "--file",
    "--data",
    metavar="FILE",
    multiple=True,
    help="Score the items, or the text, in this file, directory or zip. Use - for standard input.",
)
@click.option("--per-char", is_flag=True, help="Give the loss of each character, and of the item's end.")
@table_flag
@add_flags(*READING_SETTINGS, "plugin", "out", "format", defaults=True)
def command(
    model: str,
    items: tuple[str, ...],
    file: tuple[str, ...],
    per_char: bool,
    table: str | None,
    plugin: tuple[str, ...],
    out: str,
    format: str,
    **read_settings: Any,
) -> None:
    """Give each item's loss under a trained model, in nats a character, and the loss over them all.

    With a model of running text, each ITEM, or the whole file, is one text of any length.

    MODEL is a run's id, or a model's name or variant. A name stands for its best seed in the newest table
    that has it.

    \b
    Examples:
      bench score mlp emma xqzt --per-char
      bench score ngram --file val.txt
    """
    if bool(items) == bool(file):
        raise InputError(f"give either ITEM arguments or --file, got {'both' if items else 'neither'}")
    trained = load_model(model, out, plugin, table)
    presenter = get_presenter(trained.form)
    options = ReadOptions(**read_settings, form=trained.form)
    if file:
        inputs = [read_data(file, options)]
    else:
        inputs = [read_data("ITEM", options, {"ITEM": group}) for group in presenter.group_inputs(items)]
    scores = trained.scores(
        text
        for source in inputs
        for text in (source.values if isinstance(source, LoadedItems) else [source.value])
    )
    print_run_note(trained)
    token_count, loss = len(scores.token_losses), float(scores.token_losses.mean())
    bits = loss / math.log(2)
    rows: list[tuple[Value, ...]]
    names = list(map(presenter.format_scored_item, scores.items))
    is_multiline = presenter.has_multiline_items(trained.alphabet)
    if format == "json":
        summaries = (
            {"item": item, "loss": nats} for item, nats in zip(scores.items, scores.losses(), strict=True)
        )
        entries = list(map(vars, scores) if per_char else summaries)
        totals = {
            "loss": loss,
            "bits_per_char": bits,
            "upper_bound": trained.upper_bound,
            "tokens": token_count,
        }
        click.echo(format_json({"run": trained.record.id, **totals, "items": entries}))
    elif per_char:
        if is_multiline and format != "csv":  # the item is repeated in every row
            names = [truncate_text(name, _MAX_REPEATED_CHARACTERS) for name in names]
        rows = [
            (name, char, nats)
            for name, score in zip(names, scores, strict=True)
            # A running text has no end token, so its losses are one shorter.
            for char, nats in zip([*score.item, "(end)"], score.token_losses, strict=False)
        ]
        print_records(("item", "character", "loss"), rows, format)
    else:
        rows = list(zip(names, scores.losses(), strict=True))
        print_records(("item", "loss"), rows, format, is_multiline)
    unit = presenter.scored_tokens_name
    bound = "at most " if trained.upper_bound else ""
    print_note(f"Loss over all {token_count:,} {unit}: {bound}{loss:.4f} nats, or {bits:.4f} bits")
