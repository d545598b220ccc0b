"""Distinguishing running text, whose lines continue each other, from a list of independent lines."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

from charbench import limits
from charbench.errors import InputError

_SAMPLE_SIZE = 2**16  # characters from each of the start, the middle and the end
_MIN_LINES = 8
_MIN_WRAP_WIDTH = 30
_MIN_PARAGRAPH_LENGTH = 150  # characters
_SENTENCE_BREAK = re.compile(r"[^\W\d_]{3}[.!?।؟][\"'”’)]? +[\"'“‘(]?\w|[。！？][」』”]?\w")
MULTIWORD_PATTERN = re.compile(r"\S \S+ \S|[，、。！？]")
_WORD_SEPARATOR = re.compile("[ ，、。！？]")
_CODE_PATTERN = re.compile(r"\w\(| = |[{};:]$")
_DIRECTIVE = re.compile(r"^# *(include|define|undef|if|ifn?def|elif|else|endif)(\s|$)|^/\*|\*/$")
_HEADING = re.compile(r"#{1,6} \w")
_SPEAKER = re.compile(r"[^\W\d_][\w .'-]{0,24}:(?= |$)|[A-Z][A-Z ]{2,24}\.(?= |$)")
_CLAUSE_TERMINATORS, _SENTENCE_TERMINATORS = tuple(",;:，；：、"), tuple(".!?。！？…।؟")
_CLOSING_CHARACTERS = "\"'”’)」』_* "

AMBIGUOUS_FORM_HINT = "pass --as text if it is running text, or --as items if each line is an item"


def detect_prose(text: str) -> str | None:
    """Return the reason why `text` is running text, or None for a list. Raise `InputError` if ambiguous."""
    raw_lines = sample_lines(text)
    if max(map(len, raw_lines)) <= _MIN_PARAGRAPH_LENGTH and not _WORD_SEPARATOR.search("".join(raw_lines)):
        return None  # the most common case, in which the detectors would take longer than reading the file
    lines = [line.strip() for line in raw_lines if line.strip()]
    if sum(len(line) for line in lines if len(line) > limits.MAX_ITEM_LENGTH) > sum(map(len, lines)) / 2:
        if _has_columns(lines):
            return None
        return "its lines are too long to be items"
    if not lines or _has_columns(lines):
        return None
    multiword_fraction = _compute_match_fraction(lines, MULTIWORD_PATTERN.search)
    if multiword_fraction >= 0.3 and len(lines) >= _MIN_LINES:
        for detector, reason in _PROSE_DETECTORS:
            if detector(lines, raw_lines):
                return reason
    paragraph_characters = sum(
        len(line) for line in lines if len(line) > _MIN_PARAGRAPH_LENGTH and _SENTENCE_BREAK.search(line)
    )
    if paragraph_characters > 0.4 * sum(map(len, lines)):
        if len(lines) <= 0.7 * len(raw_lines):
            return "it has paragraphs with empty lines between them"
        raise InputError(
            f"its lines could be the paragraphs of one text, or separate items; {AMBIGUOUS_FORM_HINT}"
        )
    return None


def sample_lines(text: str) -> list[str]:
    """Return lines from the start, middle and end of `text`, as a book's first pages are often lists."""
    if len(text) <= 3 * _SAMPLE_SIZE:
        return text.strip("\n").split("\n")
    lines = []
    for start in (0, len(text) // 2, len(text) - _SAMPLE_SIZE):
        lines += text[start : start + _SAMPLE_SIZE].split("\n")
    return lines


def _compute_match_fraction(lines: Sequence[str], predicate: Callable[[str], object]) -> float:
    return sum(bool(predicate(line)) for line in lines) / len(lines)


def is_delimited_table(text: str) -> bool:
    """Return True if `text` has columns even when separators before a space, as in prose, are ignored."""
    lines = [re.sub(r"[,;](?!\S)", "", line.strip()) for line in sample_lines(text) if line.strip()]
    return len(lines) >= _MIN_LINES and _has_columns(lines)


def _has_columns(lines: list[str]) -> bool:
    """Return True if nearly all lines have the same count of one separator outside quotes."""
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    for separator in "\t;,":
        count, line_count = Counter(line.count(separator) for line in unquoted).most_common(1)[0]
        if count and line_count >= max(2, 0.9 * len(lines)):
            return True
    return False


def _is_wrapped(lines: list[str], raw_lines: list[str]) -> bool:
    """Return True if most lines end in mid-sentence because the next word would exceed the wrap width."""
    lengths = sorted(len(line) for line in lines)
    width = lengths[len(lengths) * 95 // 100]
    letter_count = sum(map(str.isalpha, "".join(lines)))
    if width < _MIN_WRAP_WIDTH or letter_count < 0.6 * sum(lengths):
        return False
    full_lines = [
        line for line, next_line in pairwise(lines) if len(line) + 1 + len(next_line.split()[0]) > width
    ]
    mid_sentence = [
        line for line in full_lines if not line.rstrip(_CLOSING_CHARACTERS).endswith(_SENTENCE_TERMINATORS)
    ]
    # Headlines of equal length also look wrapped, but contain no sentence breaks.
    has_sentences = _compute_match_fraction(lines, _SENTENCE_BREAK.search) >= 0.15
    return len(mid_sentence) >= (0.35 if has_sentences else 0.9) * len(lines)


def _has_continued_sentences(lines: list[str], raw_lines: list[str]) -> bool:
    return (
        _compute_match_fraction(
            lines, lambda line: line.rstrip(_CLOSING_CHARACTERS).endswith(_CLAUSE_TERMINATORS)
        )
        >= 0.12
    )


def _is_dialogue(lines: list[str], raw_lines: list[str]) -> bool:
    speakers = [match[0] for line in lines if (match := _SPEAKER.match(line))]
    has_sentences = (
        _compute_match_fraction(
            lines, lambda line: line.rstrip(_CLOSING_CHARACTERS).endswith(_SENTENCE_TERMINATORS)
        )
        >= 0.3
    )
    return has_sentences and len(speakers) >= 0.25 * len(lines) and len(set(speakers)) <= len(speakers) / 3


def _is_code(lines: list[str], raw_lines: list[str]) -> bool:
    indented = [line for line in raw_lines if line.strip() and line[0] in " \t"]
    return len(indented) >= 0.25 * len(lines) and _compute_match_fraction(lines, _CODE_PATTERN.search) >= 0.25


def _has_directives(lines: list[str], raw_lines: list[str]) -> bool:
    return _compute_match_fraction(lines, _DIRECTIVE.search) >= 0.3


def _has_headings(lines: list[str], raw_lines: list[str]) -> bool:
    """Return True for Markdown headings with sentences. A list may have # comments, but no sentences."""
    headings = sum(bool(_HEADING.match(line)) for line in lines)
    prose = [line for line in lines if _SENTENCE_BREAK.search(line) and not _HEADING.match(line)]
    return headings >= 2 and sum(map(len, prose)) >= 0.2 * sum(map(len, lines))


def _has_wrapped_paragraphs(lines: list[str], raw_lines: list[str]) -> bool:
    """Return True if there are wrapped paragraphs, even if tables, headings and examples have more lines."""
    blocks = [list(block) for has_text, block in groupby(map(str.strip, raw_lines), bool) if has_text]
    paragraphs = [block for block in blocks if _is_wrapped_paragraph(block)]
    return len(paragraphs) >= 2 and sum(map(len, paragraphs)) >= 0.1 * len(lines)


def _is_wrapped_paragraph(block: list[str]) -> bool:
    """Return True if full lines of `block` break in mid-sentence, and its last line ends a sentence."""
    width = max(map(len, block))
    break_count = sum(
        len(line) + 1 + len(next_line.split()[0]) >= width and line[-1].isalpha() and next_line[0].islower()
        for line, next_line in pairwise(block)
    )
    ends_a_sentence = block[-1].rstrip(_CLOSING_CHARACTERS).endswith((*_SENTENCE_TERMINATORS, ":"))
    return width >= _MIN_WRAP_WIDTH and ends_a_sentence and break_count >= max(1, len(block) / 5)


def _has_stanzas(lines: list[str], raw_lines: list[str]) -> bool:
    """Return True if the last lines of blocks end a sentence far more often than the other lines do."""
    last_lines: list[str] = []
    inner_lines: list[str] = []
    for line, next_line in pairwise(line.rstrip(_CLOSING_CHARACTERS) for line in raw_lines):
        if line:
            (inner_lines if next_line else last_lines).append(line)
    if min(len(last_lines), len(inner_lines)) < max(4, 0.04 * len(lines)):
        return False
    last_fraction, inner_fraction = (
        _compute_match_fraction(group, lambda line: line.endswith(_SENTENCE_TERMINATORS))
        for group in (last_lines, inner_lines)
    )
    return last_fraction - inner_fraction >= 0.4


_PROSE_DETECTORS = (
    (_is_code, "it is indented like source code"),
    (_has_directives, "it is source code"),
    (_is_wrapped, "its lines are wrapped in mid-sentence"),
    (_has_continued_sentences, "its sentences run on from line to line"),
    (_is_dialogue, "it is a dialogue"),
    (_has_stanzas, "its lines form paragraphs"),
    (_has_headings, "it has headings and sentences"),
    (_has_wrapped_paragraphs, "it has paragraphs that are wrapped in mid-sentence"),
)
