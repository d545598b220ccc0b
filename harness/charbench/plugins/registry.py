"""Importing one plugin and calling its hooks through pluggy."""

import os
import pickle
import pkgutil
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.machinery import NamespaceLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pluggy

from charbench import hookspecs
from charbench.contract import (
    DatasetPlugin,
    Kind,
    MetricPlugin,
    Model,
    ModelPlugin,
    OptimizerPlugin,
    Role,
    SchedulePlugin,
    TokenizerPlugin,
    WatcherPlugin,
)
from charbench.errors import InputError, make_unknown_name_error
from charbench.plugins.options import get_parameters
from charbench.plugins.sources import PluginSource
from charbench.plugins.tracking import DependencyTracker, UncachedSourceLoader
from charbench.schema.recipe import BUILT_IN_SCHEDULES

_HOOKS = (
    "register_models",
    "register_datasets",
    "register_optimizers",
    "register_schedules",
    "register_metrics",
    "register_tokenizers",
    "register_watchers",
)


@dataclass
class Registry:
    """The entries that one plugin registered."""

    source: PluginSource
    tracker: DependencyTracker
    fingerprint: str = ""  # of its code, computed after the import
    imported_files: frozenset[Path] = frozenset()  # the files that the fingerprint covers
    models: dict[str, ModelPlugin] = field(default_factory=dict)
    datasets: dict[str, DatasetPlugin] = field(default_factory=dict)
    optimizers: dict[str, OptimizerPlugin] = field(default_factory=dict)
    schedules: dict[str, SchedulePlugin] = field(default_factory=dict)
    metrics: dict[str, MetricPlugin] = field(default_factory=dict)
    tokenizers: dict[str, TokenizerPlugin] = field(default_factory=dict)
    watchers: dict[str, WatcherPlugin] = field(default_factory=dict)

    def hash_late_files(self) -> dict[str, str | None]:
        """Return the digests of the files that the plugin has imported or read since it was loaded.

        A key is the file's path, relative to the plugin's directory if it is inside it.
        """
        directory, files = self.source.directory, {}
        for path, (_, digest) in self.tracker.files.items():
            if path not in self.imported_files:
                name = path.relative_to(directory) if path.is_relative_to(directory) else path
                files[str(name)] = digest
        return files


def load_plugin(source: PluginSource, *, watch: bool = False) -> Registry:
    """Import `source` and call its hooks.

    With `watch`, its files are tracked until the process exits, so use that only in a worker.
    """
    source = _unpack_source(source)
    plugin_package = re.split(r"[.:]", source.entry)[0] if source.entry else None
    tracker = DependencyTracker(plugin_package)
    if watch:
        sys.meta_path.insert(0, tracker)
        tracker.track_file_reads()
    registry = Registry(source, tracker)
    with tracker.install_finder():
        _call_hooks(_import_plugin(source, tracker), registry)
    tracker.scan_imports()
    registry.fingerprint = tracker.compute_fingerprint() + (
        source.pickle_digest[:24] if source.pickled else ""
    )
    registry.imported_files = frozenset(tracker.files)
    return registry


def _unpack_source(source: PluginSource) -> PluginSource:
    """Write a packed plugin's `files` to a temporary directory, and return the source that points there."""
    if not source.files or source.path is None:
        return source
    directory = Path(tempfile.mkdtemp(dir=os.environ.get("CHARBENCH_JOB_DIRECTORY")))
    for name, content in source.files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return replace(source, path=str(directory / Path(source.path).name))


def _import_plugin(source: PluginSource, tracker: DependencyTracker) -> object:
    if source.entry:
        name = source.entry.partition("[")[0].replace(" ", "")  # without its extras
        plugin = pkgutil.resolve_name(name)
        tracker.track_module(name.partition(":")[0])  # another plugin may have imported its package already
        return plugin
    if source.pickled:
        sys.path += [directory for directory in source.search_path if directory not in sys.path]
        return _to_plugin(pickle.loads(source.pickled))
    return _import_file(source, tracker)


