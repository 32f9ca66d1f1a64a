"""Black bars: finding them, and noticing when they come or go."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Bars = tuple[float, float]
"""The width of each side bar and the height of each top or bottom one, as shares of the picture."""
NO_BARS: Bars = (0.0, 0.0)

_DARK = 24
_LIT = 0.01
"""A line is lit if more than this share of its pixels is brighter than `_DARK`."""
_THINNEST, THICKEST = 0.025, 0.4
_SAME = 0.015
_CHECK_EVERY_S = 0.25
_STEADY_CHECKS = 4


def measure(luma: NDArray[np.uint8]) -> Bars | None:
    """The bars around a whole picture, or None if it is too dark to tell."""
    if min(np.count_nonzero(edge > _DARK) / len(edge) for edge in (luma[0], luma[:, 0])) > _LIT:
        return NO_BARS
    lit = luma > _DARK
    across, down = _bar(lit.mean(0)), _bar(lit.mean(1))
    return None if across is None or down is None else (across, down)


def _bar(lit: NDArray[np.float64]) -> float | None:
    """From the share of each line that is lit. Bars are alike, and end in a straight edge."""
    lines = np.flatnonzero(lit > _LIT)
    if not len(lines):
        return None
    count = int(min(lines[0], len(lit) - 1 - lines[-1]))
    if count < _THINNEST * len(lit):
        return 0.0
    # A lit thing on a black ground begins by degrees.
    edge = max(lit[count : count + 3].max(), lit[::-1][count : count + 3].max())
    if count > THICKEST * len(lit) or edge < 0.6 * lit.max():
        return None
    return (count + 0.5) / len(lit)


@dataclass(slots=True)
class BarTracker:
    """Bars go at once when the picture reaches into them, and come only at a cut or by staying."""

    bars: Bars = NO_BARS
    known: bool = False
    checked_s: float = -1.0
    wider: int = 0

    def update(self, luma: NDArray[np.uint8], time_s: float, new_shot: bool) -> bool:
        """Look at a whole picture. Returns whether the bars have changed."""
        if self.known and not new_shot and time_s - self.checked_s < _CHECK_EVERY_S:
            return False
        self.checked_s = time_s
        seen = measure(luma)
        if seen is None:
            if not self._is_lit_outside(luma):
                return False
            seen = NO_BARS
        changes = [new - old for new, old in zip(seen, self.bars, strict=True)]
        self.wider = self.wider + 1 if max(changes) > _SAME else 0
        due = _STEADY_CHECKS if self.known and not new_shot else 1
        self.known = True
        if min(changes) >= -_SAME and self.wider < due:
            return False
        self.bars, self.wider = seen, 0
        return True

    def _is_lit_outside(self, luma: NDArray[np.uint8]) -> bool:
        height, width = luma.shape
        x, y = (
            max(0, int((bar - _SAME) * n))
            for bar, n in zip(self.bars, (width, height), strict=True)
        )
        lit = luma > _DARK
        outside = np.count_nonzero(lit) - np.count_nonzero(lit[y : height - y, x : width - x])
        return bool(outside > 0.001 * lit.size)
