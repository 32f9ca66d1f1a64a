"""On which frames a model runs: one definition for serving, scoring and benchmarks.

People's gaze changes more slowly than frames do, so the recurrent part (a step) runs on some
frames, and the backbone (a look) on fewer still, and more rarely the less the picture changes.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

STEP_EVERY_S, PROMPT_STEP_EVERY_S = 0.115, 0.055
_MOVING, _STILL = 1.75, 8
"""The time between two looks, in units of a model's `look_every_s`."""
_BLOCK = 4, 16
"""Samples of every second pixel, so about the size of a word in a caption."""
_CHANGED_BLOCK, _CHANGED_PICTURE = 14.0, 3.0
"""Mean differences of luma."""


@dataclass(slots=True)
class ModelSchedule:
    """One video's. look_every_s: the model's own shortest time between two looks.

    exact: step on every frame, and look as often as the model allows.
    lookahead: the maps will be smoothed over time.
    prompt: step more often, and look as soon as the model allows when any part of it changes.
    every_frame: step on each unless there is lookahead, as while viewers are pointing.
    """

    look_every_s: float
    exact: bool = False
    lookahead: bool = False
    prompt: bool = False
    every_frame: bool = False
    stepped_s: float = -math.inf
    looked_s: float = -math.inf
    looked_at: NDArray[np.uint8] | None = None

    def is_due(self, time_s: float) -> bool:
        """Whether this frame is to be stepped. A shot's first frame is, whatever this says."""
        if self.exact or (self.every_frame and not self.lookahead):
            return True
        return time_s - self.stepped_s >= (PROMPT_STEP_EVERY_S if self.prompt else STEP_EVERY_S)

    def step(self, time_s: float, luma: NDArray[np.uint8], fresh: bool) -> bool:
        """Note a step on this model input, and say whether the backbone runs for it.

        fresh: the model's state starts anew.
        """
        self.stepped_s = time_s
        if not (fresh or self._needs_look(time_s - self.looked_s, luma)):
            return False
        self.looked_s, self.looked_at = time_s, None if self.exact else samples(luma).copy()
        return True

    def _needs_look(self, age_s: float, luma: NDArray[np.uint8]) -> bool:
        if age_s < self.look_every_s * (1 if self.exact or self.prompt else _MOVING):
            return False
        if self.looked_at is None or age_s >= self.look_every_s * _STILL:
            return True
        change = np.abs(samples(luma).astype(np.int16) - self.looked_at)
        rows = change.reshape(-1, _BLOCK[0], change.shape[1]).sum(1, np.int16)
        blocks = rows.reshape(-1, _BLOCK[1]).sum(1) / math.prod(_BLOCK)
        moved = age_s >= self.look_every_s * _MOVING and blocks.mean() > _CHANGED_PICTURE
        return bool(moved or blocks.max() > _CHANGED_BLOCK)


def samples(luma: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The pixels by which change is judged, in whole blocks."""
    height, width = (n - n % (2 * side) for n, side in zip(luma.shape, _BLOCK, strict=True))
    return luma[:height:2, :width:2]