def _import_file(source: PluginSource, tracker: DependencyTracker) -> object:
    assert source.path
    # Unload same-named modules of another plugin file, or of an earlier version of this one.
    for name, module in list(sys.modules.items()):
        if isinstance(getattr(module, "__dict__", {}).get("__loader__"), UncachedSourceLoader):
            top_level_path = source.directory / name.partition(".")[0]
            if top_level_path.is_dir() or top_level_path.with_suffix(".py").is_file():
                _unload_module(name)
    sys.path.insert(0, str(source.directory))
    name = "charbench_plugin_" + re.sub(r"\W", "_", Path(source.path).stem)
    # The stubs still ask for `load_module`, which Python 3.15 has removed.
    spec = spec_from_file_location(name, source.path, loader=UncachedSourceLoader(name, source.path, tracker))  # type: ignore[arg-type]
    assert spec
    assert spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _unload_module(name: str) -> None:
    """Remove `name` from `sys.modules`, with the namespace packages that hold it as an attribute."""
    del sys.modules[name]
    while name := name.rpartition(".")[0]:
        if isinstance(getattr(sys.modules.get(name), "__loader__", None), NamespaceLoader):
            del sys.modules[name]


def _to_plugin(model: Model) -> object:
    @hookspecs.hookimpl
    def register_models(register: Callable[..., None]) -> None:
        register(**{**vars(model), "name": model.label, "kind": model.kind or _infer_kind(model.factory)})

    return SimpleNamespace(register_models=register_models)


def _infer_kind(factory: Callable[..., Any]) -> Kind:
    sizes = {"vocab_size": 8, "max_length": 8}
    parameters = get_parameters(factory)
    module = factory(**{name: size for name, size in sizes.items() if name in parameters})
    if hasattr(module, "fit"):
        return Kind.COUNTS
    return Kind.WINDOW if hasattr(module, "context") else Kind.SEQUENCE


def _call_hooks(plugin: object, registry: Registry) -> None:
    manager = pluggy.PluginManager("charbench")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin, registry.source.name)
    implemented = [caller.name for caller in manager.get_hookcallers(plugin) or []]
    for name in implemented:
        if name not in _HOOKS:
            raise make_unknown_name_error("hook", name, _HOOKS)
    if undecorated := [name for name in _HOOKS if hasattr(plugin, name) and name not in implemented]:
        raise InputError(f"its {undecorated[0]} lacks the decorator @charbench.hookimpl")
    if not implemented:
        raise InputError(f"it has no hook; decorate one of {', '.join(_HOOKS)} with @charbench.hookimpl")
    manager.hook.register_models(register=_make_register_function(registry.models, _build_model_plugin))
    manager.hook.register_datasets(register=_make_register_function(registry.datasets, DatasetPlugin))
    manager.hook.register_optimizers(register=_make_register_function(registry.optimizers, OptimizerPlugin))
    manager.hook.register_schedules(
        register=_make_register_function(registry.schedules, _build_schedule_plugin)
    )
    manager.hook.register_metrics(register=_make_register_function(registry.metrics, MetricPlugin))
    manager.hook.register_tokenizers(register=_make_register_function(registry.tokenizers, TokenizerPlugin))
    manager.hook.register_watchers(register=_make_register_function(registry.watchers, WatcherPlugin))


def _make_register_function(entries: dict[str, Any], build_entry: Callable[..., Any]) -> Callable[..., None]:
    """Return the `register` argument of a hook, which adds `build_entry(...)` to `entries`."""

    def register(*arguments: Any, **keywords: Any) -> None:
        entry = build_entry(*arguments, **keywords)
        if not isinstance(entry.name, str) or not re.fullmatch(r"[^:,\s]+", entry.name):
            raise InputError(
                f"it registers the name {entry.name!r}; a name is text with no colon, comma or space"
            )
        if entry.name in entries:
            raise InputError(f"it registers {entry.name!r} twice")
        entries[entry.name] = entry

    return register


def _build_schedule_plugin(name: str, factor: Callable[[float], float]) -> SchedulePlugin:
    if name in BUILT_IN_SCHEDULES:
        raise InputError(f"it registers the schedule {name!r}, which is built in; rename it")
    return SchedulePlugin(name, factor)


def _build_model_plugin(name: str, factory: Callable[..., Any], kind: str, **hints: Any) -> ModelPlugin:
    if kind not in list(Kind):
        raise make_unknown_name_error("kind", str(kind), map(str, Kind))
    model = ModelPlugin(name, factory, Kind(kind), **hints)
    if "vocab_size" not in get_parameters(factory):
        raise InputError(f"the factory of {name!r} must take an argument named vocab_size")
    for role in model.roles.values():
        if role not in list(Role):
            raise make_unknown_name_error("role", role, map(str, Role))
    for rates in model.rates.values():
        for setting in rates:
            if setting not in ("lr", "weight_decay"):
                raise make_unknown_name_error("rate", setting, ("lr", "weight_decay"))
    return model
