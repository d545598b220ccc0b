"""The exceptions that charbench raises deliberately, and the formatting of error messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
lazy import sysconfig
lazy from traceback import extract_tb

_LIBRARIES = ("charbench", "numpy", "pluggy", "torch")


class InputError(ValueError):
    """The usage or the input is invalid. The command prints the message as one line and exits with 2."""


class ModelError(Exception):
    """A model violated its contract. Its row fails with this message."""


class DivergedError(ModelError):
    """Training produced a loss that is not finite."""


class LengthError(ModelError):
    """A trained model cannot take an input as long as the block. That is a limit, and not a fault."""


class BuildError(Exception):
    """The compiler or the disk failed. The model is not at fault, and a retry may succeed."""


def make_unknown_name_error(category: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `known`, suggesting the closest match."""
    names = sorted(known)
    close_matches = get_close_matches(name.lower(), names, n=1)
    suggestion = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    return InputError(f"unknown {category} {name!r}.{suggestion} Choose from: {', '.join(names) or '(none)'}")


def format_error(error: BaseException) -> str:
    """Return `error` as one line, with its message cut to 600 characters."""
    text = " ".join(str(error).split())[:600]
    if isinstance(error, InputError | ModelError | BuildError):
        return text
    if isinstance(error, SystemExit):
        return f"SystemExit: it called sys.exit({error.code!r})"
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def format_error_with_location(error: BaseException) -> str:
    """Return `format_error(error)`, plus the innermost plugin line if the exception is unexpected."""
    frames = [frame for frame in extract_tb(error.__traceback__) if _is_plugin_file(frame.filename)]
    if isinstance(error, InputError | ModelError | BuildError) or not frames:
        return format_error(error)
    frame = frames[-1]
    code = f": {frame.line[:100]}" if frame.line else ""
    return f"{format_error(error)} ({Path(frame.filename).name}, line {frame.lineno}{code})"


def _is_plugin_file(file: str) -> bool:
    """Return True unless `file` belongs to the harness, the standard library or one of `_LIBRARIES`."""
    path = Path(file)
    if "site-packages" in path.parts:
        return path.parts[path.parts.index("site-packages") + 1] not in _LIBRARIES
    directories = Path(__file__).parent, Path(sysconfig.get_path("stdlib"))
    return not file.startswith("<frozen") and not any(map(path.is_relative_to, directories))
