"""From a container to its video's packets."""

import errno
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, Literal

import av
from av.stream import Disposition

from gazecast_media.errors import MediaError, Truncated
from gazecast_media.reading import description, jpeg, urls
from gazecast_media.reading.coded import (
    ALPHA_ID,
    MAX_PIXELS,
    PALETTE_BYTES,
    Coding,
    Packet,
    Presentation,
    check_size,
)
from gazecast_media.reading.ending import Tally, said_goodbye
from gazecast_media.reading.heif import Photo
from gazecast_media.reading.opening import STILLS, Input, NotVideo
from gazecast_media.reading.stall import StallWatch

_UNTIMED = ("av1", "h264", "hevc", "obu", "vvc")
"""Bare streams, for which FFmpeg would assume 25 fps. Their decoder knows better."""
_NOT_VIDEO = Disposition.attached_pic | Disposition.timed_thumbnails
_MAX_PACKETS_BEFORE_A_KEYFRAME = 1000


class Demuxer:
    """source: an open file, which may be a pipe, or a URL. name: what messages call it.

    others: `packets` calls it with each packet of another stream, in the order of the container.
    live: a pipe plays on like a live URL, so video that stalls has ended.

    A URL that may open later raises `urls.Unreachable`.
    """

    def __init__(
        self,
        source: BinaryIO | str,
        name: str,
        *,
        others: Callable[["av.Packet[Any]"], None] | None = None,
        max_pixels: int = MAX_PIXELS,
        ca_file: urls.CaFile = None,
        live: bool = False,
    ) -> None:
        self.name, self._others = name, others
        self._is_rtmp = isinstance(source, str) and urls.scheme_of(source).startswith("rtmp")
        self._input = Input(source, name, bool(others), max_pixels, ca_file)
        self.container, self.seekable = self._input.container, self._input.seekable
        self.live = live or self._input.live
        """Also true of HTTP sources with no end: a growing HLS playlist, and a camera's MJPEG."""
        try:
            self.format = self.container.format.name.partition(",")[0]
            self.stream = self._video_stream()
            self._packets = self._read()
            self.coding, self.presentation = self._describe(max_pixels)
            self.still = self._input.photo is not None or self._is_one_picture()
        except BaseException:
            self._input.close()
            raise
        duration = self.container.duration
        self.duration_s = duration / av.time_base if duration and not self.still else None
        self.frames = 1 if self.still else self.stream.frames or None

    def packets(self) -> Iterator[Packet]:
        """After the last, it raises `Truncated` if the video ended before it should have."""
        if self._input.photo:
            yield from self._tiles(self._input.photo)
            return
        index, palette, extradata = self.stream.index, b"", b""
        for packet in self._packets:
            if packet.stream_index != index:
                if self._others:
                    self._others(packet)
                continue
            own = self._converted(packet)
            palette, extradata = own.palette or palette, own.extradata or extradata
            if own.keyframe and (palette or extradata):
                # Again on each keyframe, since a decoder may start at any of them.
                own = replace(own, palette=palette, extradata=extradata)
            yield own

    def close(self) -> None:
        self._input.close()

    def _video_stream(self) -> av.VideoStream:
        streams, photo = self.container.streams, self._input.photo
        videos = [stream for stream in streams.video if not stream.disposition & _NOT_VIDEO]
        if photo:
            videos = [stream for stream in videos if stream.id == photo.items[0]]
        if not videos and (failure := self._input.failure):
            raise urls.Unreachable(f"Cannot read {self.name}: {urls.cause_of(failure)}.")
        if not videos:
            raise NotVideo(f"{self.name} has {'only audio and ' * bool(streams.audio)}no video.")
        # An animated AVIF also has its first frame as a stream of its own.
        return max(videos, key=lambda s: (s.frames != 1, s.disposition & Disposition.default))

    def _describe(self, max_pixels: int) -> tuple[Coding, Presentation]:
        stream, photo = self.stream, self._input.photo
        coding = description.coding_of(stream, self.name)
        columns, rows = photo.tiles if photo else (1, 1)
        check_size(coding.width * columns, coding.height * rows, max_pixels)
        known = {}
        if self.format in ("mov", "matroska") and not photo:
            first = self._peek(_MAX_PACKETS_BEFORE_A_KEYFRAME)
            known = description.container_side_data(stream, first, max_pixels)
        presentation = description.presentation_of(stream, known, self.format not in _UNTIMED)
        if not photo:
            return coding, presentation
        return replace(coding, tiles=photo.tiles), replace(
            presentation,
            display_matrix=photo.orientation.matrix,
            colour=photo.colour or presentation.colour,
            crop=photo.crop,
        )

    def _peek(self, count: int) -> Iterator["av.Packet[Any]"]:
        """The first packets, which `packets` will still give."""
        held: list[av.Packet[Any]] = []
        rest, self._packets = self._packets, chain(held, self._packets)
        for packet in islice(rest, count):
            held.append(packet)
            yield packet

    def _is_one_picture(self) -> bool:
        if self.format not in STILLS:
            return False
        first, *more = map(bytes, self._peek(2))
        if more and self.coding.codec == "mjpeg" and not jpeg.is_photo(first, more[0]):
            return False
        if more and self.coding.codec != "mjpeg" and first[:2] == more[0][:2]:
            return False
        self._packets = islice(self._packets, 1)
        return True

    def _converted(self, packet: "av.Packet[Any]") -> Packet:
        if self.format in _UNTIMED:
            return Packet(bytes(packet), keyframe=packet.is_keyframe)
        palette, addition = _side(packet, "palette"), b""
        if self.coding.alpha:
            addition = _side(packet, "matroska_block_additional")
        return Packet(
            bytes(packet),
            # AVI has no display times, and those that FFmpeg makes up are wrong with B-frames.
            None if self.format == "avi" else packet.pts,
            packet.dts,
            min(max(packet.duration or 0, 0), 2**32 - 1),
            packet.is_keyframe,
            packet.is_discard,
            palette if len(palette) == PALETTE_BYTES else b"",
            _side(packet, "new_extradata"),
            addition.removeprefix(ALPHA_ID) if addition.startswith(ALPHA_ID) else b"",
        )

    def _tiles(self, photo: Photo) -> Iterator[Packet]:
        wanted = set(photo.items)
        found: dict[int, Any] = {
            p.stream.id: p for p in self._packets if p.stream and p.stream.id in wanted
        }
        if len(found) < len(wanted):
            raise Truncated(f"{self.name} is truncated: a part of its picture is missing.")
        previous = self.coding.extradata
        for item in photo.items:
            extradata = found[item].stream.codec_context.extradata or b""
            changed, previous = extradata if extradata != previous else b"", extradata
            yield Packet(bytes(found[item]), keyframe=True, extradata=changed)

    def _read(self) -> Iterator["av.Packet[Any]"]:
        tally, feed, index = Tally(self.container, self.stream), self._input.feed, self.stream.index
        packets, error = self.container.demux(), None
        watch = StallWatch(float(self.stream.average_rate or 1))
        if self.live and feed:
            feed.watch = watch  # It also sees the streams that PyAV drops for having begun late.
        elif self.live:
            packets = iter(partial(watch.wait, partial(next, packets, None)), None)
        try:
            for packet in packets:
                if packet.size:
                    tally.add(packet)
                    if packet.stream_index == index:
                        watch.saw_video()
                    yield packet
        except IndexError:
            pass  # After its last packet, PyAV 18 stumbles over streams that appeared late.
        except (av.FFmpegError, ConnectionError) as fault:
            # Multipart JPEG ends with a boundary, which FFmpeg takes for a broken frame.
            error = None if self.format == "mpjpeg" and feed and feed.ended else fault
        self._check_end(tally, self._input.failure or error)

    def _check_end(self, tally: Tally, error: Exception | None) -> None:
        name, count, feed = self.name, tally.frames, self._input.feed
        if self.format == "mov" and not (self.seekable or count or self._input.failure):
            raise MediaError(
                f"{name} is an MP4 with its index at the end, which cannot be read as a "
                "stream: use MPEG-TS, Matroska or fragmented MP4, or send its packets."
            )
        cause = urls.cause_of(error).rstrip(".") if error else ""
        if feed and self._is_rtmp and isinstance(error, OSError | av.FFmpegError):
            if said_goodbye(feed):
                return
            cause = "the connection closed" if error.errno == errno.EIO else cause
        if error:
            raise Truncated(f"{name} breaks off after {count} frames ({cause}).")
        if feed and not self._is_rtmp and tally.is_cut_short(self.format, feed):
            raise Truncated(f"{name} is truncated: it ends after {count} frames.")


def content_of(path: Path) -> Literal["video", "image"]:
    """What a file holds, whatever its name. It reads little more than the header.

    It raises `NotVideo` for a document or a song, and another `MediaError` for a video or an image
    that cannot be read.
    """
    try:
        file = path.open("rb", 0)
    except OSError as error:
        raise MediaError(f"Cannot read {path}: {error.strerror}.") from error
    with file:
        demuxer = Demuxer(file, str(path))
        demuxer.close()
    return "image" if demuxer.still else "video"


def _side(packet: "av.Packet[Any]", kind: Any) -> bytes:
    return bytes(packet.get_sidedata(kind)) if packet.has_sidedata(kind) else b""
