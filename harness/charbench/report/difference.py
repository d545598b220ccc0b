"""Rendering of the result of `bench diff`, in each format and for the HTML report."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields

from charbench.analysis.verdict_text.difference import format_group_label
from charbench.report.grid import (
    Grid,
    escape_markdown,
    format_csv,
    format_json,
    format_latex_comments,
    format_markdown_list,
)
from charbench.report.terminal import fit_grid, wrap_lines
from charbench.schema.checksum import add_checksum
from charbench.schema.difference import Example, GroupKind, LossDifference, TokenGroup
from charbench.text import escape_multiline, truncate_text

_MAX_SHOWN_CHARACTERS = 10
_MAX_EXAMPLE_LENGTH = 64  # in a table's cell
_SATURATED_NATS = 3.0  # the difference at one character that gets the full colour
_TITLES = {
    GroupKind.SOURCE: "By where the character could be looked up",
    GroupKind.CHARACTER: "By character",
    GroupKind.POSITION: "By position in {unit}",
    GroupKind.TRAIN_MATCH: "By how many characters of the context occur in train",
    GroupKind.WINDOW_MATCH: "By how many characters of the context occur earlier in the window",
}
_SOURCE_DEFINITION = (
    "Remembering: the longest end of the context that train has is followed there by this character. "
    "Copying: a longer one occurs earlier in the window, and is followed by it. Generalising: neither."
)


def render_difference(difference: LossDifference, format: str) -> str:
    if format == "json":
        return add_checksum(
            format_json({field.name: getattr(difference, field.name) for field in fields(LossDifference)})
        )
    if format == "csv":
        return format_csv([field.name for field in fields(TokenGroup)], list(map(astuple, difference.groups)))
    sections = [(format_title(difference, kind), _build_group_grid(difference, kind)) for kind in GroupKind]
    sections += ((title, _build_example_grid(examples)) for title, examples in divide_examples(difference))
    notes = list(collect_difference_notes(difference))
    if format == "latex":
        paragraphs = [f"{format_latex_comments([title])}\n{grid.render(format)}" for title, grid in sections]
        paragraphs.append(format_latex_comments([difference.summary, *notes]))
    elif format == "markdown":
        paragraphs = [f"**{escape_markdown(title)}**\n\n{grid.render(format)}" for title, grid in sections]
        paragraphs += [escape_markdown(difference.summary), format_markdown_list(notes)]
    else:
        paragraphs = [f"{wrap_lines([title])}:\n{fit_grid(grid)}" for title, grid in sections]
        paragraphs += [wrap_lines([difference.summary]), wrap_lines(notes)]
    return "\n\n".join(paragraphs)


def format_title(difference: LossDifference, kind: GroupKind) -> str:
    return _TITLES[kind].format(unit=difference.position_unit)


def collect_difference_notes(difference: LossDifference) -> Iterator[str]:
    yield (
        f"A contribution is in nats a character of val, and negative where {difference.a} is better. Those "
        "of one kind add up to the whole difference."
    )
    yield "Each interval is for its own group, so among many groups a few exclude 0 by chance."
    yield _SOURCE_DEFINITION
    yield from difference.notes


def select_shown_groups(difference: LossDifference, kind: GroupKind) -> list[TokenGroup]:
    """Return the groups of `kind`, but of the characters only those that contribute most."""
    groups = difference.select_groups(kind)
    if kind is not GroupKind.CHARACTER:
        return groups
    largest = sorted(groups, key=lambda group: -abs(group.contribution))[:_MAX_SHOWN_CHARACTERS]
    return sorted(largest, key=lambda group: group.contribution)


def _build_group_grid(difference: LossDifference, kind: GroupKind) -> Grid:
    shown = select_shown_groups(difference, kind)
    rows = [
        [
            format_group_label(group),
            f"{group.tokens / difference.tokens:.1%}",
            f"{group.loss_a:.3f}",
            f"{group.loss_b:.3f}",
            f"{group.contribution:+.4f}",
            f"{group.low:+.4f} to {group.high:+.4f}",
        ]
        for group in shown
    ]
    if others := [group for group in difference.select_groups(kind) if group not in shown]:
        fraction = sum(group.tokens for group in others) / difference.tokens
        contribution = sum(group.contribution for group in others)
        rows.append([f"{len(others)} more", f"{fraction:.1%}", "", "", f"{contribution:+.4f}", ""])
    loss_headers = [f"loss of\n{truncate_text(name, 22)}" for name in (difference.a, difference.b)]
    return Grid(["group", "of val", *loss_headers, "contribution", "95% interval"], rows, "lrrrrr")


def divide_examples(difference: LossDifference) -> Iterator[tuple[str, list[Example]]]:
    """Yield a title and the examples for each row that wins on any."""
    for name, sign in ((difference.a, -1), (difference.b, 1)):
        if examples := [example for example in difference.examples if sign * example.difference > 0]:
            yield f"Where {name} wins most", examples


def _build_example_grid(examples: Sequence[Example]) -> Grid:
    rows = [
        [f"{abs(example.difference):.1f}", truncate_text(example.text, _MAX_EXAMPLE_LENGTH)]
        for example in examples
    ]
    return Grid(["nats", "text"], rows, "rl")


@dataclass(frozen=True)
class ColoredCharacter:
    text: str
    side: str  # the row that predicts it better: "a" or "b"
    strength: int  # of its colour, in percent
    difference: float


def color_characters(example: Example) -> Iterator[ColoredCharacter]:
    """Yield the characters of `example`, with visible symbols for a line break and for an item's end."""
    symbols = ("↵\n" if character == "\n" else escape_multiline(character) for character in example.text)
    for symbol, value in zip([*symbols, "·"], example.token_differences, strict=False):
        strength = round(100 * min(1, abs(value) / _SATURATED_NATS))
        yield ColoredCharacter(symbol, "a" if value < 0 else "b", strength, value)
