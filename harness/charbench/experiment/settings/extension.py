"""`--extend`: merging a stored table's settings with those that the user passes."""

from collections.abc import Collection
from typing import Any

from charbench.errors import InputError
from charbench.experiment.inputs import measure_data_size
from charbench.experiment.plan import find_default_budget
from charbench.experiment.settings.config import override_settings, read_config
from charbench.experiment.settings.conversion import build_experiment
from charbench.experiment.settings.definitions import DATA_SETTINGS
from charbench.schema.table import Table
from charbench.storage.store import Store
from charbench.storage.suites import find_suite, read_suite
from charbench.storage.tables import DEFAULT_DIRECTORY, find_trained_table, get_table_store, read_table
from charbench.text import format_list

_APPENDED_SETTINGS = ("models", "plugin", "label")


def extend_settings(overrides: dict[str, Any], defined_in_python: Collection[str]) -> dict[str, Any]:
    """Return the merged settings. `extend` becomes the table's or suite's path, or None for other data."""
    location, out = overrides["extend"], overrides.get("out", DEFAULT_DIRECTORY)
    if suite_path := find_suite(location, out):
        path, table = suite_path, read_suite(suite_path).tables[0]
    else:
        path = find_trained_table(location, out)
        table = read_table(path)
    config = path.with_name("config.toml")
    if table.evaluation:
        raise InputError(
            f"cannot extend a table of `bench eval`; extend {table.evaluation.source}, and score that"
        )
    if not config.is_file():
        raise InputError(f"cannot extend {location}: there is no config.toml beside {path}")
    if missing := [name for name in table.from_python if name not in defined_in_python]:
        raise InputError(
            f"cannot extend {overrides['extend']} without what was defined in Python; call charbench.run "
            f"with extend=, and pass these again: {format_list(missing)}"
        )
    stored_settings = read_config(config)
    if (
        not suite_path
        and overrides.keys() & {*DATA_SETTINGS, "train_fraction", "dataset"}
        and _has_default_budget(table, stored_settings, get_table_store(path))
    ):
        stored_settings.pop("budget", None)  # the new data has a default of its own
    settings = override_settings(stored_settings, overrides)
    for name in _APPENDED_SETTINGS:
        settings[name] = (*stored_settings.get(name, ()), *overrides.get(name, ()))
    has_other_data = bool(overrides.keys() & {"data", "train"}) or ("dataset" in overrides and not suite_path)
    if suite_path and not has_other_data:
        settings["dataset"] = (*stored_settings["dataset"], *overrides.get("dataset", ()))
    settings.setdefault("out", str(get_table_store(path).directory))
    settings["extend"] = None if has_other_data else str(path)
    return settings


def _has_default_budget(table: Table, settings: dict[str, Any], store: Store) -> bool:
    if table.budget_chosen is not None:
        return not table.budget_chosen
    size = measure_data_size(store.load_corpus(table.data.digest), table.data)
    return table.budgets == [str(find_default_budget(build_experiment(settings), size))]
