"""A frame's map from the maps around it: one definition for serving and for scoring.

People disagree on when to move their eyes, and follow a change late, so a mean over time is nearer
to their gaze than one frame's map. Later cursors come in through the later maps.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gazecast_media.matrices import product

LOOKAHEAD_S = 0.5
_BEHIND_S = 0.8
_SIGMA_S, _LEAD_S = 0.27, 0.1
"""The maps lag the picture more than the eyes do, so the mean is centred a little later."""
_LONGEST_STEP_S = 0.25


class Lookahead:
    """The maps of one shot, which may come at any rate. ahead_s: how far it looks ahead."""

    def __init__(self, ahead_s: float = LOOKAHEAD_S) -> None:
        self._ahead_s = ahead_s
        self.times_s: list[float] = []
        self.maps: list[NDArray[np.float32]] = []

    def add(self, time_s: float, density: NDArray[np.float32]) -> None:
        """A map that the model made, no earlier than the last. It is kept, not copied."""
        self.times_s.append(time_s)
        self.maps.append(density)

    def ready(self, time_s: float) -> bool:
        """Whether no map that is still to come can change this time's."""
        return bool(self.times_s) and self.times_s[-1] >= time_s + self._ahead_s

    def at(self, times_s: Sequence[float]) -> NDArray[np.float32]:
        """Densities, [time, height, width], at rising times that are ready or end the shot.

        The times need not be those of any map. Later calls must not ask for earlier ones.
        """
        known = np.array(self.times_s)
        later_s = known - np.array(times_s)[:, None]
        # A map stands for the time since the one before it, so an uneven rate favours no moment.
        steps_s = np.diff(known, prepend=known[0] - _LONGEST_STEP_S / 2).clip(1e-3, _LONGEST_STEP_S)
        weights = steps_s * np.exp(-0.5 * ((later_s - _LEAD_S) / _SIGMA_S).clip(-6, 6) ** 2)
        near = (later_s > -_BEHIND_S) & (later_s < self._ahead_s)
        # However long ago, the last map at or before a time still counts for it.
        near[np.arange(len(near)), ((later_s <= 0).sum(1) - 1).clip(0)] = True
        weights *= near
        weights /= weights.sum(1, keepdims=True)
        maps = np.array(self.maps)
        means = product(weights.astype(np.float32), maps.reshape(len(maps), -1))
        # One more stays, since it gives the next its duration.
        spent = max(0, bisect_left(self.times_s, times_s[-1] - _BEHIND_S) - 2)
        del self.times_s[:spent], self.maps[:spent]
        return means.reshape(-1, *maps.shape[1:])
