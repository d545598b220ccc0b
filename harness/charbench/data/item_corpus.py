"""A corpus whose splits are lists of items."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import ClassVar

from charbench.data.arrays import Ints, Tokens
from charbench.data.context_window import ContextWindow
from charbench.data.corpus import Corpus, DatasetSplit
from charbench.data.items import ItemList
from charbench.schema.spec import DataForm, RunSpec


@dataclass(frozen=True, eq=False)
class ItemCorpus(Corpus):
    """A corpus of items, whose order does not depend on their order in the file."""

    form: ClassVar[DataForm] = DataForm.ITEMS
    end_tokens: ClassVar[tuple[int, ...]] = (0,)
    train: ItemList
    val: ItemList
    test: ItemList

    @property
    def max_item_length(self) -> int:
        """The number of predictions in the longest item of any split."""
        return max(split.max_length for split in (self.train, self.val, self.test))

    def make_window(self, length: int | None, stride: int | None, is_limit: bool) -> ContextWindow:
        """Derive the default `length` from train alone, so that no held-out item changes a model's size."""
        length = length or self.train.max_length
        return ContextWindow(length, max(1, length // 2) if is_limit else None)

    def find_max_length(self, spec: RunSpec) -> int:
        return spec.max_length or self.max_item_length

    def decode_units(self, split: DatasetSplit) -> list[str]:
        return self.tokenizer.decode(split.tokens).split("\0")[:-1]

    def iter_tokenizer_inputs(self, split: DatasetSplit) -> Iterable[str]:
        return self.decode_units(split)

    def split_tokenizer_input(self, text: str) -> Iterable[str]:
        return [text]

    def get_train_set(self) -> Set[str]:
        return frozenset(self.decode_units(self.train))

    def find_copies(self, samples_by_run: Sequence[Sequence[str]]) -> None:
        return None

    def map_item_origins(self) -> dict[str, str]:
        origins = ((self.val, "held out"), (self.test, "held out"), (self.train, "in train"))
        return {text: origin for split, origin in origins for text in self.decode_units(split)}

    def take_inspection_subset(self) -> Corpus:
        return self

    def to_in_memory(self) -> Corpus:
        return self

    def _get_counts(self, split: DatasetSplit) -> Ints:
        return split.units.counts

    def _reencode_split(self, split: DatasetSplit, tokens: Tokens, widths: Ints | None) -> DatasetSplit:
        return ItemList(tokens, split.units.counts, widths)
