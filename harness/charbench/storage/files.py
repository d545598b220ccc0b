"""Writing files atomically, and skipping corrupt files when reading."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from charbench.atomic_files import replace_atomic
from charbench.errors import InputError


class CorruptFileError(InputError):
    """A stored file is missing, unreadable, or differs from what was written."""


class CorruptFileWarning(UserWarning):
    """A stored file was skipped because it cannot be read."""


def read_skipping_corrupt[Content](
    paths: Iterable[Path], read: Callable[[Path], Content]
) -> Iterator[Content]:
    """Yield `read(path)` for each path, lazily. Warn of each damaged file and skip it."""
    for path in paths:
        try:
            content = read(path)
        except CorruptFileError as error:
            # Unlike `warn`, this has no registry that would hide the warning from a second call.
            warnings.warn_explicit(
                f"skipped a file: {error}", CorruptFileWarning, str(path), 0, module="charbench"
            )
        else:
            yield content


def write_atomic(path: Path, content: bytes | memoryview) -> None:
    try:
        with replace_atomic(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:
        raise make_write_error(path, error) from None


def link_atomic(source: Path, path: Path) -> bool:
    """Replace `path` with a hard link to `source`. Return False if the file system has no hard links."""
    try:
        with replace_atomic(path) as temporary_path:
            temporary_path.hardlink_to(source)
    except OSError:
        return False
    return True


def make_write_error(path: Path, error: OSError) -> InputError:
    return InputError(
        f"cannot write {path}: {error.strerror}. Finished runs are kept; fix that and run again"
    )
