"""The `bench` command. A subcommand parses, calls one function and prints, and imports lazily."""

import io
import os
import signal
import sys
import warnings
from pathlib import Path

import click

from charbench.cli import (
    check,
    compare,
    describe,
    diff,
    evaluate,
    listing,
    new_plugin,
    regress,
    report,
    run,
    sample,
    score,
    tables,
)
from charbench.cli.output import format_warning, guard_stdout
from charbench.errors import InputError
from charbench.text import escape_controls

_COMMANDS = (
    listing,
    run,
    tables,
    report,
    evaluate,
    diff,
    describe,
    sample,
    score,
    check,
    new_plugin,
    compare,
    regress,
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    invoke_without_command=True,
    commands=[module.command for module in _COMMANDS],
)
@click.version_option(package_name="charbench")
@click.pass_context
def bench(context: click.Context) -> None:
    """Which character-level language model is really better, and at what cost?

    Start with `bench run --all`. Each command has its own --help.

    \b
    Example:
      bench run --all
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> None:
    if sys.stderr is None:  # stderr is closed, and `print(file=None)` would write to stdout
        sys.stderr = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # use UTF-8 in every locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = format_warning  # type: ignore[assignment]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the workers' cores
    # pyarrow's own allocator reserves 1 GB, which counts against a memory cap.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        with guard_stdout():
            # On Windows, click would expand the glob of --include in the working directory.
            status = bench.main(prog_name="bench", standalone_mode=False, windows_expand_args=False)
    except (InputError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        print(f"Error: {escape_controls(' '.join(message.splitlines()))}", file=sys.stderr)
        status = 2
    except click.Abort:
        print("Interrupted. The same command continues from here.", file=sys.stderr)
        status = 130
    sys.exit(status)
