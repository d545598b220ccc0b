"""Choosing the data files of a directory or a zip archive."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath

from charbench import limits
from charbench.errors import InputError
from charbench.text import format_count, format_list

CODE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in re.findall(r"\w+", "c cc cpp cs css go h hpp hs java jl js kt lua php py rb rs sh swift ts")
)
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)
_SYSTEM_FILE_PATTERN = re.compile(
    r"^\.|^~\$|~$|^(__MACOSX|__pycache__|Thumbs\.db|desktop\.ini)$"
    r"|^_(SUCCESS|(common_)?metadata|(committed|started)_\w+)$"  # written by Spark, Hadoop and Dask
)
_METADATA_FILE_PATTERN = re.compile(
    r"(?i:(?<![a-z])read_?me(?![a-z])|^(licen[cs]e|copying)(\.|$)|\.aff$|^dataset_infos?\.json$)"
    r"|^(LICEN[CS]E|COPYING)\b"
)


def get_suffix(name: str) -> str:
    """Return the suffix of `name` in lower case, ignoring that of a compressor."""
    return PurePath(_COMPRESSED_SUFFIX.sub("", name)).suffix.lower()


def iter_relative_paths(directory: Path) -> Iterator[str]:
    def raise_walk_error(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for parent, directories, files in directory.walk(on_error=raise_walk_error):
        directories[:] = [name for name in directories if not _SYSTEM_FILE_PATTERN.search(name)]
        prefix = PurePosixPath(*parent.relative_to(directory).parts)
        yield from (str(prefix / name) for name in files)


def select_files(paths: Iterable[str], globs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the sorted data files among the relative `paths`, and the skipped metadata files."""
    visible = (path for path in paths if not any(map(_SYSTEM_FILE_PATTERN.search, path.split("/"))))
    names, archives = [], []
    for path in visible:
        if not globs or any(_matches_glob(path, glob) for glob in globs):
            names.append(path)
        elif path.lower().endswith(".zip"):
            archives.append(path)
        if len(names) > limits.MAX_FILES:
            raise InputError(f"it has more than the limit of {limits.MAX_FILES:,} files")
    names = sorted(set(names or archives))  # the globs apply to the members of an archive too
    asks_for_metadata = any(map(_is_metadata, globs))
    data = [name for name in names if asks_for_metadata or not _is_metadata(name)]
    if not data:
        raise InputError(f"it has no file of data{f' that matches {format_list(list(globs))}' * bool(globs)}")
    suffix_counts = Counter(map(get_suffix, data))
    if len(suffix_counts) > 1 and not globs:
        choices = [
            f"--include '*{suffix}' for {format_count(count, 'file')}"
            if suffix
            else f"--include {next(name for name in data if not get_suffix(name))!r} for one with no suffix"
            for suffix, count in suffix_counts.most_common(4)
        ]
        raise InputError(f"it has files of several kinds; choose among them, as with {', or '.join(choices)}")
    return data, sorted(set(names).difference(data))


def _matches_glob(path: str, glob: str) -> bool:
    """Return True if `glob` matches the end of `path`, or of a directory that contains it."""
    pattern = "**/" + glob.removeprefix("./").strip("/")
    candidates = {path, _COMPRESSED_SUFFIX.sub("", path)}
    return any(
        PurePosixPath(candidate).full_match(variant, case_sensitive=False)
        for candidate in candidates
        for variant in (pattern, f"{pattern}/**")
    )


def _is_metadata(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(_METADATA_FILE_PATTERN.search(name)) and get_suffix(name) not in CODE_SUFFIXES
