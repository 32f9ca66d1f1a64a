"""The grid on which maps are compared, and the truth on it.

`count`, `blur` and `resize` take NumPy arrays or torch tensors of floats, with any leading axes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LONG_SIDE = 160
TRUTH_SIGMA = 0.03
CENTRE_SIGMA = 0.2


def grid_shape(aspect: float) -> tuple[int, int]:
    """The grid's height and width for a picture of this width / height."""
    short = max(1, round(LONG_SIDE / max(aspect, 1 / aspect)))
    return (short, LONG_SIDE) if aspect >= 1 else (LONG_SIDE, short)


def inside(xy: Any) -> Any:
    """Which points of [..., 2] are in the picture. NaN is not."""
    return ((xy >= 0) & (xy <= 1)).all(-1)


def count(xy: Any, shape: tuple[int, int]) -> Any:
    """Gaze points in each cell, [..., point, 2] to [..., height, width].

    A point that is NaN or outside the picture counts nowhere.
    """

    def one_hot(fractions: Any, cells: int) -> Any:
        indices = _arange(cells, xy)
        scaled = fractions * cells - (fractions == 1) * 0.5
        return ((indices <= scaled) & (scaled < indices + 1)) * (indices * 0 + 1)

    return one_hot(xy[..., 1:], shape[0]).swapaxes(-1, -2) @ one_hot(xy[..., :1], shape[1])


def blur(counts: Any, sigma: float = TRUTH_SIGMA) -> Any:
    """Blur by a Gaussian, with zeros outside the picture. sigma: a fraction of the long side."""
    height, width = counts.shape[-2:]
    cells = sigma * max(height, width)
    return kernel(height, cells, counts) @ counts @ kernel(width, cells, counts)


def kernel(size: int, cells: float, like: Any) -> Any:
    """The symmetric matrix that blurs one axis by a sigma of so many cells."""
    indices = _arange(size, like)
    distance = abs(indices[:, None] - indices)
    # Cutting the tails keeps out denormal numbers, which slow a product a hundredfold.
    bell = 2 ** (-((distance / cells).clip(0, 5) ** 2) / float(np.log(4)))
    return bell * (distance <= 4 * cells + 0.5) / (cells * (2 * np.pi) ** 0.5)


def resize(maps: Any, shape: tuple[int, ...]) -> Any:
    """Resize bilinearly, with the picture's edges, not its corner pixels, kept in place."""
    height, width = maps.shape[-2:]
    if (height, width) == shape:
        return maps

    def weights(old: int, new: int) -> Any:
        positions = ((_arange(new, maps) + 0.5) * (old / new) - 0.5).clip(0, old - 1)
        return (1 - abs(positions[:, None] - _arange(old, maps))).clip(0, None)

    return weights(height, shape[0]) @ maps @ weights(width, shape[1]).T


def centre_prior(shape: tuple[int, int]) -> NDArray[np.float32]:
    """The baseline that knows nothing of the picture."""
    down, across = (
        np.exp(-(((np.arange(size) + 0.5) / size - 0.5) ** 2) / (2 * CENTRE_SIGMA**2))
        for size in shape
    )
    return np.outer(down, across).astype(np.float32)


def _arange(size: int, like: Any) -> Any:
    if isinstance(like, np.ndarray):
        return np.arange(size, dtype=np.result_type(like, np.float32))
    return like.new_ones(size).cumsum(0) - 1
