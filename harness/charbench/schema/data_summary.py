"""The description of a table's data, as plain data."""

from dataclasses import dataclass

from charbench.schema.spec import DataForm
from charbench.text import truncate_text

NEW_VAL_SPLIT = "new val"
"""The `DataSummary.split` of a table that `bench eval --on` has made."""

_ITEM_SPLIT_LABELS = {
    NEW_VAL_SPLIT: "the models' train, with the new data as val",
    "distinct": "80/10/10 by distinct item",
    "lecture": "80/10/10 by line, as the lectures shuffle",
    "ordered": "the first 80% against the rest",
    "given": "as given",
    "given test": "as given, with 10% of train's distinct items as val",
}
_TEXT_SPLIT_LABELS = {
    NEW_VAL_SPLIT: "the models' train, with the new data as val",
    "in order": "90/5/5 in order",
    "ordered": "the first 90% against the rest",
    "given": "as given",
    "given test": "as given, with the last 5% of train as val",
}


@dataclass(frozen=True)
class DataSummary:
    """The sizes and the origin of a data set.

    Each split of a running text counts as one item, and its tokens are its characters.
    """

    items: int
    distinct: int
    vocab_size: int
    alphabet: str
    longest: int  # the length of the longest item, in characters
    split: str
    part_items: dict[str, int]
    part_tokens: dict[str, int]
    val_in_train: float  # the fraction of val's items, or of a text's characters, copied from train
    sources: list[str]  # how each was read, and its first items
    digest: str
    form: DataForm = DataForm.ITEMS
    block: int | None = None  # `block` and `stride` are for running text
    stride: int | None = None
    skipped_fraction: float = 0.0  # of a new val's characters, which were left out as not in `alphabet`

    def format_lines(self) -> list[str]:
        """Return the description that is printed before training and again under the table."""
        sources = [f"Data: {source}" for source in self.sources]
        alphabet = f"alphabet of {self.vocab_size - 1:,}: {truncate_text(self.alphabet, 40)}"
        describe = self._describe_text if self.form is DataForm.TEXT else self._describe_items
        return [*sources, *describe(alphabet)]

    def _describe_text(self, alphabet: str) -> list[str]:
        sizes = ", ".join(f"{count:,} {name}" for name, count in self.part_tokens.items() if count)
        return [
            f"Text: {sum(self.part_tokens.values()):,} characters; {alphabet}",
            f"Split: {_TEXT_SPLIT_LABELS[self.split]}: {sizes}",
            f"Sequence models are scored in blocks of {self.block:,} that move by {self.stride:,}.",
        ]

    def _describe_items(self, alphabet: str) -> list[str]:
        sizes = ", ".join(f"{count:,} {name}" for name, count in self.part_items.items() if count)
        split_line = f"Split: {_ITEM_SPLIT_LABELS[self.split]}: {sizes}"
        # The notes of `bench eval` state the fraction, even if it is 0.
        leaked_count = 0 if self.split == NEW_VAL_SPLIT else round(self.val_in_train * self.part_items["val"])
        if leaked_count == 1:
            split_line += "; 1 val item is also in train"
        elif leaked_count:
            split_line += f"; {leaked_count:,} val items ({self.val_in_train:.1%}) are also in train"
        return [
            f"Items: {self.items:,}, of which {self.distinct:,} are distinct; the longest has "
            f"{self.longest:,} characters; {alphabet}",
            split_line,
        ]
