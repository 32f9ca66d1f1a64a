"""Products of small matrices that stay on the calling thread.

Past a certain size NumPy's OpenBLAS wakes a thread on every core, and each then spins for a tenth
of a second. A library cannot turn that off without doing so for its caller's whole program.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_TERMS, _MOST_PIECES = 450_000, 32
"""A product of more pieces than that is worth its threads."""


def product(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """`left @ right`, of matrices or of stacks of them."""
    rows, columns = left.shape[-2], right.shape[-1]
    at_once = _MOST_TERMS // max(1, left.shape[-1] * columns)
    if not at_once < rows <= at_once * _MOST_PIECES:
        return left @ right
    pieces = [left[..., start : start + at_once, :] @ right for start in range(0, rows, at_once)]
    return np.concatenate(pieces, -2)
