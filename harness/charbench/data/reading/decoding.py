"""Decoding a file's bytes."""

import codecs
import re

lazy import chardet

from charbench.data.reading.files import InputFile
from charbench.data.reading.size_limit import SizeLimit
from charbench.errors import InputError

_BYTE_ORDER_MARKS = {  # UTF-32 comes first, as its mark starts with UTF-16's
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
_TIE_RATIO = 0.97  # of two confidences
_NOT_TEXT_MESSAGE = "it is not text; if it is, name its encoding with --encoding"


def decode(file: InputFile, requested_encoding: str | None, limit: SizeLimit) -> tuple[str, str]:
    """Return the text of `file` with LF line endings, and the name of its encoding."""
    content = file.read_content(limit)
    if requested_encoding and file.is_member and _is_utf8(content, max_invalid_ratio=0):
        requested_encoding = None  # it is meant for the other files
    marked = next((name for marks, name in _BYTE_ORDER_MARKS.items() if content.startswith(marks)), None)
    encoding = marked or requested_encoding or ("utf-8" if _is_utf8(content) else file.declared_encoding)
    encoding = (encoding or _detect_encoding(content)).lower()
    try:
        if marked and requested_encoding and not codecs.lookup(requested_encoding).name.startswith(marked):
            raise InputError(f"its byte-order mark says that it is {marked}; leave out --encoding")
        text = content.decode(encoding)
    except LookupError:
        name = f"--encoding {requested_encoding!r}" if requested_encoding else f"encoding {encoding!r}"
        raise InputError(f"unknown {name}; try --encoding utf-8, utf-16 or cp1252") from None
    except UnicodeDecodeError as error:
        line = normalize_newlines(content[: error.start].decode(encoding, "replace")).count("\n") + 1
        hint = ", or leave out --encoding" * bool(requested_encoding and not marked)
        invalid_bytes = content[error.start : error.end].hex(" ")
        raise InputError(
            f"line {line} is not {encoding} text, as it has the bytes {invalid_bytes}; fix that line{hint}"
        ) from None
    if "\0" in text:
        raise InputError(_NOT_TEXT_MESSAGE)
    return normalize_newlines(text).replace("\ufeff", ""), encoding


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _detect_encoding(content: bytes) -> str:
    """Return chardet's choice. Raise `InputError` if a Windows code page, which is far more common, ties."""
    best, *others = chardet.detect_all(
        content, ignore_threshold=True, max_bytes=len(content) + 1, prefer_superset=True
    )
    if not (encoding := best["encoding"]):
        raise InputError(_NOT_TEXT_MESSAGE)
    min_confidence = _TIE_RATIO * best["confidence"]
    ties = (str(other["encoding"]) for other in others if other["confidence"] >= min_confidence)
    rival = next((name for name in (encoding, *ties) if name.startswith("Windows")), encoding)
    for word in re.finditer(rb"[A-Za-z]{0,9}[\x80-\xff][A-Za-z]{0,9}", content if rival != encoding else b""):
        first, second = (word[0].decode(name, "replace") for name in (rival, encoding))
        if first != second:
            raise InputError(
                f"its encoding is unclear; pass --encoding {rival} if it has {first!r}, "
                f"or --encoding {encoding} if that is {second!r}"
            )
    return encoding


def _is_utf8(content: bytes, max_invalid_ratio: float = 1) -> bool:
    """Return True if `content` has at most `max_invalid_ratio` invalid sequences per non-ASCII character.

    chardet takes UTF-8 with one damaged byte for a code page, which would garble every other character.
    """
    if b"\0" in content:
        return False
    if content.isascii():
        return b"\x1b$" not in content  # the escape sequence of the 7-bit encodings of ISO 2022
    text = content.decode(errors="replace")
    invalid_count = text.count("\ufffd") - content.count("\ufffd".encode())
    valid_count = len(text) - len(text.encode("ascii", "ignore")) - invalid_count
    return invalid_count <= max_invalid_ratio * valid_count
