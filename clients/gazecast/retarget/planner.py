"""A crop path for a whole video: still where that is enough, smooth pans, jumps only at cuts."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

from gazecast.errors import InvalidInput
from gazecast.results import Saliency
from gazecast.retarget.boxes import Box, parse_aspect
from gazecast.retarget.shot import Shot
from gazecast.retarget.track import Taste

WHOLE_S = 60.0
"""A longer shot is planned in overlapping pieces of this length, so that memory stays flat."""
MOST_ZOOM = 8


class Planner:
    """Push each frame's saliency in, and take the boxes that are settled, in order.

    lookahead_s: live, the longest that a box trails its frame. None plans each shot as a whole.
    zoom: how much smaller the window is than the largest that fits.
    pad: a shot whose attention no window can hold gets the whole picture as its box.
    """

    def __init__(
        self,
        aspect: str | float | Fraction,
        *,
        lookahead_s: float | None = None,
        zoom: float = 1.0,
        pad: bool = False,
        taste: Taste = Taste(),  # noqa: B008
    ) -> None:
        if not 1 <= zoom <= MOST_ZOOM:
            raise InvalidInput(f"A zoom is from 1 to {MOST_ZOOM}, not {zoom:g}.")
        if lookahead_s is not None and not 0 <= lookahead_s <= 10:
            raise InvalidInput(f"A look-ahead is from 0 to 10 s, not {lookahead_s:g}.")
        self._settings = parse_aspect(aspect), zoom, pad, taste
        self._lookahead_s = lookahead_s
        self._shot: Shot | None = None
        self._time_s = 0.0

    def push(self, frame: Saliency) -> list[Box]:
        shot, boxes = self._shot, []
        if (
            not shot
            or frame.cut
            or (shot.size, shot.shape) != (frame.display_size, frame.map.shape)
        ):
            boxes = self.finish()
            shot = self._shot = Shot(frame, *self._settings)
        shot.add(frame)
        step_s, self._time_s = frame.time - self._time_s, frame.time
        if self._lookahead_s is not None:
            # A box is settled now if the next frame would come too late for it.
            boxes += shot.settle(frame.time + max(step_s, 0) - self._lookahead_s, ended=False)
        elif frame.time - shot.waiting[0][1] > WHOLE_S:
            boxes += shot.settle(frame.time - WHOLE_S / 4, ended=False)
        return boxes

    def finish(self) -> list[Box]:
        shot, self._shot = self._shot, None
        return shot.settle(math.inf, ended=True) if shot else []


def crop_path(
    frames: Iterable[Saliency], aspect: str | float | Fraction, **options: Any
) -> Iterator[Box]:
    """One box for each frame. The options are those of `Planner`."""
    planner = Planner(aspect, **options)
    for frame in frames:
        yield from planner.push(frame)
    yield from planner.finish()
