"""Finding where a side must import the repository's modules from, however they are installed.

Nothing is built or installed. `isolation.py` applies the result.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from charbench.commits.distributions import Installation, Project, read_projects


class Tree:
    """The files of one commit, or of the working tree, by their paths relative to `root`."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root = root
        self.files = frozenset(files)
        self.projects = read_projects(root, self.files)
        self._sources: dict[str, list[Path]] = {}  # by the last part of the module's name
        for file in self.files:
            if file.suffix == ".py":
                self._sources.setdefault(_get_module_path(file).name, []).append(file)

    def find_module(self, name: str, project_directory: Path) -> tuple[str, Path] | None:
        """Return the name and the file of the outermost regular package or module that contains `name`."""
        prefixes = list(accumulate(name.split("."), "{}.{}".format))
        for project in self.projects:
            for prefix in prefixes:
                directory = project.package_directories.get(prefix)
                if directory and directory / "__init__.py" in self.files:
                    return prefix, directory / "__init__.py"
        for prefix in reversed(prefixes):
            if (import_root := self.find_import_root(prefix, project_directory)) is not None:
                for outermost in prefixes:
                    path = import_root.joinpath(*outermost.split("."))
                    for file in (path / "__init__.py", path.with_suffix(".py")):
                        if file in self.files:
                            return outermost, file
        return None

    def find_import_root(self, name: str, project_directory: Path) -> Path | None:
        """Return the directory from which `name` is importable. Of several, the project's shallowest wins."""
        parts = tuple(name.split("."))
        paths = map(_get_module_path, self._sources.get(parts[-1], ()))
        roots = [Path(*path.parts[: -len(parts)]) for path in paths if path.parts[-len(parts) :] == parts]
        return min(
            (root for root in roots if not root.parts or root / "__init__.py" not in self.files),
            key=lambda root: (
                not root.is_relative_to(project_directory),
                len(root.parts),
                root.name != "src",
                root,
            ),
            default=None,
        )


@dataclass(frozen=True)
class ImportPaths:
    """The paths that redirect a side's imports to its own tree. All are absolute, except `clones`' values."""

    modules: dict[str, Path | None]  # by dotted name. None: only the working tree has it
    path: list[Path]  # goes first on `sys.path`
    fallback_path: list[Path]  # goes last
    installed_files: list[Path]  # installed copies of the repository's files
    clones: dict[Path, Path]  # a project's editable install elsewhere: its directory in this repository


def find_imports(tree: Tree, working_tree: Tree, installations: Sequence[Installation]) -> ImportPaths:
    """Locate in `tree` the plugins' modules, and those of the installed distributions of this repository."""
    targets = [target for project in tree.projects for target in project.entry_points.values()]
    for installation in installations:
        targets += [
            entry_point.value
            for entry_point in installation.distribution.entry_points.select(group="charbench")
        ]
    plugin_modules = sorted({re.split(r"[:\s\[]", target.strip())[0] for target in targets})
    project_directories = dict.fromkeys(plugin_modules, Path())  # by module
    if has_harness(tree):
        project_directories["charbench.api.side"] = Path()
    import_roots = [tree.find_import_root(module, Path()) for module in project_directories]

    fallback_path, installed_files, clones = [], [], {}
    for installation in installations:
        if (directory := _find_project_directory(installation, tree, working_tree)) is None:
            continue
        project_directories |= dict.fromkeys(installation.list_modules(), directory)
        installed_files += [installation.site_directory / file for file in installation.list_copied_files()]
        if installation.is_editable and installation.source_directory:
            clones[installation.source_directory] = directory
        # For a package that has been renamed or removed since, and so is not installed.
        fallback_path += [tree.root / directory / "src", tree.root / directory]
    for project in tree.projects:
        if project.entry_points:
            project_directories |= dict.fromkeys(project.package_directories, project.directory)

    modules: dict[str, Path | None] = {}
    for name, directory in project_directories.items():
        if location := tree.find_module(name, directory):
            modules[location[0]] = tree.root / location[1]
        elif location := working_tree.find_module(name, directory):
            modules.setdefault(location[0], None)
    path = [tree.root / root for root in dict.fromkeys(import_roots) if root is not None]
    return ImportPaths(modules, path, fallback_path, installed_files, clones)


def has_harness(tree: Tree) -> bool:
    """Return True if `tree` contains a charbench that can run a side."""
    return tree.find_import_root("charbench.api.side", Path()) is not None


def _find_project_directory(installation: Installation, tree: Tree, working_tree: Tree) -> Path | None:
    """Return the directory in the repository that `installation` was built from, or None if there is none."""
    source = installation.source_directory
    if source and source.is_relative_to(working_tree.root):
        directory = source.relative_to(working_tree.root)
        if {directory / "pyproject.toml", directory / "setup.py"} & working_tree.files:
            return directory
    projects: list[Project] = [*working_tree.projects, *tree.projects]
    return next((project.directory for project in projects if project.name == installation.name), None)


def _get_module_path(file: Path) -> Path:
    return file.parent if file.name == "__init__.py" else file.with_suffix("")
