"""Temporary directories that do not accumulate when their owners are killed."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "charbench-scratch-"


class ScratchDirectory:
    """A locked temporary directory. Creating one removes those whose owner has exited."""

    def __init__(self) -> None:
        for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):  # it is in use, or another user's
                _remove_if_orphaned(directory)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = FileLock(self.path / "lock", thread_local=False)
        self._lock.acquire()
        (self.path / "locked").touch()

    def remove(self) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


def _remove_if_orphaned(directory: Path) -> None:
    if (directory / "locked").exists():  # else its owner may be about to take the lock
        with FileLock(directory / "lock", blocking=False):
            pass
        shutil.rmtree(directory)
