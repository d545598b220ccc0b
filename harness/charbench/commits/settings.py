"""The settings of `bench run` that `bench regress` treats differently."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from charbench.experiment.settings.data_paths import Paths, is_path
from charbench.experiment.settings.definitions import SETTINGS, DataSource

UNSUPPORTED_SETTINGS = {
    "scheduler": "both sides must share one core of this machine",
    "checkpoint_every": "both sides are trained anew",
    "init": "both sides are trained anew",
    "columns": "it prints changes, and no table of runs",
    "label": "it prints changes, and no table of runs",
    "baseline": "each row is compared with itself on the other side",
    "dataset": "it compares two commits on one data set",
    "train_fraction": "it compares two commits on one data set",
    "name": "it stores no table",
    "extend": "both sides are trained anew",
}
"""Maps each to the reason. The command has no such flag, and rejects it as a config key or a keyword."""


def resolve_data_paths(settings: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return `settings` with absolute data paths, and those paths, as the sides' directories differ."""
    resolved, paths = dict(settings), []

    def resolve_path(value: str) -> str:
        if not value or not is_path(value, Path()):
            return value
        paths.append(str(Path(value).absolute()))
        return paths[-1]

    for name, value in settings.items():
        if SETTINGS[name].type == DataSource and isinstance(value, str | Paths):
            resolved[name] = (
                resolve_path(value) if isinstance(value, str) else Paths(map(resolve_path, value))
            )
    return resolved, paths
