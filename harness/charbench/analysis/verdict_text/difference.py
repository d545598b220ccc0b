"""The summary of `bench diff`."""

from collections.abc import Sequence

from charbench.schema.difference import GroupKind, TokenGroup
from charbench.schema.table import Comparison, Verdict
from charbench.text import format_list

_MIN_CONTRIBUTION = 0.0005  # a smaller one would be printed as 0.000


def describe_difference(
    first: str, second: str, whole: Comparison, groups: Sequence[TokenGroup], position_unit: str
) -> str:
    """State the whole difference, and each row's largest clear gain by source, character and position."""
    low, high = (whole.low, whole.high) if whole.difference > 0 else (-whole.high, -whole.low)
    direction = "above" if whole.difference > 0 else "below"
    sentences = [
        f"The val loss of {first} is {abs(whole.difference):.3f} {direction} that of {second} "
        f"(95% interval {low:.3f} to {high:.3f})"
        + (", which is too close to call." if whole.verdict is Verdict.TOO_CLOSE else ".")
    ]
    for name, sign in ((first, -1), (second, 1)):
        gains = []
        for kind in (GroupKind.SOURCE, GroupKind.CHARACTER, GroupKind.POSITION):
            clear = [
                group
                for group in groups
                if group.kind is kind
                and (kind is not GroupKind.POSITION or group.label[0].isdigit())  # else it is a character
                and min(sign * group.low, sign * group.high) > 0
                and abs(group.contribution) >= _MIN_CONTRIBUTION
            ]
            if clear:
                largest = max(clear, key=lambda group: abs(group.contribution))
                gains.append(f"{_format_group(largest, position_unit)} ({abs(largest.contribution):.3f})")
        if gains:
            sentences.append(f"{name} gains most {format_list(gains)}.")
    return " ".join(sentences)


def format_group_label(group: TokenGroup) -> str:
    """Return the group's label, with a character in quotes so that a space is visible."""
    return repr(group.label) if group.kind is GroupKind.CHARACTER and len(group.label) == 1 else group.label


def _format_group(group: TokenGroup, position_unit: str) -> str:
    if group.kind is GroupKind.SOURCE:
        return f"by {group.label}"
    if group.kind is GroupKind.CHARACTER:
        return f"on {format_group_label(group)}"
    return f"at position {group.label} of {position_unit}"
