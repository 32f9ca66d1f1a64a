"""Which frames are shrunk for the model, such that a cut still falls on its exact frame.

Only the frames that the schedule wants are shrunk. Every other gets a glance, and where the
picture jumps, the frames on both sides are examined in full.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazecast_media.analysis.cuts import SURGE, Change
from gazecast_media.analysis.preprocessor import ModelInput, Preprocessor
from gazecast_media.analysis.shrink import glance
from gazecast_media.reading.decoder import Frame
from gazecast_models.schedule import ModelSchedule
from gazecast_server.decoding.raw import Shrunk

_JUMP, _LEAST_JUMP = 1.25, 2.5
"""Times the usual change of luma, and then so much more. Any cut changes the picture more."""

AnyFrame = Frame | Shrunk


class Selected(NamedTuple):
    """seen: None if the model does not run on the frame. look: its backbone does."""

    seen: ModelInput | None = None
    look: bool = False


class Selector:
    """redecode: gives the pictures of spare frames that lack them, if it can."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        schedule: ModelSchedule,
        redecode: Callable[[Sequence[Frame]], Sequence[Frame]],
    ) -> None:
        self._preprocessor, self._schedule, self._redecode = preprocessor, schedule, redecode
        self._glance: NDArray[np.int16] | None = None
        self._usual, self._surged = 0.0, False
        self._passed: AnyFrame | None = None
        """The last frame with a picture, if it got only a glance."""
        self._unexamined = 0

    def select(self, spare: Sequence[Frame], frame: AnyFrame) -> list[Selected]:
        """For each of the spare frames, and then for the frame that follows them."""
        assert frame.video
        preprocessor, passed, selected = self._preprocessor, self._passed, [Selected()] * len(spare)
        jumps = self._schedule.exact or self._jumps(glance(frame.video), len(spare) + 1)
        if not jumps and preprocessor.cuts.flash_s is None:
            self._unexamined += len(spare)
            if self._schedule.is_due(frame.time_s):
                return [*selected, self._examine(frame, steady=True)]
            self._passed, self._unexamined = frame, self._unexamined + 1
            return [*selected, Selected()]
        if passed and passed.video:
            preprocessor.follow(passed.video, passed.geometry, passed.time_s, self._unexamined)
            self._unexamined = 0
        if spare and preprocessor.would_cut(frame.video, frame.geometry, frame.time_s):
            selected = [self._examine(each) for each in self._redecode(spare)]
        else:
            self._unexamined += len(spare)
        return [*selected, self._examine(frame, surged=self._surged and not spare)]

    def _examine(self, frame: AnyFrame, *, steady: bool = False, surged: bool = False) -> Selected:
        if frame.video is None:
            self._unexamined += 1
            return Selected()
        frames, self._passed, self._unexamined = self._unexamined + 1, None, 0
        due = self._schedule.is_due(frame.time_s)
        seen = self._preprocessor.process(
            frame.video,
            frame.geometry,
            frame.time_s,
            frames=frames,
            steady=steady,
            surged=surged,
            wanted=due,
        )
        if not (seen.fresh or (due and seen.change is not Change.FLASH)):
            return Selected()
        return Selected(seen, self._schedule.step(frame.time_s, seen.picture.luma, seen.fresh))

    def _jumps(self, now: NDArray[np.int16] | None, frames: int) -> bool:
        last, self._glance, self._surged = self._glance, now, False
        if now is None or last is None or now.shape != last.shape:
            return True
        change, reach = int(np.add.reduce(abs(now - last), None)) / now.size, frames**0.5
        jumps = change > _JUMP * self._usual * reach + _LEAST_JUMP
        self._surged = jumps and 0 < SURGE * self._usual < change
        # One jump must not raise the bar so far that it hides the next.
        self._usual += 0.3 * (min(change / reach, 2 * self._usual + _LEAST_JUMP) - self._usual)
        return jumps
