"""Writing pictures that gazecast has made: H.264 to a file, a pipe or a URL, or one image."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av

from gazecast_media import tracks
from gazecast_media.demuxer import NETWORK_PROTOCOLS
from gazecast_media.errors import MediaError
from gazecast_media.source import Source, is_url, public_name

VIDEO_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".ts": "mpegts"}
IMAGE_CODECS = {
    ".png": ("png", "rgb24"),
    ".jpg": ("mjpeg", "yuvj420p"),
    ".jpeg": ("mjpeg", "yuvj420p"),
}
BT709 = (1, 1, 1)
_URL_FORMATS = {"rtmp": "flv", "rtmps": "flv", "rtsp": "rtsp", "rtp": "rtp_mpegts"}
_TIME_BASE = Fraction(1, 90000)


def even(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def is_stream(target: object) -> bool:
    """Whether an output's name means standard output or a URL."""
    return target == "-" or is_url(target)


class VideoWriter:
    """target: a path, "-" or a URL. The first picture sets the size and the layout.

    source: whose audio and subtitles go along. colour: primaries, transfer and matrix.
    """

    def __init__(
        self,
        target: Path | str,
        rate: Fraction | None,
        *,
        source: Source | None = None,
        colour: tuple[int, int, int] = BT709,
        crf: int = 20,
        preset: str = "veryfast",
        live: bool = False,
    ) -> None:
        self._name = (
            public_name(target) if isinstance(target, str) and is_url(target) else "the video"
        )
        self._source, self._rate, self._colour = source, rate or Fraction(25), colour
        self._options = {"crf": str(crf), "preset": preset}
        if live:
            self._options |= {"tune": "zerolatency", "g": str(round(2 * self._rate))}
        self._stream: av.VideoStream | None = None
        self._tracks: dict[int, tracks.Track] = {}
        self._last_pts = -1
        self.count = 0
        options: dict[str, str]
        # Never a Python file: PyAV would swallow a Ctrl-C that came inside its write.
        if isinstance(target, Path):
            name, kind, options = f"file:{target}", VIDEO_FORMATS[target.suffix.lower()], {}
        elif target == "-":
            name, kind, options = "pipe:1", "mpegts", {}
        else:
            name, kind = target, _URL_FORMATS.get(target.partition(":")[0].lower(), "mpegts")
            options = {"protocol_whitelist": NETWORK_PROTOCOLS}
        if live:
            options |= {"flush_packets": "1", "max_interleave_delta": "500000"}
        with self._explained():
            self._output = av.open(name, "w", kind, container_options=options)

    def write(self, video: av.VideoFrame, time_s: float) -> None:
        """time_s: from the first frame."""
        with self._explained():
            stream = self._stream or self._start(video)
            time_s += self._source.first_frame_s if self._source else 0
            self._last_pts = max(round(time_s / _TIME_BASE), self._last_pts + 1)
            video.pts, video.time_base = self._last_pts, _TIME_BASE
            self._mux(stream.encode(video))
        self.count += 1

    def carry(self, packets: Iterable["av.Packet[Any]"]) -> None:
        """Packets of the source's other streams. Only after the first picture."""
        with self._explained():
            for packet in packets:
                if self._source and (track := self._tracks.get(packet.stream_index)):
                    track.write(packet, self._source.start_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind:
            with suppress(av.FFmpegError):
                self._output.close()
            return
        with self._explained(), self._output:
            self._mux(self._stream.encode(None) if self._stream else [])
            for track in self._tracks.values():
                track.finish()

    def _start(self, video: av.VideoFrame) -> av.VideoStream:
        stream = self._stream = self._output.add_stream("libx264", self._rate, self._options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = (
            video.width,
            video.height,
            video.format.name,
        )
        context.color_primaries, context.color_trc, context.colorspace = self._colour
        context.time_base, context.sample_aspect_ratio = _TIME_BASE, Fraction(1)
        context.thread_type = "AUTO"
        if self._source:
            self._tracks = tracks.carry(self._source.container, self._output)
        return stream

    def _mux(self, packets: list["av.Packet[Any]"]) -> None:
        for packet in packets:
            packet.duration = packet.duration or round(1 / (self._rate * _TIME_BASE))
            self._output.mux(packet)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise MediaError(f"Cannot write {self._name}: {error.strerror}.") from error


def write_video(
    path: Path, frames: Iterable[tuple[float, av.VideoFrame]], rate: Fraction | None
) -> int:
    """frames: each one's seconds, and a yuv420p picture in BT.709. Returns how many there were."""
    with VideoWriter(path, rate) as output:
        for time_s, video in frames:
            output.write(video, time_s)
    return output.count


def write_image(path: Path, video: av.VideoFrame, size: tuple[int, int]) -> None:
    codec, layout = IMAGE_CODECS[path.suffix.lower()]
    context = av.CodecContext.create(codec, "w")
    assert isinstance(context, av.VideoCodecContext)
    context.width, context.height, context.pix_fmt = *size, layout
    context.time_base, context.qmax = _TIME_BASE, 3
    video = video.reformat(*size, layout, "ITU709", "ITU601", dst_color_range="JPEG")
    path.write_bytes(b"".join(map(bytes, context.encode(video) + context.encode(None))))
