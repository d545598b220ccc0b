"""Field metadata that defines a flag of `bench run`, a config key and an API keyword."""

from dataclasses import MISSING, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Flag:
    help: str
    metavar: str | None = None  # None for a switch, or where the choices are shown
    accepts: Any = None  # the type of valid user input, if it is narrower than the field's type


def define_flag(help: str, metavar: str | None = None, *, default: Any = MISSING, accepts: Any = None) -> Any:
    return field(default=default, metadata={"flag": Flag(help, metavar, accepts)})
