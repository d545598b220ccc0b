"""Encoding text as tokens and decoding it. Token 0 is always the boundary."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from charbench.data.arrays import CodePoints, Floats, Ints, Tokens
from charbench.errors import InputError
from charbench.hashing import hash_value
from charbench.text import truncate_text

ENCODE_CHUNK_SIZE = 2**22  # characters encoded at a time, to avoid a large copy of a long text


class Tokenizer(Protocol):
    """The interface through which the rest of the harness depends on the encoding."""

    @property
    def alphabet(self) -> str:
        """All characters that the tokenizer can encode."""

    @property
    def vocab_size(self) -> int:
        """The number of tokens, the boundary included."""

    @property
    def widths(self) -> Ints | None:
        """The number of characters that start in each token (1 for the boundary), or None if always 1."""

    @property
    def is_ambiguous(self) -> bool:
        """True if some text has several encodings, so that the loss of one is an upper bound."""

    @property
    def fingerprint(self) -> bytes: ...

    def decode(self, tokens: Tokens) -> str:
        """Return the text of `tokens`, with a NUL for each boundary."""


@dataclass(frozen=True)
class CharacterTokenizer:
    """A tokenizer with one token per character: `alphabet[i]` is token i + 1."""

    alphabet: str
    widths = None
    is_ambiguous = False

    @property
    def vocab_size(self) -> int:
        return len(self.alphabet) + 1

    @property
    def fingerprint(self) -> bytes:
        return self.alphabet.encode()

    def encode(self, texts: Sequence[str]) -> Tokens:
        """Return the concatenated tokens of `texts`, each terminated by the boundary."""
        tokens = self.encode_code_points(to_code_points(texts))
        if (tokens < 0).any():
            text, character = next((text, c) for text in texts for c in text if c not in self.alphabet)
            raise InputError(
                f"{truncate_text(text, 60)!r} has the character {character!r} (U+{ord(character):04X}), "
                f"which is not in the model's alphabet: {truncate_text(self.alphabet, 80)!r}"
            )
        return tokens

    def encode_text(self, text: str) -> Tokens:
        """Encode `text` without a boundary. A character outside the alphabet becomes -1."""
        tokens = np.empty(len(text), np.int16)
        for start in range(0, len(text), ENCODE_CHUNK_SIZE):
            points = to_code_points([text[start : start + ENCODE_CHUNK_SIZE]])[:-1]
            tokens[start : start + ENCODE_CHUNK_SIZE] = self.encode_code_points(points)
        return tokens

    def encode_code_points(self, points: CodePoints) -> Tokens:
        """Return the token of each code point, or -1 for one outside the alphabet."""
        alphabet_points = self._code_points
        token_by_point = np.full(max(alphabet_points.max(), points.max(initial=0)) + 1, -1, np.int16)
        token_by_point[alphabet_points] = np.arange(len(alphabet_points))
        return token_by_point.take(points)

    def decode(self, tokens: Tokens) -> str:
        return self._code_points[tokens].tobytes().decode("utf-32-le")

    @cached_property
    def _code_points(self) -> CodePoints:
        return np.array([0, *map(ord, self.alphabet)], np.uint32)


@dataclass(frozen=True)
class Vocabulary:
    """The vocabulary that a tokenizer plugin produced for one corpus. Decoding does not need the plugin."""

    alphabet: str
    pieces: tuple[bytes, ...]  # in UTF-8; `pieces[i]` is token i + 1
    learned: str | None  # the return value of the plugin's `learn`
    plugin: str  # the plugin's entry point name, or its file path as given

    @property
    def vocab_size(self) -> int:
        return len(self.pieces) + 1

    @cached_property
    def widths(self) -> Ints:
        # Every byte of UTF-8 begins a character, except those of the form 10xxxxxx.
        return np.array([1, *(sum(byte >> 6 != 2 for byte in piece) for piece in self.pieces)])

    @cached_property
    def is_ambiguous(self) -> bool:
        """True if the pieces are not uniquely decodable, by the Sardinas-Patterson algorithm."""
        pieces, sorted_pieces = set(self.pieces), sorted(self.pieces)

        def iter_dangling_suffixes(prefix: bytes) -> Iterator[bytes]:
            yield from (prefix[length:] for length in range(1, len(prefix)) if prefix[:length] in pieces)
            index = bisect_right(sorted_pieces, prefix)
            while index < len(sorted_pieces) and sorted_pieces[index].startswith(prefix):
                yield sorted_pieces[index][len(prefix) :]
                index += 1

        pending = {suffix for piece in pieces for suffix in iter_dangling_suffixes(piece)}
        seen = set(pending)
        while pending:
            suffix = pending.pop()
            if suffix in pieces:
                return True
            pending |= set(iter_dangling_suffixes(suffix)) - seen
            seen |= pending
        return False

    @property
    def fingerprint(self) -> bytes:
        return hash_value((self.alphabet, self.pieces, self.learned)).encode()

    def decode(self, tokens: Tokens) -> str:
        """Return the text of `tokens`. Invalid UTF-8, which a sample may contain, becomes U+FFFD."""
        bytes_by_token = (b"\0", *self.pieces)
        return b"".join(map(bytes_by_token.__getitem__, tokens.tolist())).decode(errors="replace")


def distribute_token_losses(token_losses: Floats, tokens: Tokens, widths: Ints | None) -> Floats:
    """Return the loss of each character: an equal fraction of its token's, or the sum over its bytes."""
    if widths is None or not len(tokens):
        return token_losses
    token_widths = widths[tokens]
    token_widths[0] = max(1, token_widths[0])  # a chunk may start within a character
    character_starts = np.flatnonzero(token_widths)  # the tokens in which a character begins
    fractions = np.add.reduceat(token_losses, character_starts) / token_widths[character_starts]
    return np.repeat(fractions, token_widths[character_starts])


def to_code_points(texts: Sequence[str]) -> CodePoints:
    """Return the concatenated code points of `texts`, each terminated by 0."""
    try:
        return np.frombuffer("\0".join([*texts, ""]).encode("utf-32-le"), np.uint32)
    except UnicodeEncodeError as error:
        raise InputError(f"an item holds half a character, {error.object[error.start]!r}") from None
