"""A corpus whose splits are running texts."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from charbench.data.arrays import Ints, Tokens
from charbench.data.context_window import ContextWindow
from charbench.data.copy_detection import CopiedSpans, find_copies
from charbench.data.corpus import Corpus, DatasetSplit
from charbench.data.running_text import RunningText
from charbench.data.tokenizers import ENCODE_CHUNK_SIZE, CharacterTokenizer
from charbench.schema.spec import DEFAULT_BLOCK, DataForm, RunSpec

_INSPECTION_TOKENS = 2**16
_PASSAGE_LENGTH = 2**16  # characters passed to a tokenizer at a time
_LAST_BREAK_PATTERN = re.compile(r".*\S(?=\n)|.*\S(?=\s)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class TextCorpus(Corpus):
    form: ClassVar[DataForm] = DataForm.TEXT
    end_tokens: ClassVar[tuple[int, ...]] = ()
    train: RunningText
    val: RunningText
    test: RunningText

    def make_window(self, length: int | None, stride: int | None, is_limit: bool) -> ContextWindow:
        length = length or self.to_token_count(DEFAULT_BLOCK)
        return ContextWindow(length, stride or max(1, length // 2))

    def find_max_length(self, spec: RunSpec) -> int:
        return spec.max_length or self.to_token_count(spec.block or DEFAULT_BLOCK)

    def decode_units(self, split: DatasetSplit) -> list[str]:
        text, units = self.tokenizer.decode(split.tokens), split.units
        return [
            text[start : start + length] for start, length in zip(units.starts, units.lengths, strict=True)
        ]

    def iter_tokenizer_inputs(self, split: DatasetSplit) -> Iterable[str]:
        return _iter_passages(
            self.tokenizer.decode(chunk.tokens) for chunk in split.iter_chunks(_PASSAGE_LENGTH)
        )

    def split_tokenizer_input(self, text: str) -> Iterable[str]:
        starts = range(0, len(text), _PASSAGE_LENGTH)
        return _iter_passages(text[start : start + _PASSAGE_LENGTH] for start in starts)

    def get_train_set(self) -> Set[str]:
        return _LazyTextSet(self)

    def find_copies(self, samples_by_run: Sequence[Sequence[str]]) -> list[list[CopiedSpans]]:
        characters = CharacterTokenizer(self.tokenizer.alphabet)
        encoded = [characters.encode_text(sample) for samples in samples_by_run for sample in samples]
        copies = iter(find_copies(self.train.tokens, encoded))
        return [[next(copies) for _ in samples] for samples in samples_by_run]

    def map_item_origins(self) -> dict[str, str]:
        return {}

    def take_inspection_subset(self) -> Corpus:
        return self.take_subset(_INSPECTION_TOKENS)

    def to_in_memory(self) -> Corpus:
        return self.replace_splits([split.replace_tokens(split.tokens) for split in self.splits.values()])

    def _get_counts(self, split: DatasetSplit) -> Ints:
        return np.zeros(0, np.int64)

    def _reencode_split(self, split: DatasetSplit, tokens: Tokens, widths: Ints | None) -> DatasetSplit:
        return RunningText.from_tokens(tokens, widths)


def _iter_passages(chunks: Iterable[str]) -> Iterator[str]:
    """Yield the text of `chunks`, divided before a line break or else a space, which few tokens span."""
    pending = ""
    for chunk in chunks:
        pending += chunk
        if len(pending) >= _PASSAGE_LENGTH:
            match = _LAST_BREAK_PATTERN.match(pending)
            end = match.end() if match else len(pending)
            yield pending[:end]
            pending = pending[end:]
    if pending:
        yield pending


class _LazyTextSet(Set[str]):
    """A set whose only element is the training text, which is decoded only if a metric reads it."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus

    @cached_property
    def _text(self) -> str:
        return "".join(
            self._corpus.tokenizer.decode(chunk.tokens)
            for chunk in self._corpus.train.iter_chunks(ENCODE_CHUNK_SIZE)
        )

    @classmethod
    def _from_iterable(cls, items: Iterable[Any]) -> frozenset[Any]:
        return frozenset(items)

    def __contains__(self, item: object) -> bool:
        return item == self._text

    def __iter__(self) -> Iterator[str]:
        yield self._text

    def __len__(self) -> int:
        return 1
