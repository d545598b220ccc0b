"""Opening files, directories, zip archives and compressed files as streams of bytes."""

import io
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO

from charbench import limits
from charbench.data.reading.file_selection import get_suffix, iter_relative_paths, select_files
from charbench.data.reading.size_limit import SizeLimit
from charbench.errors import InputError, format_error

ZIP_MAGIC = b"PK\x03\x04"

_COMPRESSION_SIGNATURES = re.compile(  # each group has the name of its module in `compression`
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<lzma>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_HUNSPELL_ENCODING = re.compile(rb"^(?:\xef\xbb\xbf)?SET\s+(?:microsoft-)?(TIS620|[\w-]+)", re.MULTILINE)

_Opener = Callable[[str], IO[bytes]]


@dataclass(frozen=True)
class InputFile:
    name: str
    stream: IO[bytes]  # decompressed and seekable
    signature: bytes  # the start of `stream`
    declared_encoding: str | None
    is_member: bool  # of a directory or a zip

    @property
    def suffix(self) -> str:
        return get_suffix(self.name)

    def read_content(self, limit: SizeLimit) -> bytes:
        with _wrap_read_errors("text"):
            content = self.stream.read(limit.remaining_bytes + 1)
        limit.add(len(content))
        return content


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except MemoryError:
        raise InputError(f"{name}: there is not enough memory to read it; use a sample of it") from None


def format_path(path: str) -> str:
    return "standard input" if path == "-" else path


class FileReader:
    """Opens the files that a path stands for, one at a time."""

    def __init__(self, globs: tuple[str, ...]) -> None:
        self.skipped_names: list[str] = []  # metadata files, such as a README or a license
        self.has_selected_files = False
        self._globs = globs

    def iter_files(self, path: str) -> Iterator[InputFile]:
        """Yield the file at `path`, or the files in a directory or zip by name. `-` is standard input."""
        if path == "-" or not Path(path).is_dir():
            yield from self._iter_files([path], is_in_directory=False)
        else:
            names = self._select(path, iter_relative_paths(Path(path)))
            yield from self._iter_files((str(Path(path, name)) for name in names), is_in_directory=True)

    def _iter_files(self, paths: Iterable[str], is_in_directory: bool) -> Iterator[InputFile]:
        for path in paths:
            with _open_file(format_path(path), path, _open_binary, is_in_directory) as file:
                with prefix_errors(file.name), _wrap_read_errors("zip"):
                    archive = _open_archive(file)
                if archive is None:
                    yield file
                    continue
                # A glob that chose this archive in a directory chooses all its members.
                prefix = f"{Path(path).name}/" * is_in_directory
                members = (prefix + member.filename for member in archive.infolist() if not member.is_dir())
                for name in (name.removeprefix(prefix) for name in self._select(file.name, members)):
                    with _open_file(f"{file.name}/{name}", name, archive.open, is_member=True) as member:
                        yield member

    def _select(self, container: str, paths: Iterable[str]) -> list[str]:
        self.has_selected_files = True
        with prefix_errors(container):
            names, skipped_names = select_files(paths, self._globs)
        self.skipped_names += skipped_names
        return names


@contextmanager
def _open_file(name: str, path: str, open_path: _Opener, is_member: bool) -> Iterator[InputFile]:
    with ExitStack() as stack:
        with prefix_errors(name), _wrap_read_errors("zip"):
            stream = _decompress(stack.enter_context(open_path(path)))
            file = InputFile(name, stream, _peek(stream), _read_hunspell_encoding(path, open_path), is_member)
        yield file


def _open_binary(path: str) -> IO[bytes]:
    if path != "-":
        return Path(path).open("rb")
    if sys.stdin is None:
        raise InputError("it is closed")
    return _buffer(sys.stdin.buffer)


def _decompress(stream: IO[bytes]) -> IO[bytes]:
    """Return a seekable stream of the decompressed content. A plain file on disk is not read yet."""
    if isinstance(stream, zipfile.ZipExtFile) or not stream.seekable():
        stream = _buffer(stream)
    if match := _COMPRESSION_SIGNATURES.match(_peek(stream)):
        with _wrap_read_errors(str(match.lastgroup)):
            return _buffer(import_module(f"compression.{match.lastgroup}").open(stream))
    return stream


def _buffer(stream: IO[bytes]) -> IO[bytes]:
    content = stream.read(limits.MAX_DATA_BYTES + 1)
    SizeLimit().check(len(content))
    return io.BytesIO(content)


def _peek(stream: IO[bytes]) -> bytes:
    signature = stream.read(512)
    stream.seek(0)
    return signature


def _open_archive(file: InputFile) -> zipfile.ZipFile | None:
    """Return `file` as a zip archive, or None if it is not one or is an office document."""
    if not file.signature.startswith(ZIP_MAGIC):
        return None
    archive = zipfile.ZipFile(file.stream)
    return None if {"[Content_Types].xml", "mimetype"}.intersection(archive.namelist()) else archive


def _read_hunspell_encoding(name: str, open_member: _Opener) -> str | None:
    """Return the encoding that the affix file beside the dictionary `name` declares, if there is one."""
    if get_suffix(name) == ".dic":
        with suppress(OSError, KeyError), open_member(name[: name.lower().rindex(".dic")] + ".aff") as file:
            if match := _HUNSPELL_ENCODING.search(file.read(limits.MAX_LINE_BYTES)):
                return match[1].decode()
    return None


@contextmanager
def _wrap_read_errors(format_name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each decompressor has its own exception types
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read it: {error.strerror}") from None
        raise InputError(f"it is a locked or damaged {format_name} file ({format_error(error)})") from None
