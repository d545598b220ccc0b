"""The conventions of plain-text corpora: a book's licence, spaced characters, and separators of items."""

import re
import shlex
from bisect import bisect_left
from collections import Counter
from statistics import median

from charbench import limits
from charbench.data.reading.lists import check_line_limit
from charbench.data.reading.text_detection import AMBIGUOUS_FORM_HINT, MULTIWORD_PATTERN, sample_lines
from charbench.errors import InputError

_GUTENBERG_MARKER = re.compile(
    r"\*\*\*(?<![^\n]...) ?(START|END) OF (?:THE |THIS )?(?:COPYRIGHTED )?PROJECT GUTENBERG"
    r"(?:[^*]{0,300}\*\*\*)?.*\n?"  # a long title is wrapped
)
_SEPARATOR_LINE = re.compile(r"%+|//|\$\$\$\$|([-=*_~#] ?){3,}|<\|\w+\|>")
_MIN_RECORDS, _MAX_STANZA_LINES = 5, 14


def extract_book_body(text: str) -> tuple[str, int]:
    """Return the text between Project Gutenberg's START and END lines, and the number of lines above it."""
    markers = list(_GUTENBERG_MARKER.finditer(text))
    starts = [marker.end() for marker in markers if marker[1] == "START"] or [0]
    ends = [*(marker.start() for marker in markers), len(text)]
    bodies = (text[start : ends[bisect_left(ends, start)]] for start in starts)
    return "".join(bodies), text.count("\n", 0, starts[0])


def join_spaced_characters(text: str, form: str | None) -> str | None:
    """Return `text` without its separators if it is spelled "t h e _ c a t", or else None."""
    sample = text[: limits.MAX_LINE_BYTES]
    if sample.count(" ") <= 2 * sample.count("\n") or re.search(r"\S\S", text):
        return None
    characters = sample.split()
    if sum(map(str.isalpha, characters)) <= len(characters) / 2:  # numbers in columns, or arithmetic
        return None
    if form is None:
        raise InputError(f"it has a space after each character, which is not data; {AMBIGUOUS_FORM_HINT}")
    # A wider gap is a space of the text. Decoded text has no NUL.
    return re.sub(r"  (?<=\S  ) *(?=\S)", "\0", text).replace(" ", "").replace("\0", " ")


def split_records(text: str, separator: str) -> list[str]:
    """Split `text` at the lines that hold only `separator` or, if there are none, wherever it occurs."""
    check_line_limit(text)
    separator = separator.replace(r"\n", "\n")
    if separator == "blank":
        return re.split(r"\n\s*\n", text.strip())
    line_pattern = re.compile(rf"^[ \t]*{re.escape(separator.strip())}[ \t]*$", re.MULTILINE)
    if separator.strip() and line_pattern.search(text):
        records = line_pattern.split(text)
    else:
        records = text.split(separator, limits.MAX_ITEMS + 1)
    return [record for record in records if record.strip()]


def reject_undeclared_records(text: str, form: str | None) -> None:
    """Raise `InputError` if the lines of a list seem to be grouped into items of several lines."""
    lines = [line.strip() for line in sample_lines(text)]
    blocks = [block.split("\n") for block in re.split("\n\n+", "\n".join(lines).strip())]
    hint = ", or --as text if it is running text" * (form is None)
    if not (separator := _find_separator_line(lines)):
        has_headings = blocks[-1][0].startswith("#")  # of a list's sections
        if form is not None or len(blocks) < _MIN_RECORDS or has_headings:
            return
        if not _begin_alike(blocks):
            if not _are_stanzas(blocks):
                return
            hint += ", or --as items if each line is an item"
    raise InputError(
        f"it seems to have items of several lines, with {f'{separator!r}' if separator else 'empty lines'} "
        f"between them; pass --separator {shlex.quote(separator or 'blank')}{hint}"
    )


def _find_separator_line(lines: list[str]) -> str | None:
    for line, count in Counter(filter(_SEPARATOR_LINE.fullmatch, lines)).most_common(1):
        if count >= max(_MIN_RECORDS, len(lines) / 200):
            return line
    return None


def _begin_alike(blocks: list[list[str]]) -> bool:
    ((start, count),) = Counter(block[0][:2] for block in blocks).most_common(1)
    other_count = sum(not line.startswith(start) for block in blocks for line in block)
    return count >= 0.8 * len(blocks) and other_count >= 2 * sum(map(len, blocks)) / 3


def _are_stanzas(blocks: list[list[str]]) -> bool:
    """Return True for short blocks of phrases. Stray empty lines would also leave blocks of one line."""
    sizes = list(map(len, blocks))
    phrase_count = sum(bool(MULTIWORD_PATTERN.search(line)) for block in blocks for line in block)
    is_regular = sizes.count(1) <= 0.02 * len(blocks) and median(sizes) <= _MAX_STANZA_LINES
    return is_regular and phrase_count >= sum(sizes) / 2
