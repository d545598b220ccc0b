"""The result of `bench diff` as plain data. Every difference is row a's val loss minus row b's, in nats."""

from dataclasses import dataclass
from enum import StrEnum

from charbench.schema.record import FORMAT_VERSION
from charbench.schema.table import Verdict


class GroupKind(StrEnum):
    """A way to divide the characters of val into groups."""

    SOURCE = "source"  # remembering, copying or generalising
    CHARACTER = "character"
    POSITION = "position"  # in an item, or in a word of a text
    TRAIN_MATCH = "train_match"  # the length of the longest end of the context that occurs in train
    WINDOW_MATCH = "window_match"  # the same, earlier in the window


@dataclass(frozen=True)
class TokenGroup:
    kind: GroupKind
    label: str
    tokens: int
    loss_a: float  # the mean over these tokens and all seeds
    loss_b: float
    contribution: float  # those of one kind add up to the whole difference
    low: float  # its 95% interval
    high: float


@dataclass(frozen=True)
class Example:
    """An item or a passage on which one row gains most."""

    text: str
    difference: float  # the sum of `token_differences`; negative if row a is better
    token_differences: list[float]  # for each character, and for an item's end


@dataclass(frozen=True, kw_only=True)
class LossDifference:
    format_version: int = FORMAT_VERSION
    a: str  # the rows' labels
    b: str
    difference: float  # per character
    low: float  # its 95% interval
    high: float
    verdict: Verdict  # of a
    summary: str
    tokens: int  # those that the groups cover
    sampled_fraction: float  # of val; below 1 if it is too large for all losses to be stored
    position_unit: str  # "an item" or "a word"
    groups: list[TokenGroup]
    examples: list[Example]
    notes: list[str]

    def select_groups(self, kind: GroupKind) -> list[TokenGroup]:
        return [group for group in self.groups if group.kind is kind]
