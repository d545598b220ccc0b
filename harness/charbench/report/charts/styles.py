"""The name and the style of each row, which are the same in every chart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

from charbench.schema.record import RunRecord
from charbench.schema.table import Row
from charbench.text import escape_controls

# The first six are Okabe and Ito's, a colour-blind-safe palette. All are visible on white and black.
_COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#808080", "#9c7a36", "#8f62c9", "#97ad1e"),
)
_MARKERS_AND_DASHES = (  # a marker is an SVG path from -1 to 1
    ("M-1,0A1,1 0 1 0 1,0A1,1 0 1 0-1,0Z", (1, 0)),
    ("M-.9,-.9H.9V.9H-.9Z", (7, 3)),
    ("M0,-1.1L1.1,.9H-1.1Z", (2, 2)),
    ("M0,-1.2L1.2,0L0,1.2L-1.2,0Z", (8, 2, 2, 2)),
    ("M0,1.1L1.1,-.9H-1.1Z", (3, 6)),
    ("M-.4,-1H.4V-.4H1V.4H.4V1H-.4V.4H-1V-.4H-.4Z", (14, 3)),
    ("M-1.1,0L.9,1.1V-1.1Z", (8, 2, 2, 2, 2, 2)),
    ("M1.1,0L-.9,1.1V-1.1Z", (2, 2, 2, 7)),
    ("M-1,-1H1L-1,1H1Z", (12, 8)),
    ("M-.45,-1.2H.45V1.2H-.45Z", (5, 2, 5, 7)),
)
MAX_STYLES = len(_COLORS) * len(_MARKERS_AND_DASHES)

_INVALID_XML_PATTERN = re.compile("[\ufffe\uffff]")


@dataclass(frozen=True)
class SeriesStyle:
    color: str
    marker: str
    dash: tuple[int, ...]


@dataclass(frozen=True)
class ChartRow:
    """A finished row with its runs' records, its unique name and its style."""

    row: Row
    records: list[RunRecord]
    name: str  # the value of the field `row`, which no other row has
    style: SeriesStyle


def build_chart_rows(rows: Sequence[tuple[Row, list[RunRecord]]]) -> list[ChartRow]:
    chart_rows = []
    name_counts: Counter[str] = Counter()
    names = map(escape_for_svg, _abbreviate_labels([row for row, _ in rows]))
    for (row, records), name, style in zip(rows, names, _cycle_styles(), strict=False):
        name_counts[name] += 1
        # Number duplicate names, or the points of both rows would be joined into one line.
        chart_rows.append(
            ChartRow(row, records, f"{name} ({name_counts[name]})" if name_counts[name] > 1 else name, style)
        )
    return chart_rows


def get_row_styles(rows: Iterable[ChartRow]) -> dict[str, SeriesStyle]:
    return {row.name: row.style for row in rows}


def assign_styles(names: Iterable[str]) -> dict[str, SeriesStyle]:
    """Assign a style to each distinct name. Pass user text through `escape_for_svg`, here and in data."""
    return dict(zip(dict.fromkeys(names), _cycle_styles(), strict=False))


def escape_for_svg(text: str) -> str:
    """Replace each character that SVG cannot contain or display with its escape sequence."""
    return _INVALID_XML_PATTERN.sub(lambda match: ascii(match[0])[1:-1], escape_controls(text))


def _cycle_styles() -> Iterator[SeriesStyle]:
    """Cycle through all colours, and repeat that with each other marker and dash pattern."""
    return cycle(
        SeriesStyle(color, marker, dash) for marker, dash in _MARKERS_AND_DASHES for color in _COLORS
    )


def _abbreviate_labels(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the labels of `rows`, with "…" replacing the options that all variants of a model share."""
    options_by_model = defaultdict(set)
    for row in rows:
        options_by_model[row.model].add(frozenset(row.variant.split(":")[1:]))
    for row in rows:
        variants = options_by_model[row.model]
        shared = frozenset.intersection(*variants) if len(variants) > 1 else frozenset()
        if shared and not row.display_name:
            distinct_options = [option for option in row.variant.split(":")[1:] if option not in shared]
            yield row.label.replace(row.variant, ":".join([row.model, "…", *distinct_options]), 1)
        else:
            yield row.label
