"""Click options that are generated from the experiment's settings, so that each is defined once."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from charbench.experiment.settings.conversion import convert_setting
from charbench.experiment.settings.data_paths import Paths
from charbench.experiment.settings.definitions import READING_SETTINGS, SETTINGS, DataSource
from charbench.schema.changes import Thresholds

DATA_FLAGS = ("data", "form", *READING_SETTINGS, "split", "split_column", "block", "tokenizer")

_THRESHOLD_FLAGS = (
    ("--max-slowdown", Thresholds.slowdown, "How much slower a row may get, as a fraction: 0.05 is 5%."),
    ("--max-loss-increase", Thresholds.loss, "How much a row's val loss may rise, in nats."),
    ("--max-params-increase", Thresholds.params, "How much its parameters may grow, as a fraction."),
    ("--max-memory-increase", Thresholds.memory, "How much its peak memory may grow, as a fraction."),
)


def add_flags[F: Callable[..., Any]](*names: str, defaults: bool = False) -> Callable[[F], F]:
    """Return a decorator that adds an option for each setting in `names`.

    An omitted option is None, so that a config file can supply it. With `defaults`, it has its default value.
    """

    def decorate(command: F) -> F:
        for name in reversed(names):
            command = _make_option(name, defaults)(command)
        return command

    return decorate


def _make_option[F: Callable[..., Any]](name: str, defaults: bool) -> Callable[[F], F]:
    setting = SETTINGS[name]
    default, help_text = setting.default, setting.help
    if default:
        help_text += f" Default: {default[0] if isinstance(default, tuple) else default}."

    def convert_value(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        if value is None or value == ():
            return default if defaults else None
        if setting.type == DataSource:
            return Paths(dict.fromkeys(value)) if len(set(value)) > 1 else value[0]
        return convert_setting(name, value)

    if isinstance(default, bool):
        return click.option(
            setting.flag, name, is_flag=True, default=None, help=help_text, callback=convert_value
        )
    metavar = setting.metavar or "|".join(setting.choices)
    multiple = isinstance(default, tuple) or setting.type == DataSource
    return click.option(
        setting.flag, name, metavar=metavar, multiple=multiple, help=help_text, callback=convert_value
    )


config_flag = click.option(
    "--config",
    metavar="FILE.toml",
    help="Read the models and any of these flags from a file. Flags on the command line take precedence.",
)


table_flag = click.option(
    "--table", metavar="TABLE", help="Take the model from this table. Default: the newest that has it."
)


def add_threshold_flags[F: Callable[..., Any]](command: F) -> F:
    for name, default, help_text in reversed(_THRESHOLD_FLAGS):
        option = click.option(
            name, type=float, default=default, help=f"{help_text} Default: {default or 'no limit'}."
        )
        command = option(command)
    return command


def drop_unset(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
