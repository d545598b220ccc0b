"""Byte-pair encoding (Sennrich et al., 2016), through the library `tokenizers`.

pip install tokenizers
bench run lstm:tokenizer=chars,bpe,bpe-2k --plugin examples/byte_pairs.py --data play.txt --as text

The merges start from characters. A text can also be encoded without them, so the losses are upper bounds.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from charbench import hookimpl

WORD_PATTERN = Regex(r" ?\w{1,64}| ?[^\w\s]{1,64}|\s{1,64}")  # no merge spans two matches


def learn_merges(train: Sequence[str], alphabet: str, merges: int) -> str:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Split(WORD_PATTERN, "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + merges, initial_alphabet=list(alphabet), show_progress=False
    )
    tokenizer.train_from_iterator(train, trainer)
    return tokenizer.to_str()


@cache
def load_tokenizer(learned: str) -> Tokenizer:
    return Tokenizer.from_str(learned)


def split_text(text: str, learned: str) -> list[str]:
    """Byte-pair encoding, with merges that are learned from train."""
    return load_tokenizer(learned).encode(text).tokens


@hookimpl
def register_tokenizers(register: Callable[..., None]) -> None:
    register("bpe", split_text, learn=partial(learn_merges, merges=256))
    register("bpe-2k", split_text, learn=partial(learn_merges, merges=2000))
