"""What a model should see of each frame of one video: the picture inside the bars, and the cuts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gazecast_media.analysis.bars import NO_BARS, Bars, BarTracker
from gazecast_media.analysis.cuts import Change, CutDetector
from gazecast_media.analysis.picture import Picture
from gazecast_media.analysis.shrink import Shrinker, Video, fitting
from gazecast_media.geometry import Geometry


@dataclass(frozen=True, slots=True)
class ModelInput:
    """size: which of the model's sizes the picture has. bars: exactly what it leaves out.

    fresh: the model's memory does not apply, after a cut or because the framing has changed.
    """

    picture: Picture
    size: int
    bars: Bars
    change: Change
    fresh: bool


class Preprocessor:
    """sizes: a model's input sizes, each (width, height)."""

    def __init__(self, sizes: Sequence[tuple[int, int]], shrinker: Shrinker | None = None) -> None:
        self._sizes = sizes
        self.shrinker = shrinker or Shrinker()
        self.bars, self.cuts = BarTracker(), CutDetector()
        self.framing: tuple[int, int, int] | None = None
        """The size's index, and the pixels beside and above it in the shrunken whole."""
        self._framed: tuple[Geometry, Bars] | None = None

    def follow(self, video: Video, geometry: Geometry, time_s: float, frames: int) -> None:
        """Show the search for cuts a frame that is no cut, so many frames after its last."""
        self.cuts.update(self._shrink(video, geometry)[1].luma, time_s, frames, steady=True)

    def would_cut(self, video: Video, geometry: Geometry, time_s: float) -> bool:
        framing, framed = self.framing, self._framed
        luma = self._shrink(video, geometry)[1].luma
        self.framing, self._framed = framing, framed
        return replace(self.cuts).update(luma, time_s) is Change.CUT

    def process(
        self,
        video: Video,
        geometry: Geometry,
        time_s: float,
        *,
        frames: int = 1,
        steady: bool = False,
        surged: bool = False,
        wanted: bool = True,
    ) -> ModelInput:
        """frames, steady, surged: for the `CutDetector`. wanted: even if this is no cut."""
        before = self.framing
        whole, picture = self._shrink(video, geometry)
        change = self.cuts.update(picture.luma, time_s, frames, steady=steady, surged=surged)
        new_shot = change is Change.CUT
        measured = new_shot or (wanted and change is not Change.FLASH)
        if measured and self.bars.update(whole.luma, time_s, new_shot):
            whole, picture = self._shrink(video, geometry)
            self.cuts = CutDetector(usual=self.cuts.usual)
            self.cuts.update(picture.luma, time_s)
        assert self.framing
        size, x, y = self.framing
        height, width = whole.luma.shape
        bars = (x / width, y / height) if x or y else NO_BARS
        return ModelInput(picture, size, bars, change, new_shot or self.framing != before)

    def _shrink(self, video: Video, geometry: Geometry) -> tuple[Picture, Picture]:
        """The whole picture, at the scale that gives its inside a model's size, and that inside."""
        if self.framing is None or self._framed != (geometry, self.bars.bars):
            self._framed = geometry, (bars := self.bars.bars)
            inside = [1 - 2 * bar for bar in bars]
            size = fitting(self._sizes, geometry.aspect * inside[0] / inside[1])
            x, y = (2 * round(self._sizes[size][i] * bars[i] / inside[i] / 2) for i in (0, 1))
            self.framing = size, x, y
        size, x, y = self.framing
        width, height = self._sizes[size]
        whole = self.shrinker.shrink(video, geometry.orientation, width + 2 * x, height + 2 * y)
        if not (x or y):
            return whole, whole
        luma = whole.luma[y : y + height, x : x + width]
        chroma = whole.chroma[:, y // 2 : (y + height) // 2, x // 2 : (x + width) // 2]
        return whole, Picture(np.ascontiguousarray(luma), np.ascontiguousarray(chroma))
