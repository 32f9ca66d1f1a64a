"""From a decoded frame of any kind to a small picture: the one preprocessing that there is."""

import math
from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from gazecast_media.analysis import hdr
from gazecast_media.analysis.picture import Picture
from gazecast_media.errors import MediaError
from gazecast_media.filtering import Chain
from gazecast_media.geometry import Orientation

BLACK = 16
_PLANAR_BITS = {
    f"yuv{kind}p{ending}": bits
    for kind in ("420", "422", "444", "j420")
    for ending, bits in (("", 8), ("10le", 10))
}
_ROWS_A_ROW = 1.4
"""A rough shrink still averages at least so many."""

Video = av.VideoFrame | Picture
"""A decoded frame, or one that a client has shrunk already."""
_USUAL_MATRICES = (1, 2, 5, 6, 9)


def fitting(sizes: Sequence[tuple[int, int]], aspect: float) -> int:
    """Which (width, height) stretches a picture of this width / height the least."""
    return min(range(len(sizes)), key=lambda i: abs(math.log(aspect * sizes[i][1] / sizes[i][0])))


def plane(video: av.VideoFrame, index: int, dtype: Any = np.uint8) -> NDArray[Any]:
    """A view of one plane of a planar frame, without the padding of its rows."""
    data: Any = video.planes[index]
    size = np.dtype(dtype).itemsize
    return np.ndarray((data.height, data.width), dtype, data, strides=(data.line_size, size))


def frame_of(planes: Sequence[NDArray[Any]]) -> av.VideoFrame:
    """From Y, U and V of 4:2:0, in 8 bits or in 10."""
    layout = "yuv420p" if planes[0].itemsize == 1 else "yuv420p10le"
    video = av.VideoFrame(planes[0].shape[1], planes[0].shape[0], layout)
    for index, samples in enumerate(planes):
        plane(video, index, samples.dtype)[...] = samples
    return video


def as_frame(picture: Picture) -> av.VideoFrame:
    return frame_of((picture.luma, *picture.chroma))


def is_rgb(video: av.VideoFrame) -> bool:
    return video.format.is_rgb or video.format.has_palette


def has_alpha(video: av.VideoFrame) -> bool:
    return video.format.has_palette or any(part.is_alpha for part in video.format.components)


def glance(video: Video) -> NDArray[np.int16] | None:
    """A few thousand of the coded luma's pixels, at 8 bits, if they can be had at no cost."""
    if isinstance(video, Picture):
        luma, bits = video.luma, 8
    elif bits := _PLANAR_BITS.get(video.format.name, 0):
        luma = plane(video, 0, np.uint8 if bits == 8 else np.uint16)
    else:
        return None
    height, width = luma.shape
    down, across = height // 36 or 1, width // 64 or 1
    samples = luma[down // 2 :: down, across // 2 :: across].astype(np.int16)
    return samples if bits == 8 else samples >> (bits - 8)


class Shrinker:
    """Keeps the scaler's tables from one frame to the next.

    rough: read only some of a large picture's rows.
    """

    def __init__(self, *, rough: bool = False) -> None:
        self._rough, self._scaler = rough, VideoReformatter()
        self._format, self._alpha, self._rgb = "", False, False
        self._halvers: dict[int, Chain] = {}

    def shrink(self, video: Video, orientation: Orientation, width: int, height: int) -> Picture:
        """width, height: even numbers, of the upright picture."""
        if isinstance(video, Picture):
            if video.luma.shape == (height, width):
                return video
            video = as_frame(video)
        if video.format.name != self._format:
            self._format, self._rgb, self._alpha = (
                video.format.name,
                is_rgb(video),
                has_alpha(video),
            )
        is_hdr = video.color_trc in hdr.TRANSFERS and not self._rgb
        # The scaler refuses the rarer matrices. From YUV to YUV none is applied, so any will do.
        rare = not self._rgb and video.colorspace not in _USUAL_MATRICES
        matrix = Colorspace.ITU709 if rare else None
        if self._rough and self._format in _PLANAR_BITS:
            video = self._with_fewer_rows(video, orientation.swap(width, height)[1])
        try:
            small = self._scaler.reformat(
                video,
                *orientation.swap(width, height),
                "yuva420p" if self._alpha else "yuv420p",
                src_colorspace=matrix,
                dst_colorspace=Colorspace.ITU709 if self._rgb else matrix,
                interpolation=Interpolation.AREA,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
        except av.FFmpegError as error:
            raise MediaError(
                f"A {video.width}x{video.height} picture in {self._format} cannot be scaled "
                f"({error.strerror})."
            ) from error
        luma, chroma = plane(small, 0), np.array((plane(small, 1), plane(small, 2)))
        if self._alpha:
            opacity = plane(small, 3) / np.float32(255)
            luma = (BLACK + 0.5 + opacity * (luma - np.float32(BLACK))).astype(np.uint8)
            chroma = (128.5 + opacity[::2, ::2] * (chroma - np.float32(128))).astype(np.uint8)
        if is_hdr:
            luma, chroma = hdr.to_sdr(luma, chroma, video.color_trc)
        # A copy where the scaler had nothing to do, since the caller may reuse its frame.
        upright = np.array(orientation.to_displayed(luma), order="C", copy=small is video or None)
        return Picture(upright, np.ascontiguousarray(orientation.to_displayed(chroma)))

    def _with_fewer_rows(self, video: av.VideoFrame, height: int) -> av.VideoFrame:
        """The scaler's time goes with the rows that it reads. Taking a field copies nothing."""
        halvings = int(math.log2(max(1, video.height / (_ROWS_A_ROW * height))))
        if not halvings:
            return video
        if halvings not in self._halvers:
            self._halvers[halvings] = Chain([("field", "")] * halvings)
        return self._halvers[halvings].run(video)[-1]
