"""The best path of a window along one axis, by dynamic programming.

A path has a knot every `KNOT_S`. It earns the attention inside the window, in seconds of the whole
audience, and pays for starting to move, for distance and for speed.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

KNOT_S = 0.1
_PITCH = 0.01
"""Between the places where a knot may be, in widths of the picture."""
_MOST_PLACES = 400
_REACH = 4
"""The most places from one knot to the next: 0.4 of the picture's width a second."""
_STILL, _BACK, _ON = range(3)


@dataclass(frozen=True, slots=True)
class Taste:
    """start, distance: the cost of setting off, and of crossing the picture's width.

    edge: the share of each half of the window over which attention counts less and less, which
        keeps a subject off its edge.
    centre, bias: what the middle of the picture earns by itself, and how much more attention
        counts there. Where the model is wrong, people are mostly looking at the middle.
    horizon_s, memory_s: a live path expects the mean of this much past to last for so long.
    hold: a shot is padded if its best path keeps less of the attention than this.
    """

    start: float = 0.03
    distance: float = 0.08
    edge: float = 0.15
    centre: float = 0.25
    bias: float = 9.0
    horizon_s: float = 3.0
    memory_s: float = 0.6
    hold: float = 0.5


class Track:
    """picture, window: their lengths along the axis, in pixels. cells: the map's along it."""

    def __init__(self, picture: int, window: int, cells: int, width: int, taste: Taste) -> None:
        room, self._taste = picture - window, taste
        half = int(np.ceil(min(room / (2 * _PITCH * width), _MOST_PLACES / 2)))
        self.places = np.linspace(0, room, 2 * half + 1)
        pitch = room / max(2 * half, 1) / width
        reach = (
            max(1, int(_REACH * _PITCH / max(pitch, _PITCH) + 1e-6))
            if pitch <= _REACH * _PITCH
            else 0
        )

        middles = (np.arange(cells) + 0.5) * picture / cells
        depth = window / 2 - abs(middles - (self.places[:, None] + window / 2))
        self.inside = (0.5 + depth * cells / picture).clip(0, 1)
        """[place, cell]: the share of each cell that the window covers."""
        self.worth = (0.5 + depth / max(taste.edge * window, picture / cells)).clip(0, 1)
        """The same with soft edges, and a slight preference for the window's middle."""
        self.worth *= 0.8 + 0.4 * depth.clip(0) / window
        self.worth *= np.exp(-taste.bias * (middles / picture - 0.5) ** 2)
        self._pull = -taste.centre * (2 * (self.places - room / 2) / picture) ** 2

        steps, count = np.arange(1, max(reach, 1) + 1), len(self.places)
        moves = np.stack([0 * steps, steps, -steps])[:, None]
        sources = np.arange(count)[:, None] + moves
        self._sources = sources.clip(0, count - 1)
        cost = taste.distance * pitch * abs(moves) * (1 + 0.1 * abs(moves))
        self._costs = np.where((sources == self._sources) & (abs(moves) <= reach), cost, np.inf)
        self._starts = np.array([[0, 0, 0], [1, 0, 2], [1, 2, 0]])[..., None] * taste.start
        self._apart = (self.places - self.places[:, None]) / width
        self.state: tuple[int, int] | None = None
        """The last settled knot: how the window got there, and its place."""

    def solve(
        self, attention: NDArray[np.float64], expected: NDArray[np.float64] | None
    ) -> list[tuple[int, int]]:
        """Each knot's state. attention: [knot, cell]. expected: [cell], after the last knot."""
        count = len(self.places)
        if count == 1:
            return [(_STILL, 0)] * len(attention)
        gains = (attention @ self.worth.T + self._pull) * KNOT_S
        best = np.full((3, count), -np.inf)
        best[self.state or _STILL] = 0
        modes, trail = np.arange(3)[:, None, None], []
        for gain in gains:
            entering = best - self._starts
            options = entering.max(1)[modes, self._sources] - self._costs
            trail.append((entering.argmax(1).astype(np.int8), options.argmax(2).astype(np.int8)))
            best = options.max(2) + gain
        if expected is not None:
            best = best + self._prospects(self.worth @ expected + self._pull)
        mode, place = divmod(int(best.argmax()), count)
        path = []
        for came_as, came_by in reversed(trail):
            path.append((mode, place))
            place = int(self._sources[mode, place, came_by[mode, place]])
            mode = int(came_as[mode, place])
        return path[::-1]

    def _prospects(self, gain: NDArray[np.float64]) -> NDArray[np.float64]:
        """What each state can still earn, by staying or by one more pan to anywhere."""
        taste, apart = self._taste, self._apart
        staying = taste.horizon_s * gain
        pans = staying - abs(apart) * (gain * KNOT_S / (_REACH * _PITCH) + 1.4 * taste.distance)
        back, on = (np.where(way, pans, -np.inf).max(1) for way in (apart < 0, apart > 0))
        return (np.stack([staying, back, on])[:, None] - self._starts).max(0)
