"""Confining a side to its own files: its working directory, its environment, and the violation check."""

import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from charbench.commits import startup
from charbench.commits.checkout import Checkout, create_checkout
from charbench.commits.distributions import Installation, Project, list_installations
from charbench.commits.git import Commit, Repository
from charbench.commits.imports import Tree, find_imports, has_harness
from charbench.errors import InputError
from charbench.text import abbreviate_commit, format_list

_MISSING_MODULE = "raise ModuleNotFoundError(f'this commit has no module {__name__!r}', name=__name__)\n"


class IsolationError(InputError):
    """A side would not run on its own files, so its measurements would be invalid."""


@dataclass(frozen=True)
class Isolation:
    repository: Repository
    tree: Tree
    checkout: Checkout | None  # None for the working tree
    working_directory: Path
    environment: dict[str, str]  # the variables to override
    startup_directory: Path
    installed_files: list[Path]

    def require_started(self, side_name: str) -> None:
        """Raise `IsolationError` unless the side, which has answered a request, has run `startup.py`."""
        if not (self.startup_directory / startup.STARTED_FILE).exists():
            raise IsolationError(
                f"{side_name} cannot be given its own files, as its Python did not run the sitecustomize "
                "module on PYTHONPATH; start it without -E, -I and -S"
            )

    def require_no_violation(self, side_name: str) -> None:
        """Raise `IsolationError` if the side has opened a file of another copy of the repository."""
        violations_path = self.startup_directory / startup.VIOLATIONS_FILE
        names = os.fsdecode(violations_path.read_bytes()).split("\0")[:-1] if violations_path.exists() else []
        if not names:
            return
        paths, root = [Path(name) for name in dict.fromkeys(names)], self.repository.root
        if tracked_paths := [
            path for path in paths if path.is_relative_to(root) and path not in self.installed_files
        ]:
            files = format_list([str(path.relative_to(root)) for path in tracked_paths], max_items=3)
            raise IsolationError(
                f"{side_name} opens {files} in the working tree, not in its own commit, so the working tree "
                "would be compared with itself; use a path relative to __file__ or to the working directory"
            )
        raise IsolationError(
            f"{side_name} opens {format_list(list(map(str, paths)), max_items=3)} in an installed copy of "
            "this repository, which both sides would share; install the repository with `pip install -e`"
        )


def isolate_side(
    python: str, repository: Repository, commit: Commit | None, data_paths: Iterable[str], directory: Path
) -> Isolation:
    """Prepare in `directory` a side that runs `commit`, or the working tree. It may read `data_paths`."""
    installations = list_installations(python)
    tracked_files = repository.list_files(None)
    tree = working_tree = Tree(repository.root, tracked_files + _list_new_files(repository, installations))
    checkout = None
    if commit:
        checkout = create_checkout(repository, commit, directory)
        tree = Tree(checkout.root, repository.list_files(commit))
        _require_own_harness(commit, tree, Tree(repository.root, tracked_files))
    imports = find_imports(tree, working_tree, installations)

    startup_directory = directory / "startup"
    startup_directory.mkdir()
    shutil.copyfile(startup.__file__, startup_directory / "sitecustomize.py")
    missing_module = directory / "missing_module.py"
    missing_module.write_text(_MISSING_MODULE, encoding="utf-8")
    for project in tree.projects:
        _write_entry_points(project, startup_directory)
    files = {*tracked_files, *(tree.files if commit else ())}
    copies = imports.clones | {repository.root: Path(), tree.root: Path()}
    settings = {
        "tree": tree.root,
        "copies": {str(copy): prefix for copy, prefix in copies.items() if _is_copy(copy, prefix, tree)},
        "tracked": files | {parent for file in files for parent in file.parents},
        "submodules": checkout.changed_submodules if checkout else [],
        "installed_files": imports.installed_files,
        "data_files": [Path(path).resolve() for path in data_paths],
        "modules": {name: file or missing_module for name, file in imports.modules.items()},
        "fallback_path": imports.fallback_path,
    }
    # Not msgspec, which refuses the file names that are not UTF-8.
    text = json.dumps(settings, default=lambda value: list(value) if isinstance(value, set) else str(value))
    (startup_directory / startup.SETTINGS_FILE).write_text(text, encoding="utf-8")

    working_directory = tree.root / Path.cwd().resolve().relative_to(repository.root)
    if checkout and not working_directory.is_dir():
        working_directory.mkdir(parents=True)
    inherited_path = [
        Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
    ]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, [startup_directory, *imports.path, *inherited_path])),
        "PWD": str(working_directory),
        "GIT_OPTIONAL_LOCKS": "0",  # a plugin's `git status` in a checkout must not rewrite the index
    }
    return Isolation(
        repository, tree, checkout, working_directory, environment, startup_directory, imports.installed_files
    )


def _list_new_files(repository: Repository, installations: list[Installation]) -> list[Path]:
    """Return the untracked files, without those of an environment that git has not been told to ignore."""
    site_directories = {installation.site_directory for installation in installations}
    files = repository.list_untracked(ignored=False)
    return [file for file in files if site_directories.isdisjoint((repository.root / file).parents)]


def _require_own_harness(commit: Commit, tree: Tree, working_tree: Tree) -> None:
    projects = [*tree.projects, *working_tree.projects]
    is_charbench = has_harness(working_tree) or any(project.name == "charbench" for project in projects)
    if is_charbench and not has_harness(tree):
        raise IsolationError(
            f"{abbreviate_commit(commit.id)} is a commit of charbench from before `bench regress`, so it "
            "cannot run its own harness; choose a later commit, or use `bench compare` on a table from each"
        )


def _write_entry_points(project: Project, directory: Path) -> None:
    """Write metadata that hides the installed distribution's entry points, if `project` declares any."""
    if project.entry_points:
        metadata = directory / f"{project.name}.dist-info"
        metadata.mkdir()
        lines = ["[charbench]", *(f"{name} = {target}" for name, target in project.entry_points.items())]
        (metadata / "entry_points.txt").write_text("\n".join(lines), encoding="utf-8")
        fields = f"Name: {project.name}\nVersion: {project.version}\n"
        (metadata / "METADATA").write_text(fields, encoding="utf-8")


def _is_copy(directory: Path, prefix: Path, tree: Tree) -> bool:
    """Return False for a project's own directory inside `tree`, which needs no redirection."""
    return directory == tree.root or directory != tree.root / prefix
