"""One encode's size and quality, and the BD-rate between two curves of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gazecast.compress import quality
from gazecast_media.reading.source import Source
from gazecast_media.writing.encoding import Encoding
from gazecast_media.writing.writer import VideoWriter
from gazecast_models.datasets import Clip
from gazecast_models.scoring import grid, rules

Array = NDArray[Any]
_VMAF_EVERY = 15


@dataclass(frozen=True, slots=True)
class Point:
    """quality: by measure. jitter: the mean change of gaze-weighted PSNR from frame to frame."""

    bits_per_s: float
    quality: dict[str, float]
    jitter: float


class Original:
    """A clip in memory, with the weights of all its viewers and of the odd-numbered ones."""

    def __init__(self, clip: Clip, frames: int | None = None) -> None:
        with Source(clip.video) as source:
            self.frames = list(islice(source.decode(), frames))
            self.videos = [frame.video for frame in self.frames if frame.video]
            self.rate = source.presentation.frame_rate or Fraction(25)
        self.size = self.videos[0].width, self.videos[0].height
        self._shape = grid.grid_shape(self.size[0] / self.size[1])
        xy = clip.xy[: len(self.videos)]
        self._truths = {
            name: (
                quality.gaze_weights(grid.blur(grid.count(gaze, self._shape))),
                rules.scored_frames(gaze),
            )
            for name, gaze in (("gaze", xy), ("odd gaze", rules.split_viewers(xy, 0)[1]))
        }

    def measure(
        self, encoding: Encoding, offsets: Sequence[Array] | None, vmaf: bool = False
    ) -> Point:
        with TemporaryDirectory() as folder:
            path = Path(folder, "a.mp4")
            with VideoWriter(path, self.rate, replace(encoding, mapped=bool(offsets))) as output:
                for index, video in enumerate(self.videos):
                    cells = offsets[index] if offsets else None
                    output.write(video, float(index / self.rate), offsets=cells)
            with av.open(path) as written:
                bits = 8 * sum(packet.size for packet in written.demux())
            errors = [self._errors(*pair) for pair in self._pairs(path)]
            found = {"vmaf": quality.vmaf(self._pairs(path), _VMAF_EVERY)} if vmaf else {}
        squared, dissimilar = map(np.array, zip(*errors, strict=True))
        dissimilar, jitter = grid.resize(dissimilar, self._shape), 0.0
        found["psnr"] = quality.decibels(squared.mean())
        for name, (weights, scored) in self._truths.items():
            each = (squared * weights).mean((1, 2))[scored]
            found[f"{name} psnr"] = quality.decibels(each.mean())
            found[f"{name} ssim"] = quality.decibels((dissimilar * weights)[scored].mean(), 1)
            jitter = jitter or float(abs(np.diff(10 * np.log10(each))).mean())
        return Point(bits * float(self.rate) / len(errors), found, jitter)

    def _pairs(self, path: Path) -> Iterator[tuple[av.VideoFrame, av.VideoFrame]]:
        with av.open(path) as written:
            written.streams.video[0].codec_context.thread_count = 1
            yield from zip(written.decode(video=0), self.videos, strict=True)

    def _errors(self, video: av.VideoFrame, original: av.VideoFrame) -> tuple[Array, Array]:
        """The mean squared error in each cell of the scoring grid, and 1 - SSIM of each block."""
        lumas = quality.luma(video), quality.luma(original)
        squared, dissimilar = quality.block_errors(*lumas)
        if squared.shape == self._shape:
            return squared, dissimilar
        errors = np.subtract(*lumas, dtype=np.float32) ** 2
        edges = [
            np.linspace(0, n, cells + 1).round().astype(int)
            for n, cells in zip(errors.shape, self._shape, strict=True)
        ]
        rows = np.array([errors[top:bottom].sum(0) for top, bottom in pairwise(edges[0])])
        areas = np.outer(*map(np.diff, edges)).astype(np.float32)
        return np.add.reduceat(rows, edges[1][:-1], 1) / areas, dissimilar


def bd_rate(anchor: Sequence[Point], test: Sequence[Point], measure: str) -> float:
    """Bjøntegaard's: the percent more bits for the same quality, over the range that both reach."""
    curves = [
        (np.array([p.quality[measure] for p in points]), np.log([p.bits_per_s for p in points]))
        for points in (anchor, test)
    ]
    shared = np.linspace(max(q.min() for q, _ in curves), min(q.max() for q, _ in curves))
    fits = (np.polynomial.Polynomial.fit(*curve, min(3, len(anchor) - 1)) for curve in curves)
    before, after = (fit(shared).mean() for fit in fits)
    return float(100 * np.expm1(after - before))
