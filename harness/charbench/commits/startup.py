"""The `sitecustomize` module of a side: it makes every Python process of that side use one tree's files.

`isolation.py` copies this file to the front of the side's path, beside its settings. A side may run any
version of charbench, and a plugin may start other Pythons, so this file uses only the standard library.
"""

# pathlib would slow down the start of every process, and each call of the audit hook.
# ruff: noqa: PTH113, PTH118, PTH119, PTH120, PTH123

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SETTINGS_FILE = "settings.json"
STARTED_FILE = "started"
VIOLATIONS_FILE = "violations"
SIDE_MODULE = "charbench.api.side"


class Redirection:
    """Maps paths in other copies of the repository to the side's own tree."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        with open(os.path.join(directory, SETTINGS_FILE), encoding="utf-8") as file:
            settings = json.load(file)
        self._tree: str = settings["tree"]
        # The longest first, as one copy may be inside another.
        self._copies: list[tuple[str, str]] = sorted(
            settings["copies"].items(), key=lambda item: -len(item[0])
        )
        self._tracked = frozenset(settings["tracked"])
        self._submodules = tuple(path + os.sep for path in settings["submodules"])
        self._installed_files = frozenset(settings["installed_files"])
        self._data_files = frozenset(settings["data_files"])
        self._modules: dict[str, str] = settings["modules"]
        self._fallback_path: list[str] = settings["fallback_path"]

    def install(self) -> None:
        sys.path[:] = [*(self.map_path(entry) or entry for entry in sys.path), *self._fallback_path]
        sys.path_hooks.insert(0, self._make_path_finder)
        sys.path_importer_cache.clear()
        standard_finders = (BuiltinImporter, FrozenImporter, PathFinder)
        finders: list[Any] = [
            finder if finder in standard_finders else _MappedFinder(finder, self) for finder in sys.meta_path
        ]
        sys.meta_path[:] = [self, *finders]
        if sys.orig_argv[-1] == SIDE_MODULE:  # it reads the data that both sides share, and runs no plugin
            open(os.path.join(self._directory, STARTED_FILE), "wb").close()
        else:
            sys.addaudithook(self._audit)

    def map_path(self, path: str) -> str | None:
        """Return the side's own version of `path` if that is a tracked path in another copy, else None."""
        resolved = os.path.realpath(path) + os.sep
        for copy, prefix in self._copies:
            if resolved.startswith(copy + os.sep):
                relative = os.path.normpath(os.path.join(prefix, resolved[len(copy) + 1 :]))
                is_tracked = relative in self._tracked or relative.startswith(self._submodules)
                is_foreign = is_tracked and copy != self._tree
                return os.path.normpath(os.path.join(self._tree, relative)) if is_foreign else None
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find the repository's own modules ahead of any installed copy."""
        return spec_from_file_location(name, self._modules[name]) if name in self._modules else None

    def _make_path_finder(self, entry: str) -> Any:
        """Redirect the directories that reach `sys.path` or a package's `__path__` after start-up."""
        if (directory := self.map_path(entry)) is None:
            raise ImportError(f"{entry} is in no other copy of the repository")
        for hook in sys.path_hooks:
            if hook != self._make_path_finder:
                with suppress(ImportError):
                    return hook(directory)
        return None  # the side's tree has no such directory

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Block and record the opening of a foreign file. The record counts if a plugin catches the error."""
        if event != "open" or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[0])
        directory, name = os.path.split(path)
        if os.path.basename(directory) == "__pycache__":  # valid bytecode is read in place of its source
            path = os.path.join(os.path.dirname(directory), name.partition(".")[0] + ".py")
        path = os.path.realpath(path)
        is_foreign = path in self._installed_files or self.map_path(path)
        if is_foreign and path not in self._data_files and os.path.isfile(path):
            with open(os.path.join(self._directory, VIOLATIONS_FILE), "ab") as violations:
                violations.write(os.fsencode(path) + b"\0")
            raise PermissionError(f"{path} is not a file of this side of `bench regress`")


class _MappedFinder:
    """Wraps an import hook, such as that of an editable install, and redirects the modules that it finds."""

    def __init__(self, finder: Any, redirection: Redirection) -> None:
        self._finder, self._redirection = finder, redirection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def __eq__(self, other: object) -> bool:  # so that the hook's owner can still remove it
        return other is self or other == self._finder

    def __hash__(self) -> int:
        return hash(self._finder)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        find_spec = getattr(self._finder, "find_spec", None)
        spec: ModuleSpec | None = find_spec(name, path, target) if find_spec else None
        if spec and spec.has_location and spec.origin and (origin := self._redirection.map_path(spec.origin)):
            return spec_from_file_location(name, origin) if os.path.isfile(origin) else None
        return spec


def _run_shadowed_sitecustomize(directory: str) -> None:
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != directory])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    Redirection(os.path.dirname(__file__)).install()
    _run_shadowed_sitecustomize(os.path.dirname(__file__))
