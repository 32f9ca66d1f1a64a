"""Telling a cut from a flash, a pan and plain motion, with no look at later frames."""

from dataclasses import dataclass
from enum import Enum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gazecast_media.matrices import product

THUMBNAIL = _ROWS, _COLUMNS = 24, 40
_LEAST_CHANGE = 8.0
"""The mean change of luma below which nothing has happened."""
SURGE = 2.2
"""A cut changes the picture this many times more than the frames before it did."""
_LEAP = 5.0
_GROWTH = 0.5
"""The power of the number of frames by which motion changes a thumbnail, as in a random walk."""
_ALIKE, _VERY_ALIKE = 0.7, 0.8
"""Two shots of one place can be alike, so after a leap in change only a close match will do."""
_FLASH_GAIN = 30.0
_LONGEST_FLASH_S = 0.11


class Change(Enum):
    NONE = 0
    CUT = 1
    FLASH = 2


@dataclass(slots=True)
class CutDetector:
    """last, last_s: the thumbnail and time of the last frame that was no flash."""

    last: NDArray[np.float32] | None = None
    last_s: float = 0.0
    usual: float = 0.0
    flash_s: float | None = None

    def update(
        self,
        luma: NDArray[np.uint8],
        time_s: float,
        frames: int = 1,
        *,
        steady: bool = False,
        surged: bool = False,
    ) -> Change:
        """frames: since the last that it saw. steady: this is known to be no cut or flash.

        surged: a caller who sees every frame has found a surge. With gaps, `usual` is only a guess.
        """
        now, last = _thumbnail(luma), self.last
        verdict = Change.NONE
        if last is not None:
            change = float(np.abs(now - last).sum()) / now.size
            if not steady and change > max(_LEAST_CHANGE, 0 if surged else SURGE * self.usual):
                match = _best_match(now, last)
                if self._is_flash(now, last, time_s, match > _ALIKE):
                    return Change.FLASH
                needed = _VERY_ALIKE if change > _LEAP * self.usual else _ALIKE
                verdict = Change.NONE if match > needed else Change.CUT
            # After a cut the bar stays up for a moment, since the new shot may move fast.
            self.usual += (1 - 0.7**frames) * (change / frames**_GROWTH - self.usual)
        self.last, self.last_s, self.flash_s = now, time_s, None
        return verdict

    def _is_flash(
        self, now: NDArray[np.float32], last: NDArray[np.float32], time_s: float, alike: bool
    ) -> bool:
        """Far brighter, and either the same scene or washed out. If it lasts, it was a cut."""
        washed_out = now.mean() > 200 and now.std() < 25
        if now.mean() - last.mean() < _FLASH_GAIN or not (alike or washed_out):
            return False
        if self.flash_s is None:
            self.flash_s = time_s
        return max(time_s - self.flash_s, time_s - self.last_s - 0.1) < _LONGEST_FLASH_S


def _thumbnail(luma: NDArray[np.uint8]) -> NDArray[np.float32]:
    across = product(luma[::2, ::2].astype(np.float32), _averaging(_COLUMNS, luma.shape[1] // 2).T)
    return product(_averaging(_ROWS, len(luma) // 2), across)


@cache
def _averaging(new: int, old: int) -> NDArray[np.float32]:
    members = np.arange(old) * new // old == np.arange(new)[:, None]
    return np.asarray(members / members.sum(1, keepdims=True).clip(1), np.float32)


def _best_match(now: NDArray[np.float32], last: NDArray[np.float32]) -> float:
    """The highest correlation of the two pictures' detail, over shifts of up to a third."""
    size = (2 * _ROWS, 2 * _COLUMNS)
    first, second = _detail(now), _detail(last)
    a, b, aa, bb, ones = np.fft.rfft2([first, second, first**2, second**2, np.ones_like(now)], size)
    shared, own_a, own_b, area = np.fft.irfft2(
        [a * b.conj(), aa * ones.conj(), ones * bb.conj(), ones * ones.conj()], size
    )
    # The added term keeps two nearly blank pictures from matching, or differing, by their noise.
    match = (shared + area) / np.sqrt((own_a + area).clip(1e-6) * (own_b + area).clip(1e-6))
    return float(match[area > 0.62 * now.size].max())


def _detail(picture: NDArray[np.float32]) -> NDArray[np.float32]:
    """Without the broad light and shade, such as sky over ground, that unlike pictures share."""
    soft, broad = (_blur(_ROWS, s) @ picture @ _blur(_COLUMNS, s).T for s in (0.8, 4.0))
    detail: NDArray[np.float32] = soft - broad
    return detail


@cache
def _blur(count: int, sigma: float) -> NDArray[np.float32]:
    distance = (np.arange(count, dtype=np.float32)[:, None] - np.arange(count)) / sigma
    weights = np.exp(-0.5 * np.minimum(distance**2, 40))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
