"""Removing the characters of new data that a trained model's alphabet lacks."""

import re
from collections import Counter
from collections.abc import Sequence

from charbench import limits
from charbench.errors import InputError

_MAX_LISTED_CHARACTERS = 8


def remove_unknown_characters(texts: Sequence[str], alphabet: str) -> tuple[list[str], float]:
    """Return what is left of `texts` within `alphabet`, and the fraction of characters that was removed."""
    pattern, joined = re.compile(f"[^\0{re.escape(alphabet)}]+"), "\0".join(texts)
    kept = pattern.sub("", joined)
    character_count = sum(map(len, texts))
    fraction = (len(joined) - len(kept)) / character_count
    if fraction <= limits.MAX_SKIPPED_FRACTION:
        return list(filter(None, kept.split("\0"))), fraction
    counts = Counter("".join(pattern.findall(joined)))
    unknown_in_lower_case = sum(
        count for character, count in counts.items() if pattern.search(character.lower())
    )
    lowercase_helps = unknown_in_lower_case / character_count <= limits.MAX_SKIPPED_FRACTION
    listed = "".join(character for character, _ in counts.most_common(_MAX_LISTED_CHARACTERS))
    raise InputError(
        f"{fraction:.1%} of its characters are not in the models' alphabet, and the limit is "
        f"{limits.MAX_SKIPPED_FRACTION:.0%}. The most frequent are {listed!r}; "
        + ("pass --lowercase" if lowercase_helps else "train on data that has them")
    )
