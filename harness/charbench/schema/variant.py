"""The only parser and formatter of the variant notation, `MODEL:option=value:option=value`."""

from collections.abc import Mapping
from dataclasses import dataclass

from charbench.contract import Value

OPTIMIZER_PREFIX = "optimizer."
"""What precedes the name of an optimizer's own option, as in `mlp:optimizer.beta2=0.99`."""


@dataclass(frozen=True)
class Assignment:
    """One `option=value`, with the value still as text."""

    name: str
    text: str | None  # None if there was no equals sign


def parse_variant(text: str) -> tuple[str, list[Assignment]]:
    """Return the model name and the assignments. Hyphens in option names become underscores."""
    model, *parts = text.split(":")
    assignments = []
    for part in parts:
        name, equals, value = part.partition("=")
        assignments.append(Assignment(name.strip().replace("-", "_"), value.strip() if equals else None))
    return model, assignments


def format_variant(model: str, values: Mapping[str, Value]) -> str:
    return ":".join([model, *(f"{name}={format_value(value)}" for name, value in values.items())])


def format_value(value: Value) -> str:
    """Format `value` as it is written on the command line."""
    return str(value).lower() if isinstance(value, bool | None) else str(value)
