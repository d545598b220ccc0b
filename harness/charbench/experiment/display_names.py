"""The display names that `--label ROW=NAME` gives to rows."""

from collections.abc import Iterable

from charbench.errors import InputError
from charbench.text import format_list


def resolve_display_names(labels: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` that `labels` renames to its new name. A model's label renames all its variants."""
    names = list(dict.fromkeys(names))
    known_names = list(dict.fromkeys([*names, *(name.partition(":")[0] for name in names)]))
    names_by_row = dict(_parse_label(label, known_names) for label in labels)
    renamed = {}
    for name in names:
        model, colon, options = name.partition(":")
        if name in names_by_row:
            renamed[name] = names_by_row[name]
        elif model in names_by_row:
            renamed[name] = names_by_row[model] + colon + options
    original_names: dict[str, str] = {}
    for name in names:
        display_name = renamed.get(name, name)
        if original_names.setdefault(display_name, name) != name:
            raise InputError(
                f"--label gives {original_names[display_name]} and {name} the same name, {display_name!r}"
            )
    return renamed


def _parse_label(label: str, known_names: list[str]) -> tuple[str, str]:
    """Split `label` into the row and its name. Both may contain "=", so the longest known row wins."""
    matching_names = [name for name in known_names if label.startswith(f"{name}=")]
    if not matching_names:
        raise InputError(
            f"--label {label!r} names no row; write ROW=NAME, "
            f"where ROW is one of {format_list(known_names, max_items=20)}"
        )
    row = max(matching_names, key=len)
    if not (name := label.removeprefix(f"{row}=").strip()):
        raise InputError(f"--label {label!r} has no name after the equals sign")
    return row, name
