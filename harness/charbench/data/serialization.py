"""Converting a corpus to named arrays and back."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from charbench.data.arrays import Tokens
from charbench.data.corpus import Corpus
from charbench.data.item_corpus import ItemCorpus
from charbench.data.items import ItemList
from charbench.data.running_text import RunningText, mmap_tokens
from charbench.data.text_corpus import TextCorpus
from charbench.data.tokenizers import CharacterTokenizer, Tokenizer, Vocabulary

_SPLIT_NAMES = ("train", "val", "test")


def serialize_corpus(corpus: Corpus) -> tuple[dict[str, NDArray[Any]], dict[str, Tokens]]:
    """Return the arrays of the corpus's main file, and the arrays to memory-map, keyed by split name."""
    tokenizer = corpus.tokenizer
    arrays: dict[str, NDArray[Any]] = {"alphabet": np.frombuffer(tokenizer.alphabet.encode(), np.uint8)}
    if isinstance(tokenizer, Vocabulary):
        arrays["vocabulary"] = np.frombuffer(msgspec.json.encode(tokenizer), np.uint8)
        arrays["tokens_per_character"] = np.array([corpus.tokens_per_character])
    if isinstance(corpus, TextCorpus):
        return arrays, {name: split.tokens for name, split in corpus.splits.items()}
    for name, split in corpus.splits.items():
        arrays |= {f"{name}/tokens": split.tokens, f"{name}/counts": split.units.counts}
    return arrays, {}


def deserialize_corpus(arrays: Mapping[str, NDArray[Any]], get_mapped_path: Callable[[str], Path]) -> Corpus:
    """Invert `serialize_corpus`. `get_mapped_path` takes the name of a split."""
    tokenizer: Tokenizer = CharacterTokenizer(arrays["alphabet"].tobytes().decode())
    ratio = 1.0
    if "vocabulary" in arrays:
        tokenizer = msgspec.json.decode(arrays["vocabulary"].tobytes(), type=Vocabulary)
        ratio = float(arrays["tokens_per_character"][0])
    widths = tokenizer.widths
    if "train/counts" in arrays:
        lists = (
            ItemList(arrays[f"{name}/tokens"], arrays[f"{name}/counts"], widths) for name in _SPLIT_NAMES
        )
        return ItemCorpus(tokenizer, *lists, tokens_per_character=ratio)
    texts = (
        RunningText.from_tokens(mmap_tokens(path), widths, path)
        for path in map(get_mapped_path, _SPLIT_NAMES)
    )
    return TextCorpus(tokenizer, *texts, tokens_per_character=ratio)
