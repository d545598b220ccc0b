"""The interfaces of a corpus and its splits, which hide whether the data is a list or a running text.

`item_corpus.py` and `items.py` implement them for a list; `text_corpus.py` and `running_text.py` for a text.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Set
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from charbench.data.arrays import Floats, Ints, Tokens
from charbench.data.context_window import ContextWindow
from charbench.data.copy_detection import CopiedSpans
from charbench.data.tokenizers import Tokenizer
from charbench.schema.spec import DataForm, RunSpec

SAMPLED_TOKENS = 2**20
"""The sample size, in tokens, for a metric that may be estimated from a sample of a text."""


@dataclass(frozen=True)
class ScoringUnits:
    """The segments of a split that count as independent observations. In a list, each distinct item is one.

    Lengths are in characters, so they are the same for every tokenizer. An item's end counts as a character.
    """

    starts: Ints
    lengths: Ints
    counts: Ints  # the number of occurrences of each unit

    def compute_positions(self) -> Ints:
        """Return each character's position within its unit."""
        return np.arange(self.lengths.sum()) - np.repeat(self.starts, self.lengths)

    def sum_losses(self, character_losses: Floats) -> Floats:
        """Return the summed loss of each unit."""
        return np.add.reduceat(character_losses, self.starts)

    def compute_mean_loss(self, totals: Floats) -> float:
        """Return the mean loss per character, repeats included, from the summed loss of each unit."""
        return float(totals @ self.counts) / int(self.lengths @ self.counts)


class ScoringSequences(Protocol):
    """A split divided into the rows on which a sequence model is scored. In a list, each item is one row."""

    @property
    def starts(self) -> Ints:
        """The index, in the split's tokens, of the first target of each sequence."""

    @property
    def lengths(self) -> Ints: ...

    def gather_padded(self, index: Ints, length: int) -> tuple[Ints, Ints]:
        """Return (N, length) inputs and targets of the sequences at `index`. A target of -1 is not scored."""


class DatasetSplit(Protocol):
    """The train, val or test split. Every entry of `tokens` is one prediction."""

    @property
    def tokens(self) -> Tokens: ...

    @property
    def token_count(self) -> int:
        """The number of predictions in one epoch, repeats included."""

    @property
    def units(self) -> ScoringUnits: ...

    def to_character_losses(self, token_losses: Floats) -> Floats:
        """Convert losses per token to losses per character."""

    def make_sequences(self, window: ContextWindow) -> ScoringSequences:
        """Divide the split into the rows on which a sequence model with `window` is scored."""

    def gather_contexts(self, context: int, index: Ints | None = None) -> Tokens:
        """Return the (N, context) tokens before each token, or each one at `index`, left-padded with 0."""

    def build_examples(self, context: int) -> tuple[Ints, Ints]:
        """Return the contexts and targets of all tokens, as a count model's `fit` takes them."""

    def get_prefix(self, index: int) -> Tokens:
        """Return the tokens between the preceding boundary and the token at `index`."""

    def replace_tokens(self, tokens: Tokens) -> DatasetSplit:
        """Return a split of the same type and token widths that holds `tokens`."""

    def expand_repeats(self) -> DatasetSplit:
        """Return the split with one copy of a unit for each occurrence, as training needs."""

    def drop_repeats(self) -> DatasetSplit:
        """Return the split with the count of every unit set to 1."""

    def iter_chunks(self, size: int) -> Iterator[DatasetSplit]:
        """Yield consecutive chunks of about `size` tokens, whose losses equal those in the full split."""

    def sample_chunks(self, size: int) -> Sequence[DatasetSplit]:
        """Return a representative sample of a text, about `size` tokens in total.

        A list is returned whole.
        """

    def take_fraction(self, fraction: float) -> DatasetSplit:
        """Return that fraction of a list's distinct items, or of a text. Smaller ones are nested in it."""

    def take_subset(self, size: int, min_length: int = 0) -> DatasetSplit:
        """Return about the first `size` tokens as a separate split.

        It includes a list's longest item, or at least `min_length` tokens of a text.
        """


