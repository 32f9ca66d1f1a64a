"""The window's path through one shot, settled piece by piece as its maps come."""

from collections import deque
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazecast.results import Saliency
from gazecast.retarget.boxes import Box, window_size
from gazecast.retarget.track import KNOT_S, Taste, Track

_EASING = np.array([1, 3, 4, 4, 3, 1]) / 16
"""A window is this mean of its last knots, so that it gathers and loses speed gently."""
_LEAD = 2
"""The knots by which that mean trails, and so by which the plan must lead the picture."""
_MOST_CELLS = 80
_LONGEST_FRAME_S = 0.5


class Shot:
    def __init__(
        self, first: Saliency, aspect: Fraction, zoom: float, pad: bool, taste: Taste
    ) -> None:
        self.size, self.shape = first.display_size, first.map.shape
        self._window, self._taste = window_size(self.size, aspect, zoom), taste
        self._stride = -(-max(self.shape) // _MOST_CELLS)
        cells = self._coarse(first).shape[::-1]
        self._tracks = [
            Track(self.size[i], self._window[i], cells[i], self.size[0], taste) for i in (0, 1)
        ]
        self._padded: bool | None = None if pad else False
        self.waiting: deque[tuple[int, float, float]] = deque()
        """Frames without a box: index, time, and the time in knots from the shot's start."""
        self._time_s, self._at = first.time, 0.0
        self._maps: list[NDArray[np.float32]] = []
        """A mean map for each knot from `_first_map` on."""
        self._first_map = self._averaged = self._settled = 0
        self._usual = self._coarse(first)
        self._knots: deque[NDArray[np.float64]] = deque(maxlen=len(_EASING) + 1)

    def add(self, frame: Saliency) -> None:
        step_s = min(max(frame.time - self._time_s, 0), _LONGEST_FRAME_S)
        self._time_s, self._at = frame.time, self._at + step_s / KNOT_S
        self.waiting.append((frame.index, frame.time, self._at))
        cells = self._coarse(frame)
        self._usual = self._usual + min(1, step_s / self._taste.memory_s) * (cells - self._usual)
        while self._first_map + len(self._maps) <= self._at:
            self._maps.append(cells)
            self._averaged = 0
        self._averaged += 1
        self._maps[-1] = self._maps[-1] + (cells - self._maps[-1]) / self._averaged

    def settle(self, until_s: float, *, ended: bool) -> list[Box]:
        """The boxes of the waiting frames up to this time. ended: the shot has no more frames."""
        boxes: list[Box] = []
        plan: deque[NDArray[np.int_]] = deque()
        while self.waiting and self.waiting[0][1] <= until_s:
            index, time_s, at = self.waiting.popleft()
            while self._settled <= int(at) + 1:
                plan = plan or deque(self._plan(ended))
                self._keep(plan.popleft())
            knots, share = np.array(self._knots), at % 1
            corner = _EASING @ (knots[:-1] + share * (knots[1:] - knots[:-1]))
            x, y = (
                min(2 * round(corner[i] / 2), (self.size[i] - self._window[i]) // 2 * 2)
                for i in (0, 1)
            )
            rectangle = (0, 0, *self.size) if self._padded else (x, y, *self._window)
            boxes.append(Box(index, time_s, *rectangle))
        used = min(self._settled - self._first_map, len(self._maps) - 1)
        self._maps, self._first_map = self._maps[used:], self._first_map + used
        return boxes

    def _plan(self, ended: bool) -> NDArray[np.int_]:
        """[knot, axis, state], from the first knot that is not settled."""
        known = self._maps[max(self._settled + _LEAD - self._first_map, 0) :] or self._maps[-1:]
        maps = np.array([*known, self._usual], np.float64)
        across, down = self._tracks
        columns = maps.sum(1)
        xs = np.array(across.solve(columns[:-1], None if ended else columns[-1]))
        # Only what is inside the chosen columns counts, or two subjects could share the two axes.
        rows = np.einsum("krc,kc->kr", maps, across.inside[[*xs[:, 1], xs[-1, 1]]])
        ys = np.array(down.solve(rows[:-1], None if ended else rows[-1]))
        if self._padded is None:
            kept = (rows[:-1] * down.inside[ys[:, 1]]).sum(1).mean()
            self._padded = bool(kept < self._taste.hold)
        return np.stack([xs, ys], 1)

    def _keep(self, states: NDArray[np.int_]) -> None:
        for track, (mode, place) in zip(self._tracks, states.tolist(), strict=True):
            track.state = mode, place
        corner = np.array(
            [track.places[place] for track, (_, place) in zip(self._tracks, states, strict=True)]
        )
        self._knots.extend([corner] * (1 if self._knots else len(_EASING) + 1))
        self._settled += 1

    def _coarse(self, frame: Saliency) -> NDArray[np.float32]:
        cells: NDArray[Any] = frame.map.astype(np.float32)
        for axis, count in enumerate(cells.shape if self._stride > 1 else ()):
            parts = -(-count // self._stride)
            edges = np.arange(parts + 1) * count // parts
            sums = np.add.reduceat(cells, edges[:-1], axis)
            cells = sums / np.expand_dims(np.diff(edges), 1 - axis).astype(np.float32)
        return cells / (cells.sum() or 1)
