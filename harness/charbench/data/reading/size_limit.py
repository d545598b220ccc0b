"""The one limit on the size of all data files together."""

from dataclasses import dataclass

from charbench import limits
from charbench.errors import InputError


@dataclass
class SizeLimit:
    """The text and the rows that have been read so far. Every method raises `InputError` past a limit."""

    byte_count: int = 0
    row_count: int = 0

    @property
    def remaining_bytes(self) -> int:
        return limits.MAX_DATA_BYTES - self.byte_count

    def check(self, byte_count: int = 0, row_count: int = 0) -> None:
        """Check that this much more would fit, before it is decoded."""
        if byte_count > self.remaining_bytes:
            limit = f"{limits.MAX_DATA_BYTES >> 20} MB of text"
        elif self.row_count + row_count > limits.MAX_ITEMS:
            limit = f"{limits.MAX_ITEMS:,} items"
        else:
            return
        raise InputError(f"the data holds more than the limit of {limit}; use a sample of it")

    def add(self, byte_count: int = 0, row_count: int = 0) -> None:
        self.check(byte_count, row_count)
        self.byte_count += byte_count
        self.row_count += row_count
