"""The workloads that benchmarks time, built in this process."""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from charbench.data.corpus import Corpus
from charbench.data.split import split_items
from charbench.errors import make_unknown_name_error
from charbench.experiment.dataset import DEFAULT_DATASET
from charbench.experiment.settings.presets import DEFAULT_OPTIMIZER
from charbench.experiment.settings.variants import expand_variants
from charbench.measure.sampling import Sampler, SamplingOptions
from charbench.measure.scoring import compute_token_losses
from charbench.plugins.catalog import Catalog, build_catalog
from charbench.plugins.registry import load_plugin
from charbench.plugins.sources import find_sources
from charbench.testing import OPERATIONS, SIZES
from charbench.training.engines.selection import EngineRequest
from charbench.training.standard import create_standard_learner
from charbench.worker.loading import load_dataset, load_model_builder, load_optimizer

_STEPS = 20
# About the steps of a default run on the embedded names and on a large list, so `auto` acts as for users.
_PLANNED_STEPS = {"small": 4000, "large": 12_000}
_SAMPLE_COUNTS = {"small": 500, "large": 5000}


def build_workload(
    model: str, operation: str, size: str, plugin: Iterable[str] = (), engine: str = "auto"
) -> Callable[[], object]:
    """Return a function that performs `operation` once.

    "step" trains 20 steps or fits a count model, "evaluate" scores val, and "sample" draws 500 or 5,000
    items, depending on `size`.
    """
    if operation not in OPERATIONS:
        raise make_unknown_name_error("operation", operation, OPERATIONS)
    corpus = _build_corpus(size)
    catalog = _load_catalog([plugin] if isinstance(plugin, str) else plugin)
    variant = expand_variants(model, catalog)[0]
    network = load_model_builder(variant.model, variant.options, corpus, block=None).build(0)
    optimizer = load_optimizer(catalog.optimizers[DEFAULT_OPTIMIZER])
    engine = engine if operation == "step" else "eager"
    request = EngineRequest(engine, _PLANNED_STEPS[size])
    learner = create_standard_learner(network, corpus.train, optimizer, _STEPS, engine=request)

    def train() -> object:
        learner.reset_budget()
        return list(learner.train())

    train()
    if operation == "evaluate":
        return lambda: compute_token_losses(network, corpus.val)
    if operation == "sample":
        return lambda: Sampler(network, 0).sample_items(
            _SAMPLE_COUNTS[size], SamplingOptions(network.window.length)
        )
    return train


@cache
def load_items(size: str) -> list[str]:
    """Return 3,000 names for "small", or 200,000 pairs of names, each twice as long, for "large"."""
    if size not in SIZES:
        raise make_unknown_name_error("size", size, SIZES)
    names = load_dataset(_load_catalog().datasets[DEFAULT_DATASET])
    if size == "small":
        return names[:: len(names) // 3000][:3000]
    pairs = np.random.default_rng(0).integers(len(names), size=(200_000, 2))
    return [f"{names[first]} {names[second]}" for first, second in pairs]


@cache
def _build_corpus(size: str) -> Corpus:
    return split_items(load_items(size), "distinct").corpus


def _load_catalog(plugin_files: Iterable[str] = ()) -> Catalog:
    catalog = Catalog()
    for source in find_sources(plugin_files):
        catalog.extend(build_catalog(load_plugin(source), source))
    return catalog
