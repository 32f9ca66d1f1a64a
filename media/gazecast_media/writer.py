"""Writing pictures that gazecast has drawn, as H.264 or as one image."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av

from gazecast_media.errors import MediaError

VIDEO_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
IMAGE_CODECS = {
    ".png": ("png", "rgb24"),
    ".jpg": ("mjpeg", "yuvj420p"),
    ".jpeg": ("mjpeg", "yuvj420p"),
}
_TIME_BASE = Fraction(1, 90000)
_BT709 = 1


def even(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def write_video(
    path: Path, frames: Iterable[tuple[float, av.VideoFrame]], rate: Fraction | None
) -> int:
    """frames: each one's seconds, and a yuv420p picture in BT.709. Returns how many there were."""
    frames, count, last_pts = iter(frames), 0, -1
    first = next(frames)
    try:
        # By name, since PyAV would swallow a Ctrl-C that came inside a Python file's write.
        with av.open(f"file:{path}", "w", VIDEO_FORMATS[path.suffix.lower()]) as output:
            stream = output.add_stream("libx264", rate or 25, {"crf": "20", "preset": "veryfast"})
            context = stream.codec_context
            context.width, context.height, context.time_base = (
                first[1].width,
                first[1].height,
                _TIME_BASE,
            )
            context.colorspace = context.color_primaries = context.color_trc = _BT709
            for time_s, video in chain([first], frames):
                last_pts = max(round(time_s / _TIME_BASE), last_pts + 1)
                video.pts, video.time_base = last_pts, _TIME_BASE
                output.mux(stream.encode(video))
                count += 1
            output.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise MediaError(f"Cannot write the video: {error.strerror}.") from error
    return count


def write_image(path: Path, video: av.VideoFrame, size: tuple[int, int]) -> None:
    codec, layout = IMAGE_CODECS[path.suffix.lower()]
    context = av.CodecContext.create(codec, "w")
    assert isinstance(context, av.VideoCodecContext)
    context.width, context.height, context.pix_fmt = *size, layout
    context.time_base, context.qmax = _TIME_BASE, 3
    video = video.reformat(*size, layout, "ITU709", "ITU601", dst_color_range="JPEG")
    path.write_bytes(b"".join(map(bytes, context.encode(video) + context.encode(None))))
