"""The val losses that a run stores for single characters. For a large val they are a sample."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from charbench import limits
from charbench.data.arrays import Floats, Ints
from charbench.data.corpus import ScoringUnits

MAX_STORED_LOSSES = 2**19
"""The limit for one run, which takes 2 MB."""

_VALUES_KEY, _LENGTHS_KEY = "token_losses/val", "token_losses/val_lengths"


@dataclass(frozen=True)
class TokenLosses:
    """The losses of the first `lengths[i]` characters of each unit i. Later units have none."""

    lengths: Ints
    values: Floats  # concatenated over the units

    @classmethod
    def from_split(cls, units: ScoringUnits, character_losses: Floats) -> TokenLosses:
        """Keep an equal part of each stretch of a text, or a list's first items, which are in hash order."""
        max_length = max(limits.MAX_ITEM_LENGTH + 1, MAX_STORED_LOSSES // len(units.lengths))
        lengths = units.lengths
        if lengths.sum() > MAX_STORED_LOSSES:
            lengths = np.minimum(lengths, max_length)
            lengths = lengths[lengths.cumsum() <= MAX_STORED_LOSSES]
        return cls(lengths, character_losses[_list_character_indexes(units, lengths)])

    @property
    def starts(self) -> Ints:
        """The index in `values` at which each unit starts."""
        return self.lengths.cumsum() - self.lengths

    def list_indexes(self, units: ScoringUnits) -> Ints:
        """Return the index in its split of each character that has a loss."""
        return _list_character_indexes(units, self.lengths)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {_VALUES_KEY: self.values.astype(np.float32), _LENGTHS_KEY: self.lengths.astype(np.int32)}


def _list_character_indexes(units: ScoringUnits, lengths: Ints) -> Ints:
    shifts = units.starts[: len(lengths)] - (lengths.cumsum() - lengths)
    return np.arange(lengths.sum()) + np.repeat(shifts, lengths)


def read_token_losses(path: Path) -> TokenLosses | None:
    """Return the losses in a run's safetensors file, or None if a release before 0.3.0 wrote it."""
    with safe_open(path, "numpy") as file:
        if _VALUES_KEY not in file.keys():  # noqa: SIM118
            return None
        return TokenLosses(
            file.get_tensor(_LENGTHS_KEY).astype(np.int64), file.get_tensor(_VALUES_KEY).astype(np.float64)
        )
