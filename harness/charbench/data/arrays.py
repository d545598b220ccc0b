"""Type aliases for the NumPy arrays that hold tokens and losses."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Tokens = NDArray[np.int16]  # `limits.MAX_ALPHABET_SIZE` fits in int16
CodePoints = NDArray[np.uint32]
