"""The comparison of two commits or two Python environments."""

import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charbench import machine
from charbench.api.results import Changes
from charbench.api.running import flatten_models, require_models
from charbench.api.tables import TableLocation
from charbench.commits import orchestrator
from charbench.commits.comparison import SideComparator
from charbench.commits.settings import UNSUPPORTED_SETTINGS, resolve_data_paths
from charbench.commits.side import start_side
from charbench.errors import InputError
from charbench.experiment.settings.config import merge_settings
from charbench.experiment.settings.conversion import build_experiment
from charbench.experiment.settings.definitions import SETTINGS, Experiment
from charbench.schema.changes import CommitTable, Thresholds
from charbench.storage.store import Store
from charbench.text import escape_controls


@dataclass(frozen=True, kw_only=True, repr=False)
class CommitResults(CommitTable, Changes):
    """The result of `regress`. Its attributes are the keys of `--format json`."""


def regress(
    *models: str | Iterable[str],
    base: str | None = None,
    new: str | None = None,
    base_python: TableLocation | None = None,
    new_python: TableLocation | None = None,
    bisect: bool = False,
    each: bool = False,
    time_limit: float = 30,
    max_slowdown: float = Thresholds.slowdown,
    max_loss_increase: float = Thresholds.loss,
    max_params_increase: float | None = None,
    max_memory_increase: float | None = None,
    config: TableLocation | None = None,
    quiet: bool = False,
    **settings: Any,
) -> CommitResults:
    """Measure the changes in `models` from the commit `base` to `new`, by default the working tree.

    The repository is the one that contains the working directory. The keywords are the flags of `bench
    regress`.
    """
    thresholds = Thresholds(max_slowdown, max_loss_increase, max_params_increase, max_memory_increase)
    if not time_limit >= 0:
        raise InputError(f"--time-limit must be at least 0, got {time_limit}")
    if bisect and each:
        raise InputError("choose one of --bisect and --each")
    if base is None and (new or bisect or each or not (base_python or new_python)):
        raise InputError("name the commit to compare with, as in --base main")
    user_settings = merge_settings({"models": _flatten_model_names(models) or None, **settings}, config)
    experiment = build_experiment(user_settings)
    _validate_settings(experiment, user_settings)
    # `force` and `seeds="auto"` are implied: no stored run is used, and seeds are added where needed.
    user_settings.pop("force", None)
    if experiment.seeds == "auto":
        del user_settings["seeds"]

    def log_progress(text: str) -> None:
        if not quiet:
            print(escape_controls(text), file=sys.stderr, flush=True)

    commit_range = orchestrator.resolve_commit_range(
        base, new, (_resolve_python(base_python), _resolve_python(new_python)), bisect or each
    )
    defaults = {"tune": 0, "samples": 0, "jobs": max(1, len(machine.list_physical_cores()) // 2)}
    strategy = (
        orchestrator.find_first_bad
        if bisect
        else orchestrator.measure_each
        if each
        else orchestrator.compare_endpoints
    )
    user_settings, data_paths = resolve_data_paths(user_settings)
    with start_side(commit_range.base, data_paths) as side:
        table = strategy(
            commit_range,
            SideComparator(side, defaults | user_settings, thresholds, time_limit, log_progress, data_paths),
        )
    results = CommitResults(**vars(table))
    if each:
        path = Store(experiment.out).save_history(results.render("json"))
        log_progress(f"Stored in {path}. `bench report` draws it.")
    return results


def _flatten_model_names(models: Iterable[str | Iterable[str]]) -> list[str]:
    names = flatten_models(models)
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"models must be given by name, as each commit has its own code; got {name!r}")
    return names


def _validate_settings(experiment: Experiment, user_settings: dict[str, Any]) -> None:
    require_models(experiment)
    for name, reason in UNSUPPORTED_SETTINGS.items():
        if user_settings.get(name):
            raise InputError(f"bench regress has no {SETTINGS[name].flag}, as {reason}")
    if experiment.full_trials:
        raise InputError(
            f"--tune must be auto or 0, as both sides need the same options; got {experiment.full_trials}"
        )
    if "-" in (experiment.data, experiment.train, experiment.val, experiment.test):
        raise InputError("both sides must read the data, so give a file and not standard input")


def _resolve_python(location: TableLocation | None) -> str:
    """Return the interpreter for `location`, which is an executable or an environment's directory.

    Symbolic links are not resolved, as a virtual environment's interpreter is one.
    """
    if location is None:
        return sys.executable
    directories = os.pathsep.join(str(Path(location, directory)) for directory in ("bin", "Scripts", ""))
    executable = (
        shutil.which("python", path=directories) if Path(location).is_dir() else shutil.which(location)
    )
    if executable is None:
        raise InputError(f"{location} is neither a Python executable nor an environment's directory")
    return str(Path(executable).absolute())
