"""Maps between the model's grid, which lies inside the bars, and the whole picture."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gazecast_media.analysis.bars import NO_BARS, Bars
from gazecast_media.matrices import product

Size = tuple[int, int]
"""Height and width."""


def to_whole(inside: NDArray[np.float32], size: Size, bars: Bars) -> NDArray[np.float32]:
    return _resize(inside, size, (-bars[0] / (1 - 2 * bars[0]), -bars[1] / (1 - 2 * bars[1])))


def to_inside(whole: NDArray[np.float32], size: Size, bars: Bars) -> NDArray[np.float32]:
    return _resize(whole, size, bars)


def _resize(cells: NDArray[np.float32], size: Size, margins: Bars) -> NDArray[np.float32]:
    if cells.shape[-2:] == size and margins == NO_BARS:
        return cells
    down = _weights(cells.shape[-2], size[0], margins[1])
    return product(down, product(cells, _across(cells.shape[-1], size[1], margins[0])))


@lru_cache(maxsize=128)
def _across(old: int, new: int, margin: float) -> NDArray[np.float32]:
    return np.ascontiguousarray(_weights(old, new, margin).T)


@lru_cache(maxsize=128)
def _weights(old: int, new: int, margin: float) -> NDArray[np.float32]:
    """Bilinear, widened when shrinking. The new cells leave out this share at each end."""
    pitch = (1 - 2 * margin) * old / new
    middles = margin * old + (np.arange(new) + 0.5) * pitch
    distance = abs(middles.clip(0.5, old - 0.5)[:, None] - np.arange(old) - 0.5)
    weights = (1 - distance / max(1, pitch)).clip(0)
    overlaps = abs(middles - old / 2) < old / 2 + pitch * 0.499
    return np.asarray(weights / weights.sum(1, keepdims=True) * overlaps[:, None], np.float32)
