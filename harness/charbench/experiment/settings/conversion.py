"""Converting and validating the values that a user passes as settings."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from charbench import limits
from charbench.errors import InputError, make_unknown_name_error
from charbench.experiment.settings.data_paths import Paths, parse_items_or_paths
from charbench.experiment.settings.definitions import (
    COMMA_LIST_SETTINGS,
    DATASET_SETTINGS,
    SETTINGS,
    DataSource,
    Experiment,
    Names,
    Setting,
    normalize_setting_name,
    parse_size,
)
from charbench.schema.budget import Budget
from charbench.schema.recipe import RECIPE_SETTINGS

_THOUSANDS = re.compile(r"[0-9]{1,3}(,[0-9]{3})+")


def make_list(value: Any, sort_key: Callable[[Any], str] = str) -> list[Any]:
    """Return the elements of a collection or iterator, or `[value]`. A set has no order, so it is sorted."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=sort_key)
    return list(value) if _is_collection(value) else [value]


def _is_collection(value: Any) -> bool:
    """Return True for an iterable that is not a string, a callable such as a module, or a 0-d array."""
    is_scalar = isinstance(value, str | bytes) or callable(value) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def _to_builtin(value: Any) -> Any:
    """Return a path as a string, a numpy scalar as a Python scalar, and any other value unchanged."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def convert_setting(name: str, value: Any) -> Any:
    """Return `value`, a flag's text or a Python value, validated and converted to the type of `name`."""
    if name not in SETTINGS:
        raise make_unknown_name_error("setting", name, SETTINGS)
    setting, value = SETTINGS[name], _to_builtin(value)
    if name in ("column", "split_column", "budget", "sheet") and type(value) in (int, float):
        value = str(value)
    if name == "label" and isinstance(value, Mapping):
        value = [f"{row}={display_name}" for row, display_name in value.items()]
    if name == "dataset":
        return tuple(map(_to_dataset, [value] if isinstance(value, Mapping) else make_list(value)))
    if setting.type == Names:
        return _to_names(name, value)
    if setting.choices and (value is None or (isinstance(value, str) and value in setting.choices)):
        return value
    if setting.choices and not setting.metavar:  # a setting with a metavar also takes numbers
        raise make_unknown_name_error(setting.flag, str(value), setting.choices)
    if setting.type == DataSource and _is_collection(value):
        return value if isinstance(value, Paths) else parse_items_or_paths(tuple(make_list(value)), Path())
    return _to_scalar(setting, value)


def _to_dataset(value: Any) -> str | dict[str, Any]:
    if not isinstance(value, Mapping):
        if not isinstance(source := _to_builtin(value), str):
            raise InputError(
                "--dataset takes a path, a name, or a mapping of settings such as {'data': items}"
            )
        return source
    settings = {normalize_setting_name(key): setting for key, setting in value.items()}
    for name in settings.keys() - DATASET_SETTINGS:
        raise make_unknown_name_error("setting of a data set", name, DATASET_SETTINGS)
    if not settings.keys() & {"data", "train"}:
        raise InputError(f"a data set needs `data` or `train`, but has only {', '.join(value) or 'no key'}")
    return {name: convert_setting(name, setting) for name, setting in settings.items()}


def _to_names(name: str, value: Any) -> Names:
    if isinstance(value, Mapping):
        raise InputError(f"{name} cannot be {value!r}: expected a value or a list of values")
    texts = [str(_to_builtin(text)) for text in make_list(value)]
    if name == "match_params":
        return _split_sizes(texts)
    return _split_at_commas(texts) if name in COMMA_LIST_SETTINGS else tuple(dict.fromkeys(texts))


def _split_at_commas(texts: list[str]) -> Names:
    return tuple(dict.fromkeys(element.strip() for text in texts for element in text.split(",")))


def _split_sizes(texts: list[str]) -> Names:
    """Split `texts` at commas, but reject one such as "22,400", which may be one size or two."""
    for text in texts:
        if _THOUSANDS.fullmatch(text.strip()):
            raise InputError(
                f"--match-params {text} is ambiguous: write one size with no comma inside it, as "
                f"{text.replace(',', '')}, or several as {','.join(_format_in_thousands(text.split(',')))}"
            )
    sizes = _split_at_commas(texts)
    # The command that repeats the table joins them with commas.
    return _format_in_thousands(sizes) if _THOUSANDS.fullmatch(",".join(sizes)) else sizes


def _format_in_thousands(sizes: Iterable[str]) -> Names:
    return tuple(f"{int(size) / 1000:g}K" for size in sizes)


def _to_scalar(setting: Setting, value: Any) -> Any:
    if isinstance(value, str):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, setting.type)
        try:
            value = int(value) if re.fullmatch(r"[+-]?[\d_]+", value) else float(value)
        except ValueError:
            expected = " or ".join(["a number", *(setting.choices or (setting.metavar or "").split("|")[1:])])
            raise InputError(f"{setting.flag} cannot be {value!r}: expected {expected}") from None
    try:
        return msgspec.convert(value, setting.type)
    except (ValueError, msgspec.ValidationError) as error:
        expected = str(error).lower().replace("`", "").replace(" | null", "").partition(", got")[0]
        raise InputError(f"{setting.flag} cannot be {value!r}: {expected}") from None


def require_valid_stride(stride: int | None, block: int) -> None:
    if stride and stride > block:
        raise InputError(f"--stride {stride} would skip text; it is at most the block, {block}")


def build_experiment(values: Mapping[str, Any]) -> Experiment:
    """Return the experiment of converted `values`. Raise `InputError` if any are invalid or conflict."""
    recipe_settings = {name: values[name] for name in RECIPE_SETTINGS if name in values}
    experiment_fields = {name: value for name, value in values.items() if name not in RECIPE_SETTINGS}
    experiment = Experiment(**experiment_fields, recipe_settings=recipe_settings)

    if experiment.name is not None and not re.fullmatch(r"\w([^/\\\n]{0,98}[^/\\\s])?", experiment.name):
        raise InputError(
            f"--name cannot be {experiment.name!r}: begin with a letter or a digit, use no slash, and "
            "keep it to 100 characters"
        )
    for budget in experiment.budget:
        Budget.parse(budget)
    for size in experiment.match_params:
        parse_size(size)
    if max(len(experiment.dataset), 1) * len(experiment.train_fractions) > limits.MAX_STUDIES:
        raise InputError(
            f"--dataset and --train-fraction give more than the limit of {limits.MAX_STUDIES} studies"
        )
    if experiment.dataset and any(source is not None for source in (experiment.data, experiment.train)):
        raise InputError("--dataset takes the place of --data and --train; leave out one")
    for device in experiment.device or ("",):
        if not re.fullmatch(r"cpu|(?!cpu|meta)[a-z_]+(:[0-9]{1,2})?", device):
            raise InputError(f"unknown device {device!r}. Choose from: cpu, cuda, cuda:N, mps, xpu")
    if any(source is not None for source in (experiment.train, experiment.val, experiment.test)):
        if experiment.train is None or experiment.val is None:
            raise InputError("your own split needs both --train and --val")
        if experiment.data is not None or experiment.split or experiment.split_column:
            raise InputError(
                "--train and --val are a split already; leave out --data, --split and --split-column"
            )
    if experiment.split and experiment.split_column:
        raise InputError("--split cuts the data anew, and --split-column uses its own split; leave out one")
    return experiment
