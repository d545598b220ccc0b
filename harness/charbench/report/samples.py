"""The samples that the page shows, with their origins or copied spans."""

from collections.abc import Mapping
from itertools import pairwise

from charbench.data.copy_detection import Span
from charbench.data.corpus import Corpus
from charbench.report.charts.styles import ChartRow
from charbench.schema.record import RunRecord
from charbench.text import escape_multiline

_MAX_SHOWN_SAMPLES = 14

Segment = tuple[str, bool]  # a substring of a passage, and whether it is copied from train


def select_samples(record: RunRecord, origins: Mapping[str, str]) -> list[tuple[str, float, str]]:
    """Return (item, loss, origin) for the first samples of `record`, in the order of sampling."""
    first_samples = zip(
        record.samples[:_MAX_SHOWN_SAMPLES], record.sample_losses[:_MAX_SHOWN_SAMPLES], strict=True
    )
    return [(item, loss, origins.get(item, "new")) for item, loss in first_samples]


def select_passages(
    rows: list[ChartRow], corpus: Corpus
) -> list[tuple[ChartRow, list[tuple[str, list[Segment]]]]]:
    """Return each row's first passage and the one with its longest copy, each with a heading.

    The result is empty if `corpus` has no passages, as in a list of items.
    """
    selected = []
    by_row = corpus.find_copies([row.records[0].samples for row in rows])
    if by_row is None:
        return []
    for row, copies in zip(rows, by_row, strict=True):
        record = row.records[0]
        most_copied = max(range(len(copies)), key=lambda index: copies[index].longest)
        headings = {most_copied: "The one with the longest copy", 0: "The first"}
        passages = [
            (
                f"{heading}; loss {record.sample_losses[index]:.2f}",
                _split_segments(record.samples[index], copies[index].spans),
            )
            for index, heading in sorted(headings.items())
        ]
        selected.append((row, passages))
    return selected


def _split_segments(passage: str, spans: list[Span]) -> list[Segment]:
    boundaries = [0, *(offset for span in spans for offset in span), len(passage)]
    return [
        (escape_multiline(passage[start:end]), index % 2 == 1)
        for index, (start, end) in enumerate(pairwise(boundaries))
    ]
