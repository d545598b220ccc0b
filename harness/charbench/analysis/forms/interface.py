"""The interface that each form of data implements for analysis, reports and commands."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from charbench.schema.data_summary import DataSummary
from charbench.schema.table import Table


@dataclass(frozen=True, kw_only=True)
class OverlapWording:
    """How the HTML report presents the overlap between samples and train."""

    metric: str  # the attribute of `Row` that the chart plots
    axis_title: str
    after_percentage: str  # completes "mlp: 12.5% ..."
    no_overlap: str  # the answer if every row's overlap is 0
    question: str
    definition: str  # the answer to `question`


class FormPresenter(ABC):
    """The traits and the wording of one `DataForm`."""

    # Verdicts
    has_serial_units: ClassVar[bool]  # neighbouring scoring units may be correlated
    units_template: ClassVar[str]  # names the scoring units of `{split}`
    verdict_scope: ClassVar[str | None]  # a sentence that is appended to the verdict
    prediction_target: ClassVar[str]  # completes "it predicts ... best"
    overlap: ClassVar[OverlapWording]
    repeated_data: ClassVar[str]  # completes "Of the new data, 12.5% of the ..."

    # Samples and scores
    has_origins: ClassVar[bool]  # each sample is in train, held out or new
    samples_heading: ClassVar[str]  # completes "... of mlp:" under a table
    max_samples_per_line: ClassVar[int | None]  # None means as many as fit
    scored_tokens_name: ClassVar[str]  # what `bench score` averages the loss over

    # `bench diff`
    position_unit: ClassVar[str]  # completes "position 3 of ..."
    separator_label: ClassVar[str]  # for the tokens that have no such position
    example_length: ClassVar[int]  # in characters; an item is never divided

    @abstractmethod
    def is_separator(self, character: str) -> bool:
        """Return True if `character` ends a `position_unit`. The boundary always does."""

    @abstractmethod
    def format_size(self, data: DataSummary) -> str:
        """Return the size of `data` with its unit."""

    @abstractmethod
    def select_metric_columns(self, defaults: list[str], data: DataSummary) -> list[str]:
        """Adapt `defaults`, the metric columns that are shown without `--columns`, to `data`."""

    @abstractmethod
    def explain_columns(self, table: Table) -> Iterator[str]:
        """Yield notes on the columns of `table` whose meaning depends on the form."""

    @abstractmethod
    def has_multiline_items(self, alphabet: str) -> bool:
        """Return True if data with `alphabet` has items of several lines, which are shown whole."""

    @abstractmethod
    def choose_sample_separator(self, samples: Sequence[str], alphabet: str) -> str:
        """Return the text between `samples` in the output of `bench sample`."""

    @abstractmethod
    def group_inputs(self, arguments: Sequence[str]) -> list[list[str]]:
        """Group the ITEM arguments of `bench score`. Each group is read as one data source."""

    @abstractmethod
    def format_scored_item(self, item: str) -> str:
        """Return the table cell that identifies `item` in the output of `bench score`."""
