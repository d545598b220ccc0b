"""Escaping users' text for a terminal, and formatting numbers and lists for messages."""

import re

# Control characters, line separators, and the marks that reorder what follows them.
_CONTROL_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Return `text` with each control character replaced by its escape sequence."""
    return _CONTROL_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def escape_multiline(text: str) -> str:
    """Return `text` with its control characters escaped, except newlines and tabs."""
    return _CONTROL_PATTERN.sub(
        lambda match: match[0] if match[0] in "\n\t" else escape_controls(match[0]), text
    )


def format_si(number: float) -> str:
    """Return `number` with three significant digits and an SI prefix: 364K, 5.60M."""
    rounded = float(f"{number:.3g}")
    for prefix, size in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("K", 1e3)):
        if rounded >= size:
            return f"{rounded / size:#.3g}".rstrip(".") + prefix
    return f"{rounded:g}"


def format_compact(number: float) -> str:
    """Return `format_si(number)` without trailing zeros: 8K, 22.4K."""
    text = format_si(number)
    return re.sub(r"\.?0+(?=[A-Z])", "", text) if "." in text else text


def format_list(names: list[str], max_items: int = 6) -> str:
    """Return "a, b and c". With more than `max_items` names, the last entry is "N more"."""
    if len(names) > max_items:
        shown_count = max_items - 1
        names = [*names[:shown_count], f"{len(names) - shown_count} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: "1 row", "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abbreviate_commit(commit: str) -> str:
    """Return the first 10 characters of a full commit id, and any other name unchanged."""
    return commit[:10] if re.fullmatch("[0-9a-f]{40,}", commit) else commit


def truncate_text(text: str, length: int) -> str:
    """Return the first `length` characters of `text`, followed by "..." if it is longer."""
    return text if len(text) <= length else text[:length] + "..."


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage without trailing zeros: 30%, 0.25%."""
    return f"{100 * fraction:.6g}%"
