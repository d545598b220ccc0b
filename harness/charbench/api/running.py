"""Running an experiment."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any, overload

from charbench.contract import Model
from charbench.errors import InputError
from charbench.executors.local import LocalExecutor
from charbench.experiment.settings.config import merge_settings
from charbench.experiment.settings.conversion import build_experiment, make_list
from charbench.experiment.settings.definitions import Experiment
from charbench.plugins.sources import PluginSource, find_sources

# This import is lazy so that it overlaps with the server's import of torch.
lazy from charbench.api.studies import run_with_executor
lazy from charbench.experiment.settings.extension import extend_settings

if TYPE_CHECKING:
    from charbench.api.results import Results
    from charbench.api.suites import SuiteResults

AnyModel = str | Model | Callable[..., Any]
"""A model name, a variant, a factory, or a `Model` that wraps a factory."""


@overload
def run(*models: AnyModel | Iterable[AnyModel], dataset: Iterable[Any], **settings: Any) -> SuiteResults: ...
@overload
def run(*models: AnyModel | Iterable[AnyModel], **settings: Any) -> Results: ...
def run(
    *models: AnyModel | Iterable[AnyModel],
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Any:
    """Train and compare models, store the runs and the table, and return its `Results`.

    `settings` are the flags of `bench run`, with underscores: `run("mlp", MyNet, budget="2epochs", seeds=5)`.
    `data`, `train`, `val` and `test` also take a list: of the items themselves, or of one text. `--as` is
    `form`. A model that fails gets a row that says so, and `Results.ok` is false; bad input raises
    `InputError`. With `dataset`, the result is a `SuiteResults`.
    """
    return run_experiment(*parse_arguments(models, settings, config), quiet=quiet)


def parse_arguments(
    models: Iterable[AnyModel | Iterable[AnyModel]],
    settings: dict[str, Any],
    config: str | os.PathLike[str] | None = None,
) -> tuple[Experiment, list[PluginSource]]:
    """Return the experiment that the arguments describe, and the sources of its plugins."""
    names, python_models = [], []
    for model in flatten_models(models):
        if isinstance(model, str):
            names.append(model)
        else:
            python_models.append(to_model(model))
            names.append(python_models[-1].label)
    if (baseline := settings.get("baseline")) is not None and not isinstance(baseline, str):
        settings = settings | {"baseline": to_model(baseline).label}
        if settings["baseline"] not in names:
            python_models.append(to_model(baseline))
    user_settings = merge_settings({"models": names or None, **settings}, config)
    if "extend" in user_settings:
        user_settings = extend_settings(user_settings, [model.label for model in python_models])
    experiment = build_experiment(user_settings)
    return experiment, find_sources(experiment.plugin, python_models)


def flatten_models(models: Iterable[AnyModel | Iterable[AnyModel]]) -> list[Any]:
    """Flatten `models`, whose elements are models or iterables of them. Sets are sorted by name."""

    def get_name(model: AnyModel) -> str:
        return model if isinstance(model, str) else to_model(model).label

    return [model for argument in models for model in make_list(argument, sort_key=get_name)]


def to_model(factory: Model | Callable[..., Any]) -> Model:
    return factory if isinstance(factory, Model) else Model(factory)


def run_experiment(
    experiment: Experiment, sources: list[PluginSource], *, quiet: bool = False
) -> Results | SuiteResults:
    require_models(experiment)
    with closing(LocalExecutor(experiment.jobs)) as local:
        return run_with_executor(local, experiment, sources, quiet=quiet)


def require_models(experiment: Experiment) -> None:
    if not experiment.models and not experiment.all:
        raise InputError("name a model, or pass --all; `bench list` shows them")
