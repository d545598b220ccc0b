"""Digests that are the same on every machine."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

_PACKAGE_DIRECTORY = Path(__file__).parent

RESULT_CODE = (
    "worker",
    "measure",
    "training",
    "data/arrays.py",
    "data/context_window.py",
    "data/corpus.py",
    "data/item_corpus.py",
    "data/items.py",
    "data/layouts.py",
    "data/pooling.py",
    "data/running_text.py",
    "data/text_corpus.py",
    "data/token_losses.py",
    "data/tokenizers.py",
    "schema/budget.py",
    "contract.py",
)
"""The files and directories whose code computes a run's result from its spec and its split.

Their bytes are hashed into each run's id. So any edit to a Python file among them, even to a comment, stops
stored runs from being reused, and an edit anywhere else does not. Reading, splitting and planning are not
listed, as all that they decide is in the spec or in the data's digest.
"""


def hash_value(value: object) -> str:
    """Return the SHA-256 hex digest of a JSON-serializable `value`, with its keys sorted."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 hex digest of the file at `path`, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def hash_source(paths: Iterable[str] = (".",)) -> str:
    """Return a digest of the Python files in `paths`, which are relative to the `charbench` package."""
    files: list[Path] = []
    for relative_path in paths:
        path = _PACKAGE_DIRECTORY / relative_path
        files += path.rglob("*.py") if path.is_dir() else [path]
    digests = {file.relative_to(_PACKAGE_DIRECTORY).as_posix(): hash_file(file) for file in files}
    return hash_value(digests)[:24]
