"""The traits and the wording of a list of items."""

from collections.abc import Iterator, Sequence

from charbench import limits
from charbench.analysis.forms.interface import FormPresenter, OverlapWording
from charbench.schema.data_summary import DataSummary
from charbench.schema.table import Table


class ItemPresenter(FormPresenter):
    has_serial_units = False
    units_template = "distinct {split} items"
    verdict_scope = None
    prediction_target = "unseen items"
    overlap = OverlapWording(
        metric="overlap_exact",
        axis_title="samples that are training items",
        after_percentage="of its samples are training items",
        no_overlap="None does: no sample is a training item.",
        question="What are the two overlaps?",
        definition=(
            "Both are the fraction of samples that copy a training item. Drawn counts them among real "
            "samples. Exact adds up the model's probability of every training item, so luck plays no part "
            "in it."
        ),
    )

    repeated_data = "items are also in train"
    has_origins = True
    samples_heading = "Samples"
    max_samples_per_line = None
    scored_tokens_name = "characters and ends"

    position_unit = "an item"
    separator_label = "at the end"
    example_length = limits.MAX_ITEM_LENGTH + 1

    def is_separator(self, character: str) -> bool:
        return False

    def format_size(self, data: DataSummary) -> str:
        return f"{data.items:,} items"

    def select_metric_columns(self, defaults: list[str], data: DataSummary) -> list[str]:
        return defaults

    def explain_columns(self, table: Table) -> Iterator[str]:
        if {"overlap", "overlap_exact"}.intersection(table.columns):
            yield (
                "Overlap is the fraction of samples that copy a training item: as drawn, and as computed "
                "exactly."
            )

    def has_multiline_items(self, alphabet: str) -> bool:
        return "\n" in alphabet

    def choose_sample_separator(self, samples: Sequence[str], alphabet: str) -> str:
        """Return a line break, an empty line or a line of dashes: the first that no sample can contain."""
        if not self.has_multiline_items(alphabet):
            return "\n"
        lines, separator = {line.strip() for sample in samples for line in sample.split("\n")}, ""
        while separator in lines:
            separator += "---"
        return f"\n{separator}\n"

    def group_inputs(self, arguments: Sequence[str]) -> list[list[str]]:
        return [list(arguments)]

    def format_scored_item(self, item: str) -> str:
        return item
