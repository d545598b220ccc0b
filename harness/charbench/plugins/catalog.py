"""The plugins' entries as plain data, for a process that imports no plugin."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from charbench.contract import Kind, ModelHints, ModelPlugin, Range
from charbench.errors import InputError, make_unknown_name_error
from charbench.plugins.options import Option, read_optimizer_options, read_options, takes_max_length
from charbench.plugins.registry import Registry
from charbench.plugins.sources import PluginSource


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    source: PluginSource
    fingerprint: str


@dataclass(frozen=True)
class ModelEntry(Entry):
    kind: Kind
    options: Mapping[str, Option]
    hints: ModelHints
    takes_max_length: bool


@dataclass(frozen=True)
class OptimizerEntry(Entry):
    lr: float  # the default
    weight_decay: float | None  # the default; None if the decay rule sets it
    options: Mapping[str, Option]


@dataclass(frozen=True)
class MetricEntry(Entry):
    show: bool
    higher_is_better: bool


@dataclass(frozen=True)
class EntryIndex[E: Entry]:
    """The entries of one category, by name. A duplicate name is an error only when it is looked up."""

    category: str
    entries: list[E] = field(default_factory=list)

    def list_names(self) -> list[str]:
        return list(dict.fromkeys(entry.name for entry in self.entries))

    def __getitem__(self, name: str) -> E:
        matches = [entry for entry in self.entries if entry.name == name]
        if not matches:
            raise make_unknown_name_error(self.category, name, self.list_names())
        if len(matches) > 1:
            plugins = " and ".join(dict.fromkeys(entry.source.description for entry in matches))
            raise InputError(
                f"the {self.category} name {name!r} is registered twice, by {plugins}; rename one"
            )
        return matches[0]


@dataclass(frozen=True)
class Catalog:
    models: EntryIndex[ModelEntry] = field(default_factory=lambda: EntryIndex("model"))
    datasets: EntryIndex[Entry] = field(default_factory=lambda: EntryIndex("data set"))
    optimizers: EntryIndex[OptimizerEntry] = field(default_factory=lambda: EntryIndex("optimizer"))
    metrics: EntryIndex[MetricEntry] = field(default_factory=lambda: EntryIndex("metric"))
    tokenizers: EntryIndex[Entry] = field(default_factory=lambda: EntryIndex("tokenizer"))
    watchers: EntryIndex[Entry] = field(default_factory=lambda: EntryIndex("watcher"))
    schedules: EntryIndex[Entry] = field(default_factory=lambda: EntryIndex("schedule"))
    problems: list[str] = field(default_factory=list)  # installed plugins that could not be loaded

    @property
    def indexes(self) -> tuple[EntryIndex[Any], ...]:
        return (
            self.models,
            self.datasets,
            self.optimizers,
            self.metrics,
            self.tokenizers,
            self.watchers,
            self.schedules,
        )

    def extend(self, other: Catalog) -> None:
        for index, other_index in zip(self.indexes, other.indexes, strict=True):
            index.entries.extend(other_index.entries)


def build_catalog(registry: Registry, source: PluginSource) -> Catalog:
    def get_common_fields(name: str, function: Any) -> tuple[str, str, PluginSource, str]:
        docstring = getattr(function, "func", function).__doc__ or ""
        return name, inspect.cleandoc(docstring).partition("\n")[0], source, registry.fingerprint

    catalog = Catalog()
    for name, model in registry.models.items():
        model_fields = (
            model.kind,
            _read_validated_options(model),
            _extract_hints(model),
            takes_max_length(model.factory),
        )
        catalog.models.entries.append(ModelEntry(*get_common_fields(name, model.factory), *model_fields))
    for name, dataset in registry.datasets.items():
        catalog.datasets.entries.append(Entry(*get_common_fields(name, dataset.load)))
    for name, optimizer in registry.optimizers.items():
        defaults = float(optimizer.lr), None if optimizer.decay_rule else float(optimizer.weight_decay)
        catalog.optimizers.entries.append(
            OptimizerEntry(
                *get_common_fields(name, optimizer.update),
                *defaults,
                read_optimizer_options(optimizer.update),
            )
        )
    for name, metric in registry.metrics.items():
        entry = MetricEntry(
            *get_common_fields(name, metric.measure), bool(metric.show), bool(metric.higher_is_better)
        )
        catalog.metrics.entries.append(entry)
    for name, tokenizer in registry.tokenizers.items():
        catalog.tokenizers.entries.append(Entry(*get_common_fields(name, tokenizer.split)))
    for name, watcher in registry.watchers.items():
        catalog.watchers.entries.append(Entry(*get_common_fields(name, watcher.watch)))
    for name, schedule in registry.schedules.items():
        catalog.schedules.entries.append(Entry(*get_common_fields(name, schedule.factor)))
    return catalog


def _extract_hints(model: ModelPlugin) -> ModelHints:
    """Return the model's hints in built-in types, so that unpickling them imports nothing of the plugin."""
    hints = {hint.name: getattr(model, hint.name) for hint in fields(ModelHints)}
    hints["search"] = {
        name: domain if isinstance(domain, Range) else list(domain) for name, domain in model.search.items()
    }
    hints["rates"] = {
        optimizer: {name: float(rate) for name, rate in rates.items()}
        for optimizer, rates in model.rates.items()
    }
    hints["roles"] = {pattern: str(role) for pattern, role in model.roles.items()}
    del hints["lr_scales"]  # only a worker needs it, and it may be a function of the plugin
    return ModelHints(**hints)


def _read_validated_options(model: ModelPlugin) -> dict[str, Option]:
    options = read_options(model.factory)
    hinted_options = [name for name in model.search if name not in ("lr", "weight_decay")]
    if model.width:
        hinted_options.insert(0, model.width)
    for name in hinted_options:
        if name not in options:
            raise make_unknown_name_error(f"option of {model.name}, in width or search:", name, options)
    return options
