"""A model's or an optimizer's options: read from a signature, and parsed from the user's text."""

import inspect
import math
import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from charbench.contract import Value
from charbench.errors import InputError
from charbench.schema.variant import format_value

_TYPE_NAMES = ("bool", "int", "float", "str")
_BOOLEAN_LITERALS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
_TYPE_DESCRIPTIONS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "None": "none",
}


@dataclass(frozen=True)
class Option:
    types: tuple[str, ...]  # tried in this order; may hold "None"
    default: Value = None
    required: bool = False
    choices: tuple[Value, ...] = ()

    def parse(self, name: str, text: str) -> Value:
        for type_name in self.types:
            with suppress(ValueError, KeyError):
                value = _PARSERS[type_name](text)
                if not self.choices or value in self.choices:
                    return value
        expected = (
            map(format_value, self.choices)
            if self.choices
            else (_TYPE_DESCRIPTIONS[type_name] for type_name in self.types)
        )
        raise InputError(f"{name} must be {' or '.join(expected)}, not {text!r}")


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


_PARSERS: dict[str, Callable[[str], Value]] = {
    "None": lambda text: {"none": None}[text.lower()],
    "bool": lambda text: _BOOLEAN_LITERALS[text.lower()],
    "int": int,
    "float": _parse_finite_float,
    "str": str,
}


def read_options(factory: Callable[..., Any]) -> dict[str, Option]:
    """Return the factory's options. An argument whose default cannot be written as text is not one."""
    parameters = get_parameters(factory)
    return {name: _build_option(parameter) for name, parameter in parameters.items() if _is_option(parameter)}


def read_optimizer_options(update: Callable[..., Any]) -> dict[str, Option]:
    """Return the options of `update`, which follow its slots, learning rate and weight decay."""
    arguments = list(get_parameters(update))[:3]
    return {name: option for name, option in read_options(update).items() if name not in arguments}


def get_parameters(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(factory, eval_str=True).parameters
    except Exception:  # an annotation that only a type checker can resolve
        return inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters


def takes_max_length(factory: Callable[..., Any]) -> bool:
    """Return True if the factory asks for the length of the longest input, which is then a limit."""
    return "max_length" in get_parameters(factory)


def _is_option(parameter: inspect.Parameter) -> bool:
    if parameter.name in ("vocab_size", "max_length"):  # the harness passes these
        return False
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return False
    default = parameter.default
    return default is parameter.empty or default is None or type(default).__name__ in _TYPE_NAMES


def _build_option(parameter: inspect.Parameter) -> Option:
    """Return the option whose types are those in the parameter's annotation and that of its default."""
    required = parameter.default is parameter.empty
    default = None if required else parameter.default
    annotation = parameter.annotation
    choices = get_args(annotation) if get_origin(annotation) is Literal else ()
    if choices:
        type_names = {type(choice).__name__ for choice in choices}
    else:
        type_names = set(re.findall(r"\w+", str(annotation)))
    type_names.add(type(default).__name__)

    types = tuple(name for name in _TYPE_NAMES if name in type_names) or ("int", "float", "bool", "str")
    if annotation is parameter.empty and default == 0 and types == ("int",):
        types = ("int", "float")  # as in `dropout=0`
    if not required and (default is None or type_names & {"None", "Optional"}):
        types = ("None", *types)
    return Option(types, default, required, choices)