@dataclass(frozen=True, eq=False)
class Corpus(ABC):
    """The three splits of a data set, encoded by one tokenizer."""

    form: ClassVar[DataForm]
    end_tokens: ClassVar[tuple[int, ...]]  # appended to each input of a tokenizer

    tokenizer: Tokenizer
    train: DatasetSplit
    val: DatasetSplit
    test: DatasetSplit  # may be empty
    _: KW_ONLY
    tokens_per_character: float = 1.0  # in train; converts budgets, batch sizes and block lengths

    @property
    def vocab_size(self) -> int:
        return self.tokenizer.vocab_size

    @property
    def splits(self) -> dict[str, DatasetSplit]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.tokenizer.fingerprint)
        for split in self.splits.values():
            counts = self._get_counts(split)
            for array in (np.array([len(split.tokens), len(counts)]), split.tokens, counts):
                digest.update(np.ascontiguousarray(array).data)
        if self.tokens_per_character != 1:
            digest.update(repr(self.tokens_per_character).encode())
        return digest.hexdigest()[:24]

    def to_token_count(self, characters: int) -> int:
        return max(1, round(characters * self.tokens_per_character))

    def replace_splits(self, splits: Sequence[DatasetSplit]) -> Corpus:
        """Return a copy that uses `splits`, which must hold the same tokens, and keeps a cached digest."""
        replica = copy(self)
        vars(replica).update(zip(self.splits, splits, strict=True))
        return replica

    def reencode(self, tokenizer: Tokenizer, encoded: Sequence[Tokens]) -> Corpus:
        """Return this character-level corpus with the tokens that `tokenizer` gives for each split."""
        pairs = zip(self.splits.values(), encoded, strict=True)
        train, val, test = (self._reencode_split(split, tokens, tokenizer.widths) for split, tokens in pairs)
        ratio = train.token_count / self.train.token_count
        return type(self)(tokenizer, train, val, test, tokens_per_character=ratio)

    def take_subset(self, size: int, min_length: int = 0) -> Corpus:
        train, val, test = (split.take_subset(size, min_length) for split in self.splits.values())
        return replace(self, train=train, val=val, test=test)

    def take_train_fraction(self, fraction: float) -> Corpus:
        """Return this character-level corpus with `fraction` of its train."""
        return self if fraction == 1 else replace(self, train=self.train.take_fraction(fraction))

    def count_train_tokens(self) -> Ints:
        """Return the count of each token in train's distinct items, or in a sample of a long text."""
        chunks = self.train.sample_chunks(SAMPLED_TOKENS)
        return np.sum([np.bincount(chunk.tokens, minlength=self.vocab_size) for chunk in chunks], axis=0)

    @abstractmethod
    def make_window(self, length: int | None, stride: int | None, is_limit: bool) -> ContextWindow:
        """Return a sequence model's window, in tokens. None selects the default for this data.

        `is_limit` is True for a model that cannot take an input longer than the window.
        """

    @abstractmethod
    def find_max_length(self, spec: RunSpec) -> int:
        """Return the `max_length` that the factory of a run on this corpus got. Release 0.2.0 stored none."""

    @abstractmethod
    def decode_units(self, split: DatasetSplit) -> list[str]:
        """Return the text of each unit of `split`."""

    @abstractmethod
    def iter_tokenizer_inputs(self, split: DatasetSplit) -> Iterable[str]:
        """Yield the text of `split` as the strings that are passed to a tokenizer."""

    @abstractmethod
    def split_tokenizer_input(self, text: str) -> Iterable[str]:
        """Divide a new item or text into tokenizer inputs, at the same positions as a stored one."""

    @abstractmethod
    def get_train_set(self) -> Set[str]:
        """Return train's distinct items. A running text is one item."""

    @abstractmethod
    def find_copies(self, samples_by_run: Sequence[Sequence[str]]) -> list[list[CopiedSpans]] | None:
        """Return the spans that each sample copies from train, or None if only whole items are copies."""

    @abstractmethod
    def map_item_origins(self) -> dict[str, str]:
        """Map each item to `in train` or `held out`. A running text has no items."""

    @abstractmethod
    def take_inspection_subset(self) -> Corpus:
        """Return a subset that suffices to check a model or count its costs, and is cheap to serialize."""

    @abstractmethod
    def to_in_memory(self) -> Corpus:
        """Return the corpus without references to mapped files, for another machine."""

    @abstractmethod
    def _get_counts(self, split: DatasetSplit) -> Ints:
        """Return the repeat counts that are part of the digest."""

    @abstractmethod
    def _reencode_split(self, split: DatasetSplit, tokens: Tokens, widths: Ints | None) -> DatasetSplit: ...
