"""The sliding window that limits a sequence model's context."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ContextWindow:
    """A window of `length` tokens that advances by `stride`, and scores only the positions that it adds.

    If `stride` is None, items are never split, and `length` is that of the longest training item.
    """

    length: int
    stride: int | None

    def find_start(self, position: int) -> int:
        """Return the position at which the window that scores `position` starts."""
        if self.stride is None:
            return 0
        return max(0, (position - self.length) // self.stride + 1) * self.stride

    def count_visible(self, position: int) -> int:
        """Return the number of inputs from which the token at `position` is predicted."""
        return position - self.find_start(position) + 1
