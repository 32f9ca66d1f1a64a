"""From a client's uncompressed frame to FFmpeg's."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import av
import numpy as np

from gazecast_media.analysis.picture import Picture
from gazecast_media.analysis.shrink import Video
from gazecast_media.errors import InvalidInput, TooLarge
from gazecast_media.geometry import Geometry
from gazecast_media.reading.coded import check_size
from gazecast_media.reading.messages import MAX_SIDE
from gazecast_proto import saliency_pb2 as pb

_LAYOUTS = {
    pb.PIXEL_FORMAT_YUV420P: "yuv420p",
    pb.PIXEL_FORMAT_NV12: "nv12",
    pb.PIXEL_FORMAT_RGB24: "rgb24",
}


class Shrunk(NamedTuple):
    """In the place of a decoder's `Frame`, for a picture that its client has shrunk."""

    video: Video
    geometry: Geometry
    time_s: float
    pts: int | None
    number: int


def is_shrunk(message: pb.RawFrame, sizes: Sequence[tuple[int, int]]) -> bool:
    """Whether its client has brought it to one of the model's sizes."""
    fits = message.format == pb.PIXEL_FORMAT_YUV420P and (message.width, message.height) in sizes
    return fits and message.HasField("display_size")


def picture(message: pb.RawFrame, sizes: Sequence[tuple[int, int]]) -> Picture | None:
    """A view of a frame that is shrunk, and has the right number of bytes."""
    width, height = message.width, message.height
    if not is_shrunk(message, sizes) or len(data := message.data) != width * height * 3 // 2:
        return None
    luma = np.ndarray((height, width), np.uint8, data)
    return Picture(luma, np.ndarray((2, height // 2, width // 2), np.uint8, data, luma.size))


@lru_cache(maxsize=256)
def shown_at(width: int, height: int) -> Geometry:
    _check_sides(width, height, "`display_size`")
    return Geometry((width, height))


def frame(message: pb.RawFrame, max_pixels: int) -> av.VideoFrame:
    width, height, layout = message.width, message.height, _LAYOUTS.get(message.format)
    if layout is None:
        raise InvalidInput("A raw frame's `format` must be yuv420p, nv12 or rgb24.")
    _check_sides(width, height, "A raw frame")
    check_size(width, height, max_pixels)
    half = ((height + 1) // 2, (width + 1) // 2)
    planes = {
        "rgb24": [(height, 3 * width)],
        "nv12": [(height, width), (half[0], 2 * half[1])],
        "yuv420p": [(height, width), half, half],
    }[layout]
    data, size = message.data, sum(map(math.prod, planes))
    if len(data) != size:
        raise InvalidInput(f"A {width}x{height} {layout} frame has {size} bytes, not {len(data)}.")
    video, start = av.VideoFrame(width, height, layout), 0
    plane: Any
    for plane, shape in zip(video.planes, planes, strict=True):
        rows = np.ndarray(shape, np.uint8, plane, strides=(plane.line_size, 1))
        rows[...] = np.ndarray(shape, np.uint8, data, start)
        start += rows.size
    return video


def _check_sides(width: int, height: int, what: str) -> None:
    if not (width and height):
        raise InvalidInput(f"{what} needs a width and a height.")
    if max(width, height) > MAX_SIDE:
        raise TooLarge(f"{what} is {width}x{height}, and the limit for a side is {MAX_SIDE}.")
