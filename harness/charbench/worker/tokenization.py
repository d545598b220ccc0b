"""Encoding a corpus, or new text, with a plugin's tokenizer. All that the plugin returns is checked."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from charbench import limits
from charbench.contract import TokenizerPlugin
from charbench.data.arrays import Tokens
from charbench.data.corpus import Corpus
from charbench.data.tokenizers import Vocabulary
from charbench.errors import InputError
from charbench.text import truncate_text

Piece = str | bytes

_BLOCK_SIZE = 2**16  # tokens that are kept as Python integers at a time
_BYTES = [bytes([value]) for value in range(256)]


class _Encoder:
    """Encodes text with a tokenizer plugin, and gives each new piece the next id. The boundary is 0."""

    def __init__(self, plugin: TokenizerPlugin, learned: str | None, pieces: Sequence[bytes] = ()) -> None:
        self._plugin, self._arguments = plugin, () if learned is None else (learned,)
        self.token_ids = {piece: token_id for token_id, piece in enumerate(pieces, 1)}
        self.is_growable = not pieces  # if True, new pieces are added to the vocabulary
        self.splits_bytes = False
        self._piece_cache: dict[Piece, tuple[int, ...]] = {}

    def encode(self, texts: Iterable[str], ending: tuple[int, ...]) -> Tokens:
        """Encode `texts`, each followed by `ending`."""
        return self.encode_groups(((text,) for text in texts), ending)

    def encode_groups(self, groups: Iterable[Iterable[str]], ending: tuple[int, ...]) -> Tokens:
        """Encode each group's texts one after another, and follow the group with `ending`."""
        blocks, pending = [], list[int]()
        for texts in groups:
            for text in texts:
                pending += self._encode_one(text)
            pending += ending
            if len(pending) >= _BLOCK_SIZE:
                blocks.append(np.array(pending, np.int16))
                pending.clear()
        return np.concatenate([*blocks, np.array(pending, np.int16)])

    def _encode_one(self, text: str) -> Iterable[int]:
        pieces = self._split(text)
        for piece in set(pieces).difference(self._piece_cache):
            self._piece_cache[piece] = self._encode_piece(piece)
        return chain.from_iterable(map(self._piece_cache.__getitem__, pieces))

    def _split(self, text: str) -> Sequence[Piece]:
        split = self._plugin.split(text, *self._arguments)
        pieces: list[Any] = list(map(_BYTES.__getitem__, split) if isinstance(split, bytes) else split)
        is_bytes = bool(pieces) and isinstance(pieces[0], bytes)
        self.splits_bytes |= is_bytes
        try:
            joined = b"".join(pieces).decode(errors="replace") if is_bytes else "".join(pieces)
        except TypeError:
            raise self._make_error(
                "must return pieces of the text, as strings or as bytes, and not numbers"
            ) from None
        if joined != text:
            differences = (
                index
                for index, (expected, actual) in enumerate(zip_longest(text, joined))
                if expected != actual
            )
            start = max(0, next(differences) - 10)
            original, returned = text[start : start + 30], joined[start : start + 30]
            raise self._make_error(f"does not give the text back: {original!r} became {returned!r}")
        return pieces

    def _encode_piece(self, piece: Piece) -> tuple[int, ...]:
        """Return the ids of `piece`. Outside a fixed vocabulary, it is split into its characters or bytes."""
        piece_bytes = piece.encode() if isinstance(piece, str) else piece
        if not piece_bytes:
            return ()
        if self.is_growable:
            self.add_pieces([piece_bytes])
        if piece_bytes in self.token_ids:
            return (self.token_ids[piece_bytes],)
        try:
            return tuple(self.token_ids[symbol] for symbol in _split_symbols(piece))
        except KeyError:
            truncated = truncate_text(piece_bytes.decode(errors="backslashreplace"), 40)
            raise InputError(f"{truncated!r} is not in the model's vocabulary") from None

    def add_pieces(self, pieces: Iterable[bytes]) -> None:
        for piece_bytes in pieces:
            self.token_ids.setdefault(piece_bytes, len(self.token_ids) + 1)
        if len(self.token_ids) > limits.MAX_ALPHABET_SIZE:
            raise self._make_error(
                f"makes more than the limit of {limits.MAX_ALPHABET_SIZE:,} different tokens"
            )

    def _make_error(self, message: str) -> InputError:
        return InputError(f"the tokenizer {self._plugin.name} {message}")


def _split_symbols(piece: Piece) -> list[bytes]:
    return (
        [character.encode() for character in piece]
        if isinstance(piece, str)
        else [_BYTES[byte] for byte in piece]
    )


def tokenize_corpus(plugin: TokenizerPlugin, plugin_name: str, corpus: Corpus) -> Corpus:
    """Encode a character-level `corpus`. The vocabulary is the pieces of train, plus the alphabet.

    Any other piece of val or test is split into characters. As a single token it would cost one prediction,
    regardless of its length.
    """
    alphabet, learned = corpus.tokenizer.alphabet, None
    if plugin.learn:
        learned = plugin.learn(list(corpus.iter_tokenizer_inputs(corpus.train.expand_repeats())), alphabet)
        if not isinstance(learned, str):
            raise InputError(f"the tokenizer {plugin.name} must return a string from learn, to be stored")

    encoder = _Encoder(plugin, learned)
    train, *held_out = map(corpus.iter_tokenizer_inputs, corpus.splits.values())
    encoded = [encoder.encode(train, corpus.end_tokens)]
    encoder.add_pieces(_split_symbols(alphabet.encode() if encoder.splits_bytes else alphabet))
    encoder.is_growable = False
    encoded += [encoder.encode(texts, corpus.end_tokens) for texts in held_out]

    vocabulary = Vocabulary(alphabet, tuple(sorted(encoder.token_ids)), learned, plugin_name)
    sorted_ids = np.zeros(vocabulary.vocab_size, np.int16)
    sorted_ids[[encoder.token_ids[piece] for piece in vocabulary.pieces]] = np.arange(1, len(sorted_ids))
    return corpus.reencode(vocabulary, [sorted_ids[tokens] for tokens in encoded])


def encode_texts(plugin: TokenizerPlugin, corpus: Corpus, texts: Sequence[str]) -> Tokens:
    """Encode `texts` as `corpus` was encoded, each followed by the boundary."""
    vocabulary = corpus.tokenizer
    assert isinstance(vocabulary, Vocabulary)
    encoder = _Encoder(plugin, vocabulary.learned, vocabulary.pieces)
    return encoder.encode_groups(map(corpus.split_tokenizer_input, texts), (0,))


def encode_new_val(plugin: TokenizerPlugin, encoded: Corpus, corpus: Corpus) -> Corpus:
    """Return `encoded` with the val and test of `corpus`, which has the same train in characters."""
    vocabulary = encoded.tokenizer
    assert isinstance(vocabulary, Vocabulary)
    encoder = _Encoder(plugin, vocabulary.learned, vocabulary.pieces)
    held_out = [
        encoder.encode(corpus.iter_tokenizer_inputs(split), corpus.end_tokens)
        for split in (corpus.val, corpus.test)
    ]
    return replace(corpus.reencode(vocabulary, [encoded.train.tokens, *held_out]), train=encoded.train)
