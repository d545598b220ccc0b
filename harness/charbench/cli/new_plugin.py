import shlex
from pathlib import Path

import click

lazy from charbench.scaffold import write_plugin
lazy from charbench.scaffold.source_url import find_source_url


@click.command("new-plugin", short_help="Write an installable plugin to start from.")
@click.argument("name")
def command(name: str) -> None:
    """Write the directory NAME: an installable package with a working model and its tests.

    \b
    Example:
      bench new-plugin mymodel
    """
    directory = Path(name)
    model, source = write_plugin(directory)
    quoted_path = shlex.quote(str(directory) if directory.is_absolute() else f"./{directory}")
    click.echo(
        f"Wrote {directory}; the model is in {source}. Next:\n\n"
        f"  pip install -e {quoted_path} pytest\n"
        f"  bench run {model} mlp\n"
        f"  pytest {quoted_path}"
    )
    if find_source_url() is None:
        click.echo(
            "\nFor GitHub Actions, set CHARBENCH_SOURCE in .github/workflows/charbench.yml to its URL."
        )
