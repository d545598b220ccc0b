"""The location of a plugin's code: an entry point, a file, or a factory that is passed from Python."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

lazy import cloudpickle

from charbench.contract import Model
from charbench.errors import InputError, format_error
from charbench.hashing import hash_file

# cloudpickle tags each class with a new UUID in every process; that is no change to the code.
_CLASS_TAG = re.compile(rb"\x8c\x20[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}")


@dataclass(frozen=True)
class PluginSource:
    """The location of one plugin. Exactly one of `entry`, `path` and `pickled` is set."""

    name: str
    origin: str  # for display
    entry: str | None = None
    path: str | None = None
    pickled: bytes | None = field(default=None, repr=False)
    expression: str | None = None  # Python code that recreates a pickled model
    search_path: tuple[str, ...] = field(default=(), repr=False)  # where a pickle's modules are
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # packed for a cluster's workers

    @property
    def directory(self) -> Path:
        return Path(self.path).parent if self.path else Path()

    def find_changed_file(self, digests: Mapping[str, str | None]) -> str | None:
        """Return the first name in `digests`, relative to `directory`, whose file has another digest."""
        return next(
            (name for name, digest in digests.items() if hash_file(self.directory / name) != digest), None
        )

    @property
    def description(self) -> str:
        return self.name if self.name == self.origin else f"{self.name} ({self.origin})"

    @property
    def pickle_digest(self) -> str:
        return hashlib.sha256(_CLASS_TAG.sub(b"", self.pickled or b"")).hexdigest()


def find_sources(files: Iterable[str] = (), models: Iterable[Model] = ()) -> list[PluginSource]:
    """Return the sources of the installed plugins, then of `files` and `models`. Nothing is imported."""
    sources = []
    for entry_point in entry_points(group="charbench"):
        origin = f"{entry_point.dist.name} {entry_point.dist.version}" if entry_point.dist else ""
        sources.append(PluginSource(entry_point.name, origin, entry=entry_point.value))
    for path, file in {Path(file).resolve(): str(file) for file in files}.items():
        if not path.is_file() or path.suffix != ".py":
            raise InputError(f"--plugin {file}: no such Python file")
        sources.append(PluginSource(file, file, path=str(path)))
    return sources + [_build_inline_source(model) for model in models]


def _build_inline_source(model: Model) -> PluginSource:
    torch = sys.modules.get("torch")
    if not callable(model.factory) or (torch and isinstance(model.factory, torch.nn.Module)):
        raise InputError(
            f"a model is a name, or a class or function that builds a module from vocab_size; "
            f"not an instance of {type(model.factory).__name__}"
        )
    try:
        pickled = cloudpickle.dumps(model)
    except Exception as error:
        raise InputError(f"{model.label} cannot be sent to a worker process: {format_error(error)}") from None
    module_name = getattr(inspect.getmodule(model.factory), "__name__", "Python")
    search_path = tuple(str(Path(directory).absolute()) for directory in sys.path)
    origin, expression = f"defined in {module_name}", _format_expression(model)
    return PluginSource(model.label, origin, pickled=pickled, expression=expression, search_path=search_path)


def _format_expression(model: Model) -> str:
    """Return code that recreates `model` in its factory's scope. A lambda appears as `factory`."""
    function = getattr(model.factory, "func", model.factory)
    name = getattr(function, "__name__", "")
    factory = name if name.isidentifier() else "factory"
    if isinstance(model.factory, partial):
        bound_arguments = [*map(repr, model.factory.args), *_format_keywords(model.factory.keywords)]
        factory = f"functools.partial({', '.join([factory, *bound_arguments])})"
    keywords = {key: value for key, value in vars(model).items() if value and key != "factory"}
    if not name.isidentifier():
        keywords["name"] = model.label
    return f"charbench.Model({', '.join([factory, *_format_keywords(keywords)])})" if keywords else factory


def _format_keywords(values: Mapping[str, object]) -> list[str]:
    return [f"{key}={value!r}" for key, value in values.items()]
