"""Replacing a file so that a crash leaves either its old content or its new one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_FILE_GLOB = ".*.partial"


@contextmanager
def replace_atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path for the caller to create, and then move that file to `path`."""
    temporary_path = path.with_name(TEMPORARY_FILE_GLOB.replace("*", uuid.uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
