from typing import NamedTuple

import click

from charbench.cli.flags import add_flags
from charbench.cli.output import print_note, print_records
from charbench.schema.variant import format_value
lazy from charbench.api.inspection import list_plugins
lazy from charbench.plugins.catalog import Entry, ModelEntry
lazy from charbench.report.terminal import wrap_lines

_HEADERS = ("type", "name", "kind", "options", "from", "description")


class _PluginRow(NamedTuple):
    name: str
    kind: str | None  # `kind` and `options` are set only for models
    options: str | None
    origin: str
    description: str


@click.command("list", short_help="Show the models, and all else that plugins offer.")
@add_flags("plugin", "format", defaults=True)
def command(plugin: tuple[str, ...], format: str) -> None:
    """Show the models, data sets, optimizers, metrics, tokenizers, watchers and schedules of plugins.

    \b
    Example:
      bench list --plugin bag.py
    """
    catalog = list_plugins(plugin)
    sections = {
        index.category: [_build_row(index[name]) for name in sorted(index.list_names())]
        for index in catalog.indexes
    }
    if format == "table":
        for category, plugin_rows in sections.items():
            if plugin_rows:
                _print_section(category, plugin_rows)
    else:
        rows = [(category, *row) for category, plugin_rows in sections.items() for row in plugin_rows]
        print_records(_HEADERS, rows, format)
    for problem in catalog.problems:
        print_note(problem)


def _build_row(entry: Entry) -> _PluginRow:
    if not isinstance(entry, ModelEntry):
        return _PluginRow(entry.name, None, None, entry.source.origin, entry.description)
    options = " ".join(
        f"{name}={'?' if option.required else format_value(option.default)}"
        for name, option in entry.options.items()
    )
    return _PluginRow(entry.name, str(entry.kind), options, entry.source.origin, entry.description)


def _print_section(category: str, plugin_rows: list[_PluginRow]) -> None:
    click.echo(f"{category.capitalize()}s\n")
    for row in plugin_rows:
        origin = f"{row.kind}, from {row.origin}" if row.kind else f"from {row.origin}"
        click.echo(wrap_lines([f"  {row.name}  ({origin})"]))
        details = [f"      {line}" for line in (row.description, row.options) if line]
        click.echo(wrap_lines(details, indent=6))
    click.echo()
