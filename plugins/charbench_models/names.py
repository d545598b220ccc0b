"""The default data set. `scripts/derive_names.py` generates the file."""

from collections.abc import Callable
from importlib.resources import files

from charbench import hookimpl


def names() -> list[str]:
    """US first names given in 2017 (Social Security Administration, public domain)."""
    return files("charbench_models").joinpath("names.txt").read_text(encoding="utf-8").split()


@hookimpl
def register_datasets(register: Callable[..., None]) -> None:
    register("names", names)
