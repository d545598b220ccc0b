"""The traits and the wording of running text."""

import unicodedata
from collections.abc import Iterator, Sequence

from charbench.analysis.forms.interface import FormPresenter, OverlapWording
from charbench.data.copy_detection import MIN_COPY_LENGTH
from charbench.data.corpus import SAMPLED_TOKENS
from charbench.schema.data_summary import DataSummary
from charbench.schema.table import Table
from charbench.text import truncate_text

_MAX_CELL_CHARACTERS = 40


class TextPresenter(FormPresenter):
    has_serial_units = True
    units_template = "stretches of {split} text"
    verdict_scope = "This holds for text like this passage."
    prediction_target = "text like this passage"
    overlap = OverlapWording(
        metric="overlap",
        axis_title="sampled characters that are copied",
        after_percentage="of what it writes is copied from train",
        no_overlap="None does: no sample has a long run from train.",
        question="What is overlap?",
        definition=(
            f"The fraction of sampled characters that lie in a run of {MIN_COPY_LENGTH} or more which train "
            "has too."
        ),
    )

    repeated_data = f"characters lie in a run of {MIN_COPY_LENGTH} or more that is also in train"
    has_origins = False
    samples_heading = "Sample"
    max_samples_per_line = 1
    scored_tokens_name = "characters"

    position_unit = "a word"
    separator_label = "between words"
    example_length = 64

    def is_separator(self, character: str) -> bool:
        return unicodedata.category(character)[0] not in "LMN"  # letters, their marks, and numbers

    def format_size(self, data: DataSummary) -> str:
        return f"{sum(data.part_tokens.values()):,} characters"

    def select_metric_columns(self, defaults: list[str], data: DataSummary) -> list[str]:
        columns = ["longest_copy" if name == "overlap_exact" else name for name in defaults]
        columns.insert(columns.index("val_loss") + 1, "bits_per_char")
        if not data.part_tokens["test"]:
            columns.remove("test_loss")
        return columns

    def explain_columns(self, table: Table) -> Iterator[str]:
        if {"overlap", "longest_copy"}.intersection(table.columns):
            yield (
                f"Overlap is the fraction of sampled characters that lie in a run of {MIN_COPY_LENGTH} or "
                "more which is also in train. The longest copy is the longest such run. For val's own text "
                f"the fraction is {table.data.val_in_train:.1%}."
            )
        if "train_loss" in table.columns and table.data.part_tokens["train"] > SAMPLED_TOKENS:
            yield "Train loss is measured on a sample of a million tokens from all over train."

    def has_multiline_items(self, alphabet: str) -> bool:
        return False

    def choose_sample_separator(self, samples: Sequence[str], alphabet: str) -> str:
        return "\n\n"

    def group_inputs(self, arguments: Sequence[str]) -> list[list[str]]:
        return [[text] for text in arguments]

    def format_scored_item(self, item: str) -> str:
        return truncate_text(item, _MAX_CELL_CHARACTERS)
