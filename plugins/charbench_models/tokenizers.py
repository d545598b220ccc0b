"""The built-in tokenizers. A string is a sequence of its characters, and `bytes` is one of its bytes."""

from collections.abc import Callable

from charbench import hookimpl


def characters(text: str) -> str:
    """One token for each Unicode code point."""
    return text


def utf8_bytes(text: str) -> bytes:
    """One token for each byte of UTF-8, so there are at most 256 of them."""
    return text.encode()


@hookimpl
def register_tokenizers(register: Callable[..., None]) -> None:
    register("chars", characters)
    register("bytes", utf8_bytes)
