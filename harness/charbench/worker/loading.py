"""Importing the plugins that a request names into this process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from charbench.contract import ModelPlugin, OptimizerPlugin, TokenizerPlugin, Value
from charbench.data.corpus import Corpus
from charbench.errors import InputError, ModelError
from charbench.measure.behaviour import hash_behaviour
from charbench.plugins.catalog import Catalog, Entry, ModelEntry, OptimizerEntry, build_catalog
from charbench.plugins.options import takes_max_length
from charbench.plugins.registry import Registry, load_plugin
from charbench.plugins.sources import PluginSource
from charbench.schema.spec import RunSpec, TrainSpec
from charbench.training.model_builder import ModelBuilder
from charbench.training.sizing import check_size_limit, find_nearest_width
from charbench.worker import host


@dataclass(frozen=True)
class RunPlugins:
    registries: dict[str, Registry]  # keyed like `spec.code`
    builder: ModelBuilder  # uses the training window
    optimizer: OptimizerPlugin | None  # None for a count model

    def hash_late_files(self) -> dict[str, dict[str, str | None]]:
        return {role: registry.hash_late_files() for role, registry in self.registries.items()}

    def observe_behaviour(self, corpus: Corpus) -> str:
        """Return the behaviour digest. Call this before any other use of the model, for reproducibility."""
        host.configure_torch("cpu", 1)
        return hash_behaviour(self.builder, self.optimizer, corpus.train)


def load_model_plugin(spec: TrainSpec, sources: Mapping[str, PluginSource]) -> ModelPlugin:
    return _load_registries(spec, sources)["model"].models[spec.model]


def _load_registries(spec: TrainSpec, sources: Mapping[str, PluginSource]) -> dict[str, Registry]:
    """Load the plugins in `sources`. Raise `ModelError` unless their fingerprints match `spec.code`."""
    registries: dict[str, Registry] = {}
    # The model last, so that its helper modules take precedence.
    for role, source in sorted(sources.items(), reverse=True):
        same_plugin = next((registries[other] for other in registries if sources[other] == source), None)
        registries[role] = same_plugin or load_plugin(source, watch=True)
        if registries[role].fingerprint != spec.code[role]:
            raise ModelError(
                f"the plugin {source.name} has changed since this command began: it was edited, or this "
                "worker has another version of it or of a library that it imports; run again"
            )
    return registries


def load_run_plugins(spec: TrainSpec, corpus: Corpus, sources: Mapping[str, PluginSource]) -> RunPlugins:
    registries = _load_registries(spec, sources)
    model = registries["model"].models[spec.model]
    # Curves and trials are scored in windows of one piece, so that no setting of an evaluation affects them.
    piece = spec.recipe.piece if spec.recipe else None
    builder = ModelBuilder.from_corpus(
        model, spec.options, corpus, block=piece, piece=piece, max_length=spec.max_length
    )
    optimizer = None
    if spec.recipe:
        optimizer = registries["optimizer"].optimizers[spec.recipe.optimizer]
        optimizer = replace(optimizer, update=partial(optimizer.update, **spec.recipe.optimizer_options))
    return RunPlugins(registries, builder, optimizer)


def create_evaluation_builder(plugin: ModelPlugin, spec: RunSpec, corpus: Corpus) -> ModelBuilder:
    max_length = corpus.find_max_length(spec) if takes_max_length(plugin.factory) else None
    builder = ModelBuilder.from_corpus(
        plugin,
        spec.options,
        corpus,
        block=spec.block,
        stride=spec.stride,
        max_length=None if spec.block else max_length,
    )
    return replace(builder, trained_length=max_length)


def load_model_builder(
    model: ModelEntry,
    options: Mapping[str, Value],
    corpus: Corpus,
    block: int | None,
    size: int | None = None,
) -> ModelBuilder:
    """Return a builder, or raise `InputError` if the options or size are invalid.

    With `size`, the width is set to give the nearest parameter count.
    """
    plugin = load_plugin(model.source).models[model.name]
    builder = ModelBuilder.from_corpus(plugin, options, corpus, block=block)
    try:
        if size and plugin.width:
            builder = replace(builder, options={**options, plugin.width: find_nearest_width(builder, size)})
        check_size_limit(builder)
    except ValueError as error:  # a factory raises this for invalid options
        raise InputError(str(error)) from None
    return builder


def load_optimizer(entry: OptimizerEntry) -> OptimizerPlugin:
    return load_plugin(entry.source).optimizers[entry.name]


def load_dataset(dataset: Entry) -> list[str]:
    """Return the data set's items. A running text is one string."""
    loaded = load_plugin(dataset.source).datasets[dataset.name].load()
    return [loaded] if isinstance(loaded, str) else list(loaded)


def read_catalog(source: PluginSource, pack: bool) -> Catalog:
    """Return the plugin's catalog.

    With `pack`, the source of a plugin file includes the local files that it imports, for remote workers.
    """
    registry = load_plugin(source, watch=True)
    if pack and source.path:
        local_paths = [path for path in registry.imported_files if path.is_relative_to(source.directory)]
        files = {str(path.relative_to(source.directory)): path.read_bytes() for path in local_paths}
        source = replace(source, files=files)
    return build_catalog(registry, source)


def load_tokenizer(entry: Entry) -> TokenizerPlugin:
    return load_plugin(entry.source).tokenizers[entry.name]
