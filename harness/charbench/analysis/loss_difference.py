"""The decomposition of two rows' difference in val loss over groups of characters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from charbench.analysis.forms import get_presenter
from charbench.analysis.row_comparison import compare_two_rows
from charbench.analysis.statistics import DifferenceEstimator, build_loss_sample
from charbench.analysis.table_verdicts import choose_verdict_split
from charbench.analysis.token_groups import Grouping, group_tokens
from charbench.analysis.verdict_text.difference import describe_difference
from charbench.data.arrays import Floats, Ints
from charbench.data.corpus import Corpus, ScoringUnits
from charbench.data.token_losses import TokenLosses
from charbench.errors import InputError
from charbench.schema.difference import Example, GroupKind, LossDifference, TokenGroup
from charbench.schema.spec import DEFAULT_TOKENIZER
from charbench.schema.table import Row, Table

_MAX_GROUPS = 200  # of one kind; the characters that contribute least beyond these are merged
_MERGED_LABEL = "(others)"
_EXAMPLES_PER_ROW = 8


@dataclass(frozen=True)
class RowLosses:
    """A row's stored val losses, with one entry for each seed."""

    row: Row
    by_unit: Sequence[Floats]
    by_token: Sequence[TokenLosses]


@dataclass(frozen=True)
class _TokenSample:
    """The characters of val whose losses are stored."""

    units: ScoringUnits  # with the lengths that are stored
    losses: list[Floats]  # for each of the two rows: (seeds, tokens)
    is_serial: bool

    @cached_property
    def weights(self) -> Ints:
        """The number of occurrences of each token's item."""
        return np.repeat(self.units.counts, self.units.lengths)

    @cached_property
    def differences(self) -> Floats:
        return self.losses[0].mean(0) - self.losses[1].mean(0)


def explain_difference(table: Table, sides: Sequence[RowLosses], corpus: Corpus) -> LossDifference:
    """Return where the val loss of the first of two `sides` differs from that of the second."""
    units, stored, presenter = corpus.val.units, sides[0].by_token[0], get_presenter(corpus.form)
    if len(units.lengths) < 2:
        raise InputError(f"a diff needs at least two {presenter.units_template.format(split='val')}")
    first, second = (side.row for side in sides)
    whole = compare_two_rows([first, second], [np.stack(side.by_unit) for side in sides], units, corpus.form)
    sampled_units = ScoringUnits(stored.starts, stored.lengths, units.counts[: len(stored.lengths)])
    losses = [_calibrate_losses(side, units, sampled_units) for side in sides]
    sample, targets = (
        _TokenSample(sampled_units, losses, presenter.has_serial_units),
        stored.list_indexes(units),
    )
    groups = [
        group
        for kind, grouping in group_tokens(corpus, table.data, targets).items()
        for group in _estimate_contributions(kind, _limit_groups(grouping, sample), sample)
    ]
    token_count = int(sample.weights.sum())
    sampled_fraction = token_count / int(units.lengths @ units.counts)
    text = corpus.tokenizer.decode(corpus.val.tokens[targets])
    return LossDifference(
        a=first.label,
        b=second.label,
        difference=whole.difference,
        low=whole.low,
        high=whole.high,
        verdict=whole.verdict,
        summary=describe_difference(first.label, second.label, whole, groups, presenter.position_unit),
        tokens=token_count,
        sampled_fraction=sampled_fraction,
        position_unit=presenter.position_unit,
        groups=groups,
        examples=list(_select_examples(text, sample, presenter.example_length)),
        notes=list(_collect_notes(table, [first, second], sampled_fraction)),
    )


def _calibrate_losses(side: RowLosses, units: ScoringUnits, sampled_units: ScoringUnits) -> Floats:
    """Return (seeds, tokens) losses, shifted so that each seed's mean is exactly its loss on all of val."""
    return np.stack(
        [
            stored.values
            + units.compute_mean_loss(by_unit)
            - sampled_units.compute_mean_loss(sampled_units.sum_losses(stored.values))
            for by_unit, stored in zip(side.by_unit, side.by_token, strict=True)
        ]
    )


def _limit_groups(grouping: Grouping, sample: _TokenSample) -> Grouping:
    if len(grouping.labels) <= _MAX_GROUPS:
        return grouping
    totals = np.bincount(grouping.group_indexes, sample.differences * sample.weights, len(grouping.labels))
    kept = np.sort(np.argsort(-np.abs(totals), kind="stable")[: _MAX_GROUPS - 1])
    new_indexes = np.full(len(totals), len(kept))
    new_indexes[kept] = np.arange(len(kept))
    return Grouping(
        [*(grouping.labels[index] for index in kept.tolist()), _MERGED_LABEL],
        new_indexes[grouping.group_indexes],
    )


def _estimate_contributions(
    kind: GroupKind, grouping: Grouping, sample: _TokenSample
) -> Iterator[TokenGroup]:
    """Yield each non-empty group. A contribution is the difference in a loss that is 0 outside the group."""
    units, weights = sample.units, sample.weights
    unit_indexes, total_weight = np.repeat(np.arange(len(units.lengths)), units.lengths), weights.sum()
    for index, label in enumerate(grouping.labels):
        members = np.flatnonzero(grouping.group_indexes == index)
        if not len(members):
            continue
        row_samples = []
        for losses in sample.losses:
            by_unit = [
                np.bincount(unit_indexes[members], values, len(units.lengths))
                for values in losses[:, members]
            ]
            row_samples.append(
                build_loss_sample(np.stack(by_unit), units.counts, units.lengths, sample.is_serial)
            )
        estimate = DifferenceEstimator(row_samples).estimate_differences(np.array([0]), np.array([1]))
        value, margin, count = (
            float(estimate.value[0]),
            float(estimate.margin[0]),
            int(weights[members].sum()),
        )
        loss_a, loss_b = (float(row_sample.mean * total_weight / count) for row_sample in row_samples)
        yield TokenGroup(kind, label, count, loss_a, loss_b, value, value - margin, value + margin)


def _select_examples(text: str, sample: _TokenSample, max_length: int) -> Iterator[Example]:
    """Yield the segments of `text` on which the first row gains most, and then those of the second."""
    differences = sample.differences
    starts = np.flatnonzero(sample.units.compute_positions() % max_length == 0)
    ends, totals = np.append(starts[1:], len(differences)), np.add.reduceat(differences, starts)
    for sign in (1, -1):
        for index in np.argsort(sign * totals, kind="stable")[:_EXAMPLES_PER_ROW]:
            if sign * round(totals[index], 4) < 0:
                segment = slice(starts[index], ends[index])
                by_token = differences[segment].round(4).tolist()
                yield Example(text[segment].removesuffix("\0"), float(totals[index]), by_token)


def _collect_notes(table: Table, rows: list[Row], sampled_fraction: float) -> Iterator[str]:
    yield from (f"Data: {source}" for source in table.data.sources)
    if any(row.seeds == 1 and not row.is_count_model for row in rows):
        yield "With one seed, the intervals cover only the choice of val."
    if sampled_fraction < 1:
        yield (
            f"The groups are estimated from {sampled_fraction:.1%} of val, and adjusted to add up to the "
            "difference on all of it."
        )
    if any(row.tokenizer != DEFAULT_TOKENIZER for row in rows):
        yield "A token of several characters divides its loss equally among them, which blurs the groups."
    if choose_verdict_split(table) == "test":
        yield "Settings or weights were selected on val, so the table's own verdicts use test."
