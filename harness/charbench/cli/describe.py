from typing import Any

import click

from charbench.cli.flags import DATA_FLAGS, add_flags, drop_unset
from charbench.cli.output import print_note, print_records
lazy from charbench.api.inspection import describe
lazy from charbench.report.grid import format_json
lazy from charbench.schema.findings import ROOT_LAYER, Description, Layer


@click.command("describe", short_help="Show a model's layers, receptive field and FLOPs.")
@click.argument("model")
@add_flags("plugin", *DATA_FLAGS)
@add_flags("out", "format", defaults=True)
def command(model: str, format: str, **settings: Any) -> None:
    """Show a model's layers, parameter roles, receptive field and FLOPs, without training it.

    MODEL is a name, a variant such as mlp:context=3, or a run's id. The data matters because it decides the
    size of the vocabulary.

    \b
    Example:
      bench describe hierarchical:embedding=24:hidden=128
    """
    description = describe(model, **drop_unset(settings))
    if format == "json":
        click.echo(format_json(description))
        return
    rows = [
        (layer.name, layer.type, _format_shape(layer), layer.params, _format_roles(layer, description))
        for layer in description.layers
    ]
    if rows or format != "table":
        print_records(("layer", "type", "output", "params", "roles"), rows, format)
    print_line = (
        click.echo if format == "table" else print_note
    )  # other formats keep stdout for the rows alone
    for line in _format_totals(description):
        print_line(line)


def _format_shape(layer: Layer) -> str:
    return "" if layer.shape is None else str(layer.shape)


def _format_roles(layer: Layer, description: Description) -> str:
    """List the layer's own parameters by role, as in "hidden: weight; vector: bias"."""
    names_by_role: dict[str, list[str]] = {}
    for parameter, role in description.roles.items():
        path, _, name = parameter.rpartition(".")
        if (path or ROOT_LAYER) == layer.name:
            names_by_role.setdefault(role, []).append(name)
    return "; ".join(f"{role}: {', '.join(names)}" for role, names in names_by_role.items())


def _format_totals(description: Description) -> list[str]:
    params = "its stored n-grams" if description.params is None else f"{description.params:,}"
    receptive_field = (
        "all that it is shown"
        if description.receptive_field is None
        else f"{description.receptive_field} tokens"
    )
    shape, flops = description.input_shape, "not counted"
    if description.flops_per_token:
        flops = f"{description.flops_per_token:,.0f} forward, and 3 times that in training"
    return [
        "",
        f"{description.model}: a {description.kind} model, shown for tokens of shape {shape}",
        f"Parameters: {params}",
        f"Receptive field: {receptive_field}",
        f"FLOPs a token: {flops}",
    ]
