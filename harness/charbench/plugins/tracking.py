"""Tracking the code and files that a plugin's results depend on.

A plugin's modules are compiled from the bytes that are hashed, never from a `.pyc`, which Python trusts
whenever the source's size and mtime are unchanged. Libraries are tracked by version.
"""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from charbench.hashing import hash_file

_UNTRACKED_PACKAGES = frozenset({"charbench", "torch", "numpy"})  # a run's environment holds their versions
# Computed here: the first call imports, which a finder must not.
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class DependencyTracker:
    """An import finder that records the plugin's files as they are loaded."""

    def __init__(self, plugin_package: str | None) -> None:
        self._plugin_package = plugin_package
        self.files: dict[Path, tuple[str, str | None]] = {}  # name and digest
        self.libraries: dict[str, str] = {}
        self._written: set[Path] = set()
        self._unscanned: list[tuple[str, Path, bytes]] = []

    @contextmanager
    def install_finder(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = _find_spec(name, path)
        if spec and spec.origin and self._is_plugin_module(spec):
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = UncachedSourceLoader(name, spec.origin, self)
            else:
                self.files[Path(spec.origin)] = name, hash_file(Path(spec.origin))
        return spec

    def _is_plugin_module(self, spec: ModuleSpec) -> bool:
        top_level, origin = spec.name.partition(".")[0], Path(spec.origin or "")
        if top_level in _UNTRACKED_PACKAGES or not spec.has_location:
            return False
        if top_level == self._plugin_package:
            return True
        is_installed = "site-packages" in origin.parts or "dist-packages" in origin.parts
        return not is_installed and not origin.is_relative_to(_STANDARD_LIBRARY)

    def read_source(self, name: str, path: Path) -> bytes:
        content = path.read_bytes()
        self.files[path] = name, hashlib.sha256(content).hexdigest()
        self._unscanned.append((name, path, content))
        return content

    def scan_imports(self) -> None:
        """Follow every import statement, also those inside functions that have not run yet."""
        while self._unscanned:
            name, path, content = self._unscanned.pop()
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            for imported in _iter_imported_names(content, package):
                self.track_module(imported)

    def track_module(self, name: str) -> None:
        """Record the module `name` and its parent packages: the plugin's by content, a library by version."""
        parts, locations = name.split("."), None
        for depth in range(1, len(parts) + 1):
            prefix = ".".join(parts[:depth])
            if parts[0] in _UNTRACKED_PACKAGES or (spec := _find_unimported(prefix, locations)) is None:
                return
            if spec.origin and not self._is_plugin_module(spec):
                if parts[0] in sys.stdlib_module_names:
                    return
                if version := _get_package_version(parts[0]):
                    self.libraries[parts[0]] = version
                    return
            if spec.origin and spec.has_location and Path(spec.origin) not in self.files:
                self.read_source(spec.name, Path(spec.origin))
            if spec.submodule_search_locations is None:
                return
            locations = list(spec.submodule_search_locations)

    def track_file_reads(self) -> None:
        """Record the data files that the plugin's code reads, until the process exits."""
        sys.addaudithook(self._handle_audit_event)

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], str | Path) or not self._is_called_by_plugin():
            return
        path = Path(arguments[0]).absolute()
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):  # a file that it writes is no input
            self._written.add(path)
            self.files.pop(path, None)
        elif path not in self.files and path not in self._written and path.is_file() and path.stat().st_size:
            self.files[path] = path.name, None  # hashing opens the file, which re-enters this hook
            self.files[path] = path.name, hash_file(path)

    def _is_called_by_plugin(self) -> bool:
        """Return True if a file of the plugin is on the call stack, with no import in between."""
        frame: FrameType | None = sys._getframe(2)
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if Path(frame.f_code.co_filename) in self.files:
                return True
            frame = frame.f_back
        return False

    def compute_fingerprint(self) -> str:
        """Return a digest of the files and library versions that does not depend on the files' location."""
        dependencies = sorted(map(repr, [*self.files.values(), *self.libraries.items()]))
        return hashlib.sha256(repr(dependencies).encode()).hexdigest()[:24]


class UncachedSourceLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, tracker: DependencyTracker) -> None:
        super().__init__(name, path)
        self._tracker = tracker

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._tracker.read_source(fullname, Path(self.path)), self.path)


def _find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    finders = (finder for finder in sys.meta_path if not isinstance(finder, DependencyTracker))
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


def _find_unimported(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Find the spec of `name`, whose parent package may not have been imported, without importing it."""
    try:
        return _find_spec(name, path)
    except ImportError:  # importlib creates a namespace package's spec only once its parent is imported
        directories = [Path(entry, name.rpartition(".")[2]) for entry in path or ()]
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = [str(directory) for directory in directories if directory.is_dir()]
        return spec if spec.submodule_search_locations else None


def _iter_imported_names(content: bytes, package: str) -> Iterator[str]:
    try:
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
    except SyntaxError, ValueError, ImportError:  # the import reports it; its bytes are hashed already
        return


@cache
def _get_package_version(top_level: str) -> str:
    try:
        return metadata.version(top_level)
    except metadata.PackageNotFoundError:
        return " ".join(sorted(map(metadata.version, metadata.packages_distributions().get(top_level, []))))
