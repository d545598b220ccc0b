"""Calling a plugin's metrics on finished runs."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from charbench.contract import Evidence
from charbench.data.corpus import Corpus
from charbench.data.token_losses import read_token_losses
from charbench.errors import format_error_with_location
from charbench.plugins.registry import load_plugin
from charbench.plugins.sources import PluginSource
from charbench.schema.findings import RunEvidence


def measure_metrics(
    source: PluginSource, names: Sequence[str], corpus: Corpus, runs: Sequence[RunEvidence]
) -> dict[str, list[float | None] | str]:
    """Return each metric's value for each run, with None where it is not finite, or else its error."""
    plugins, results = load_plugin(source).metrics, dict[str, list[float | None] | str]()
    for name in names:
        try:
            results[name] = _measure_runs(plugins[name].measure, corpus, runs)
        except Exception as error:
            results[name] = format_error_with_location(error)
    return results


def _measure_runs(
    measure: Callable[[Evidence], float | None], corpus: Corpus, runs: Sequence[RunEvidence]
) -> list[float | None]:
    train_items, val_items = corpus.get_train_set(), corpus.decode_units(corpus.val)

    def build_evidence(run: RunEvidence) -> Evidence:
        token_losses = _LazyTokenLosses(run.tensors_path, len(val_items))
        # Copies, as the plugin's other metrics get the same runs.
        samples, item_losses = list(run.samples), list(run.val_item_losses)
        return Evidence(samples, train_items, val_items, item_losses, run.val_loss, run.copied, token_losses)

    values = map(measure, map(build_evidence, runs))
    return [float(value) if value is not None and math.isfinite(value) else None for value in values]


class _LazyTokenLosses(Sequence[Sequence[float]]):
    """A run's losses by val item and character, which are read only if a metric uses them."""

    def __init__(self, path: Path, item_count: int) -> None:
        self._path, self._item_count = path, item_count

    @cached_property
    def _by_item(self) -> list[list[float]]:
        losses = read_token_losses(self._path)
        assert losses
        by_item = [values.tolist() for values in np.split(losses.values, losses.starts[1:])]
        return by_item + [[] for _ in range(self._item_count - len(by_item))]

    def __getitem__(self, index: Any) -> Any:
        return self._by_item[index]

    def __len__(self) -> int:
        return self._item_count
