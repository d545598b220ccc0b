"""Reading an experiment from a config file, and formatting it as a config or command that repeats it."""

import os
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from charbench.errors import InputError
from charbench.experiment.settings.conversion import convert_setting
from charbench.experiment.settings.data_paths import Paths, is_item_list, is_path, parse_items_or_paths
from charbench.experiment.settings.definitions import (
    COMMA_LIST_SETTINGS,
    SETTINGS,
    Experiment,
    normalize_setting_name,
)

_PATH_SETTINGS = ("data", "train", "val", "test", "out")
# These affect only how one command executes, so they are not written to a config.
_TRANSIENT_SETTINGS = ("out", "name", "extend", "force", "format", "jobs", "scheduler", "checkpoint_every")
_REPEATABLE_FLAGS = ("plugin", "label", "include", "dataset")

# Setting any name on the left drops those on the right from the config, as they would conflict.
_CONFLICTING_SETTINGS = (
    ({"models", "all"}, {"models", "all"}),
    ({"data", "split", "split_column"}, {"train", "val", "test"}),
    ({"train", "val", "test"}, {"data", "split", "split_column"}),
    ({"split", "split_column"}, {"split", "split_column"}),
    ({"data", "train", "dataset"}, {"data", "dataset"}),
    ({"dataset"}, {"train", "val", "test"}),
)


def merge_settings(arguments: Mapping[str, Any], config: str | os.PathLike[str] | None) -> dict[str, Any]:
    """Return the converted settings by name. `arguments` override the file `config`."""
    arguments_by_name = {
        normalize_setting_name(key): value for key, value in arguments.items() if value is not None
    }
    values = {name: convert_setting(name, value) for name, value in arguments_by_name.items()}
    return override_settings(read_config(Path(config)) if config else {}, values)


def override_settings(base_settings: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    dropped_names = {
        name for triggers, names in _CONFLICTING_SETTINGS if triggers & values.keys() for name in names
    }
    return {name: value for name, value in base_settings.items() if name not in dropped_names} | values


def format_config(experiment: Experiment) -> str:
    """Return a TOML config that repeats `experiment` from any working directory."""
    values = _resolve_paths(Path.cwd(), _get_non_default_settings(experiment))
    return tomli_w.dumps(_rename_to_keys(values))


def _rename_to_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {SETTINGS[name].key: value for name, value in values.items()}
    if "dataset" in values:
        renamed["dataset"] = [
            entry if isinstance(entry, str) else _rename_to_keys(entry) for entry in values["dataset"]
        ]
    return renamed


def format_repeat_command(experiment: Experiment, expressions: Mapping[str, str]) -> str:
    """Return the shell command or Python call that repeats `experiment` from this working directory.

    `expressions` has the code of each model that was defined in Python, by name.
    """
    has_items = any(is_item_list(experiment.get_setting(name)) for name in _PATH_SETTINGS)
    if expressions or has_items or not all(isinstance(entry, str) for entry in experiment.dataset):
        return _format_python_call(experiment, expressions)
    return shlex.join(["bench", "run", *experiment.models, *format_flags(experiment)])


def _format_python_call(experiment: Experiment, expressions: Mapping[str, str]) -> str:
    """Return a call of `charbench.run`. A list of items appears as a variable named after its keyword."""
    arguments = [repr(model) for model in experiment.models if model not in expressions]
    arguments += expressions.values()
    for name, value in _get_non_default_settings(experiment).items():
        if is_item_list(value) and name in _PATH_SETTINGS:
            arguments.append(f"{name}={name}")
        elif name == "dataset" and any(
            is_item_list(entry.get(key))
            for entry in value
            if not isinstance(entry, str)
            for key in _PATH_SETTINGS
        ):
            arguments.append("dataset=dataset")
        elif name != "models":
            arguments.append(f"{name}={list(value) if isinstance(value, tuple) else value!r}")
    return f"charbench.run({', '.join(arguments)})"


def format_flags(experiment: Experiment) -> list[str]:
    """Return the words of a command line for the flags that are not at their defaults."""
    words = []
    for name, value in _get_non_default_settings(experiment).items():
        flag = SETTINGS[name].flag
        if name == "models":
            continue
        if name in _REPEATABLE_FLAGS or isinstance(value, Paths):
            words += [word for element in value for word in (flag, element)]
        elif name in COMMA_LIST_SETTINGS:
            words += [flag, ",".join(value)]
        elif isinstance(value, bool):
            words.append(flag)
        else:
            words += [flag, str(value)]
    return words


def _get_non_default_settings(experiment: Experiment) -> dict[str, Any]:
    return {
        name: experiment.get_setting(name)
        for name, setting in SETTINGS.items()
        if experiment.get_setting(name) != setting.default and name not in _TRANSIENT_SETTINGS
    }


def read_config(path: Path) -> dict[str, Any]:
    """Return the converted settings in the TOML file `path`. Its paths are relative to its directory."""
    try:
        values = _convert_config(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return _resolve_paths(path.parent, values)


def _convert_config(document: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    values = {}
    for key, value in document.items():
        name = normalize_setting_name(key)
        if name == "dataset" and isinstance(value, list):
            value = [
                _convert_config(entry, directory) if isinstance(entry, dict) else entry for entry in value
            ]
        is_list = name in _PATH_SETTINGS and isinstance(value, list)
        values[name] = (
            parse_items_or_paths(tuple(value), directory) if is_list else convert_setting(name, value)
        )
    return values


def _resolve_paths(directory: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each path resolved against `directory`."""
    resolved = dict(values)
    for name, value in values.items():
        if name == "plugin":
            resolved[name] = tuple(_join_path(directory, file) for file in value)
        elif name == "dataset":
            resolved[name] = tuple(
                _resolve_data_path(directory, entry)
                if isinstance(entry, str)
                else _resolve_paths(directory, entry)
                for entry in value
            )
        elif name == "out":
            resolved[name] = _join_path(directory, value)
        elif name in _PATH_SETTINGS and isinstance(value, str):
            resolved[name] = _resolve_data_path(directory, value)
        elif isinstance(value, Paths):
            resolved[name] = Paths(_resolve_data_path(directory, path) for path in value)
    return resolved


def _resolve_data_path(directory: Path, source: str) -> str:
    return _join_path(directory, source) if source != "-" and is_path(source, directory) else source


def _join_path(directory: Path, file: str) -> str:
    """Return `directory / file`, with `..` collapsed unless that would name another file."""
    path = directory / file
    normalized = os.path.normpath(path)
    return normalized if Path(normalized).resolve() == path.resolve() else str(path)
