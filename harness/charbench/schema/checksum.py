"""The checksum of a table's or a history's JSON."""

import json

import msgspec

from charbench.hashing import hash_value

CHECKSUM_KEY = "checksum"


def compute_checksum(content: bytes) -> str:
    """Return the digest of a JSON object's values, without its own checksum.

    Whitespace, key order, escapes and the spelling of numbers do not count, as formatters change them.
    """
    document = json.loads(content, parse_int=_parse_number, parse_float=_parse_number)
    document.pop(CHECKSUM_KEY, None)
    return hash_value(document)


def add_checksum(text: str) -> str:
    """Return the JSON object `text`, indented, with its checksum as the last key."""
    document = msgspec.json.decode(text, type=dict) | {CHECKSUM_KEY: compute_checksum(text.encode())}
    return msgspec.json.format(msgspec.json.encode(document), indent=2).decode()


def _parse_number(text: str) -> float:
    return float(text) + 0.0  # the sum turns -0.0 into 0.0
