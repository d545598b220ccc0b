"""The options that control how a data file is read."""

from dataclasses import dataclass

from charbench.errors import InputError

_FORMAT_SPECIFIC_OPTIONS = (
    "column",
    "split_column",
    "separator",
    "encoding",
    "skip_rows",
    "sheet",
    "no_header",
)


@dataclass(frozen=True)
class ReadOptions:
    column: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    lowercase: bool = False
    sheet: str | None = None
    no_header: bool = False
    separator: str | None = None
    include: tuple[str, ...] = ()
    form: str | None = None  # None detects the form from the file
    use_own_split: bool = False  # divide the data as its file names or its split column say
    split_column: str | None = None

    def allow_only(self, *names: str, format_name: str) -> None:
        """Raise `InputError` if a format-specific option that is not in `names` is set.

        An option with no effect indicates that the file is not being read as the user expects.
        """
        for name in _FORMAT_SPECIFIC_OPTIONS:
            if getattr(self, name) and name not in names:
                raise InputError(f"--{name.replace('_', '-')} has no effect on {format_name}; leave it out")
