"""Scoring a stored table's models on other data, or in other blocks."""

import os
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from charbench.api.running import AnyModel, flatten_models, to_model
from charbench.executors.local import LocalExecutor
from charbench.experiment.settings.evaluation import parse_eval_settings
from charbench.plugins.sources import find_sources

# These imports are lazy so that they overlap with the server's import of torch.
lazy from charbench.api.rescoring import evaluate_table
lazy from charbench.api.results import Evaluations


def evaluate(
    table: str | os.PathLike[str] | None = None,
    *,
    models: AnyModel | Iterable[AnyModel] = (),
    quiet: bool = False,
    **settings: Any,
) -> Evaluations:
    """Score every row and seed of a stored table again. Store and return a table for each data set and block.

    `table` is as for `load_results`, and `settings` are the flags of `bench eval`. `on` is a path, a list of
    paths, or a list of the items themselves. `models` are the factories of rows that were defined in Python.
    """
    parsed = parse_eval_settings(settings)
    factories = [to_model(model) for model in flatten_models([models]) if not isinstance(model, str)]
    sources = find_sources(parsed.shared.plugin, factories)
    with closing(LocalExecutor(parsed.shared.jobs)) as local:
        return evaluate_table(table, parsed, sources, local, quiet)
