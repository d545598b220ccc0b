"""A commit's files in a temporary directory, with links to the untracked files around them."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from charbench.commits.git import Commit, Repository

# Linking these would run code that was compiled from the working tree's sources.
_COMPILED_SUFFIXES = (".pyc", ".so", ".pyd", ".dylib", ".dll")


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    root: Path
    changed_submodules: list[Path]  # left empty in the checkout

    def link_untracked_files(self) -> list[Path]:
        """Link the files that git neither tracks nor ignores, except `.py` files. Return those linked."""
        paths = self.repository.list_untracked(ignored=False)
        return self.link_paths(path for path in paths if path.suffix != ".py")

    def link_paths(self, paths: Iterable[Path]) -> list[Path]:
        """Link `paths` of the working tree, where the commit has no file. Return those that are linked."""
        linked = []
        for path in paths:
            source, link = self.repository.root / path, self.root / path
            if path.name == "__pycache__" or path.suffix in _COMPILED_SUFFIXES:
                continue
            if link.parent.resolve() != link.parent:  # writing through a link would change the working tree
                continue
            if not os.path.lexists(link):
                with suppress(FileExistsError, NotADirectoryError):  # the commit has a file as a parent
                    link.parent.mkdir(parents=True, exist_ok=True)
                    _create_link(link, source)
                    linked.append(path)
            elif link.is_dir() and source.is_dir():
                linked += self.link_paths(path / child.name for child in source.iterdir())
        return linked


def create_checkout(repository: Repository, commit: Commit, directory: Path) -> Checkout:
    """Export `commit` below `directory`, with links to the ignored files and the unchanged submodules."""
    root = _mirror_ancestors(repository.root, directory / "root")
    repository.export(commit, root, directory / "index")
    unchanged, changed = repository.partition_submodules(commit)
    checkout = Checkout(repository, root, changed)
    checkout.link_paths([Path(".git"), *unchanged, *repository.list_untracked(ignored=True)])
    return checkout


def _mirror_ancestors(original: Path, mirror: Path) -> Path:
    """Return the path of `original` below `mirror`, from which `../data` leads to the same file as before."""
    ancestor = Path(original.anchor)
    for name in original.parts[1:]:
        mirror.mkdir()
        with suppress(PermissionError):  # it cannot be listed
            for sibling in ancestor.iterdir():
                if sibling.name != name:
                    _create_link(mirror / sibling.name, sibling)
        ancestor, mirror = ancestor / name, mirror / name
    return mirror


def _create_link(link: Path, target: Path) -> None:
    if sys.platform == "win32":  # where a symbolic link needs a privilege, and these two do not
        import _winapi

        with suppress(OSError):  # a plugin that needs this file then reports it as missing
            _winapi.CreateJunction(str(target), str(link)) if target.is_dir() else link.hardlink_to(target)
    else:
        link.symlink_to(target)
