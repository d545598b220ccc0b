"""Output functions that several commands share."""

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from charbench.contract import Value
from charbench.errors import InputError
from charbench.text import escape_controls
lazy from charbench.report.grid import Grid, format_csv, format_json
lazy from charbench.report.notes import format_failure
lazy from charbench.report.terminal import wrap_lines

if TYPE_CHECKING:
    from charbench.schema.table import Table
    from charbench.worker.trained import TrainedModel

_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EIO, errno.EPIPE)


@contextmanager
def guard_stdout() -> Iterator[None]:
    """Convert a failed write to stdout into InputError. On a broken pipe, exit silently with status 1."""
    if sys.stdout is None:
        raise InputError("standard output is closed, so the results would be lost; send them to a file")
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # An error on any other file has a filename.
        if error.filename or error.errno not in _WRITE_ERRNOS:
            raise
        # Redirect stdout, so that Python's flush at exit does not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            sys.exit(1)
        raise InputError(f"cannot write the output: {error.strerror}. Finished runs are kept") from None


def print_note(text: str) -> None:
    click.echo(escape_controls(text), err=True)


def format_warning(message: Warning | str, *origin: object) -> str:
    """Format a Python warning as one line without its source location. Replaces `warnings.formatwarning`."""
    return f"Warning: {escape_controls(str(message))}\n"


def print_records(
    headers: Sequence[str], rows: Sequence[Sequence[Value]], format: str, is_multiline: bool = False
) -> None:
    """Print `rows`. With `is_multiline`, line breaks in their cells are kept instead of escaped."""
    if format == "json":
        click.echo(format_json([dict(zip(headers, row, strict=True)) for row in rows]))
    elif format == "csv":
        click.echo(format_csv(headers, rows, is_multiline))
    else:
        first_row = rows[0] if rows else headers
        align = "".join("r" if isinstance(value, int | float) else "l" for value in first_row)
        cells = [list(map(_format_cell, row)) for row in rows]
        click.echo(Grid(headers, cells, align, is_multiline).render(format))


def _format_cell(value: Value) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else value or ""


def print_table_footer(tables: Sequence[Table], storage_note: str, advice: str, format: str) -> None:
    """Print where the results are. A format other than `table` is for a file, so this goes to stderr."""
    if format == "table":
        click.echo("\n" + wrap_lines([storage_note, advice]))
        return
    for row in (row for table in tables for row in table.rows if row.error):
        print_note(format_failure(row))
    print_note(storage_note)


def print_run_note(model: TrainedModel) -> None:
    record = model.record
    print_note(
        f"Run {record.id}: {record.spec.model}, seed {record.spec.seed}, val loss {record.val_loss:.4f}"
    )
    if model.plugin_changed:
        print_note(
            "Its plugin has changed since; the stored weights still fit, but may now give other results."
        )
