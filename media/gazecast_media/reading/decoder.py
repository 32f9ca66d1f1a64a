"""From packets to frames in display order, each with its time and geometry."""

import bisect
import errno
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from typing import Any

import av
from av.codec.context import Flags
from av.codec.hwaccel import HWAccel
from av.video.reformatter import ColorRange

from gazecast_media.errors import MediaError, TooLarge
from gazecast_media.filtering import Chain
from gazecast_media.geometry import Geometry
from gazecast_media.reading.clock import DEFAULT_FRAME_S, Clock
from gazecast_media.reading.coded import (
    ALPHA_ID,
    MAX_PIXELS,
    UNSPECIFIED,
    Coding,
    Crop,
    Packet,
    Presentation,
    check_codec,
    check_size,
    fraction,
)
from gazecast_media.reading.side_data import attach, display_matrix, padded
from gazecast_media.reading.thinning import CODECS as THINNED_CODECS
from gazecast_media.reading.thinning import Decoded, Thinner
from gazecast_media.reading.tiles import Mosaic

_REORDER_LIMIT = 128
"""A packet that has given no frame after so many more never will."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own ignore the alpha plane."""


@dataclass(frozen=True, slots=True)
class Frame:
    """video: None for a frame that was passed over. time_s: from the first frame.

    number: the place of its packet among those that the decoder was given.
    duration_s: how long it is shown if no other follows. spare: a thinning decoder left it out.
    """

    video: av.VideoFrame | None
    geometry: Geometry
    time_s: float
    pts: int | None
    number: int = 0
    duration_s: float = 0.0
    spare: bool = False


class Presenter:
    """Gives uncompressed frames their time, crop, geometry and colour tags."""

    def __init__(self, presentation: Presentation) -> None:
        self._presentation = presentation
        self._unit_s = float(presentation.time_base)
        rate = presentation.frame_rate
        self.clock = Clock(float(1 / rate) if rate and rate <= 1000 else DEFAULT_FRAME_S)
        self._geometry, self._size = Geometry((1, 1)), (0, 0)
        self._crop: Chain | None = None

    def present(
        self,
        video: av.VideoFrame | None,
        pts: int | None,
        duration: int = 0,
        number: int = 0,
        pixel_aspect: object = None,
        spare: bool = False,
    ) -> Frame:
        given = self._presentation
        if video is not None:
            if (video.width, video.height) != self._size:
                self.measure(video, pixel_aspect)
            if self._crop:
                (video,) = self._crop.run(video)
            if video.color_trc == UNSPECIFIED:
                video.color_trc = given.colour.transfer
            if video.color_primaries == UNSPECIFIED:
                video.color_primaries = given.colour.primaries
            if video.colorspace == UNSPECIFIED:
                video.colorspace = given.colour.matrix
            if given.colour.full_range:
                video.color_range = ColorRange.JPEG
        time_s = self.tick(pts, duration)
        return Frame(video, self._geometry, time_s, pts, number, self.clock.frame_s, spare)

    @property
    def has_measured(self) -> bool:
        return self._size != (0, 0)

    def measure(self, video: av.VideoFrame, pixel_aspect: object) -> None:
        """Take the geometry of the frames to come from this one."""
        given, self._size = self._presentation, (video.width, video.height)
        self._crop, shown = _cropping(given.crop, *self._size)
        matrix = given.display_matrix or display_matrix(video)
        self._geometry = Geometry.of(*shown, matrix, given.pixel_aspect or fraction(pixel_aspect))

    def tick(self, pts: int | None, duration: int = 0) -> float:
        """The next frame's time."""
        return self.clock.tick(None if pts is None else pts * self._unit_s, duration * self._unit_s)


def _cropping(crop: Crop, width: int, height: int) -> tuple[Chain | None, tuple[int, int]]:
    """The filter and the size that it leaves. Players ignore a crop that would leave nothing."""
    shown = width - crop.left - crop.right, height - crop.top - crop.bottom
    if crop == Crop() or min(shown) < 1:
        return None, (width, height)
    return Chain([("crop", f"{shown[0]}:{shown[1]}:{crop.left}:{crop.top}:exact=1")]), shown


class Decoder:
    """threads: more than one holds frames back, so live video wants one.

    hardware: a device that decodes, or FFmpeg's name for its type, such as "cuda".
    live: hold no frame back on the mere chance that B-frames will come.
    rough: leave out the loop filter, whose work does not show in a much smaller picture.
    thin: leave out frames that no other needs. They come without pictures, marked `spare`.
    """

    def __init__(
        self,
        coding: Coding,
        presentation: Presentation,
        *,
        threads: int = 1,
        max_pixels: int = MAX_PIXELS,
        hardware: str | HWAccel | None = None,
        live: bool = False,
        rough: bool = False,
        thin: bool = False,
    ) -> None:
        check_codec(coding.codec)
        columns, rows = coding.tiles
        check_size(coding.width * columns, coding.height * rows, max_pixels)
        self.presenter = Presenter(presentation)
        self.damaged = 0
        """Packets that failed or were patched up. Those before the first picture do not count."""
        self._max_pixels = max_pixels
        self._open = partial(_open, coding, threads, max_pixels, hardware, rough)
        self._in_order = live and not coding.reorder_depth
        self._context = self._open(self._in_order)
        self._side_data = presentation.side_data
        self._mosaic = Mosaic(columns, rows, max_pixels) if columns * rows > 1 else None
        rate = float(presentation.frame_rate or 0)
        self._thinner = Thinner(coding, rate) if thin and not self._mosaic else None
        self._waiting: dict[int, tuple[int | None, int, bool]] = {}
        self._passed: list[tuple[int, int]] | None = None
        self._rate_unknown = presentation.frame_rate is None
        self._number = -1
        self._started = False

    def decode(
        self, packet: Packet, *, hurry: bool = False, keep_spare: bool = False
    ) -> list[Frame]:
        """hurry: decode nothing until the next keyframe, and give frames without pictures.

        keep_spare: if this packet's frame is spare, give it its picture all the same.
        """
        self._number += 1
        if not packet.data:
            return []
        if hurry or (self._passed is not None and not packet.keyframe):
            return self._pass_over(packet)
        passed = [] if self._passed is None else self.flush()
        if self._in_order and not self._started and _is_reordered(packet):
            self._in_order, self._context = False, self._open(False)
        if self._thinner and self.presenter.clock.time_s is not None:
            self._thinner.go_on()
        if self._thinner and self._thinner.is_spare(packet):
            if not packet.discard:
                self._thinner.set_aside(packet, self._number, decoded=keep_spare)
            if packet.discard or not keep_spare:
                return passed
        coded = self._coded(packet)
        # A decoder passes `pts` through untouched, so a number there finds the packet again.
        coded.pts, coded.dts, coded.is_keyframe = self._number, packet.dts, packet.keyframe
        self._waiting[self._number] = packet.pts, packet.duration, packet.discard
        self._waiting.pop(self._number - _REORDER_LIMIT, None)
        return passed + self._present(self._run(coded))

    def flush(self) -> list[Frame]:
        """The frames held back. Decoding can go on from a keyframe."""
        if (passed := self._passed) is None:
            return self._present(self._drain(), last=True)
        self._passed = None
        return [self.presenter.present(None, pts, 0, number) for pts, number in passed]

    def _coded(self, packet: Packet) -> "av.Packet[Any]":
        coded = padded(packet.data)
        for kind, data in self._side_data:
            attach(coded, kind, data)
        if packet.palette:
            attach(coded, "palette", packet.palette)
        if packet.extradata:
            attach(coded, "new_extradata", packet.extradata)
        if packet.alpha:
            attach(coded, "matroska_block_additional", ALPHA_ID + packet.alpha)
        return coded

    def _pass_over(self, packet: Packet) -> list[Frame]:
        stamps = [] if packet.discard else [(packet.pts, self._number)]
        if self._passed is None:
            # A frame that the decoder holds may be shown after packets that have not come yet.
            self._passed, stamps = [], [(pts, n) for _, pts, _, n in self._drain()] + stamps
        waiting = sorted(self._passed + [(pts, n) for pts, n in stamps if pts is not None])
        # No later packet is shown before this one is decoded.
        shown = 0 if packet.dts is None else bisect.bisect(waiting, (packet.dts + 1,))
        due = max(shown, len(waiting) - (2 if packet.dts is None else 16))
        self._passed = waiting[due:]
        untimed = [stamp for stamp in stamps if stamp[0] is None]
        return [self.presenter.present(None, pts, 0, n) for pts, n in (*untimed, *waiting[:due])]

    def _drain(self) -> list[Decoded]:
        decoded = self._run(None)
        self._context.flush_buffers()
        return decoded

    def _run(self, coded: "av.Packet[Any] | None") -> list[Decoded]:
        context = self._context
        try:
            videos = context.decode(coded)
        except av.FFmpegError as error:
            # Some decoders keep the size that they refused, and some zero it.
            pixels = context.width * context.height
            refused = error.errno == errno.ERANGE or (error.errno == errno.EINVAL and not pixels)
            if refused or pixels > self._max_pixels:
                raise TooLarge(
                    f"The picture is larger than the limit of {self._max_pixels:,} pixels."
                ) from error
            self.damaged += self._started
            return []
        decoded: list[Decoded] = []
        for video in videos:
            self._started = True
            self.damaged += video.is_corrupt
            number = self._number if video.pts is None else video.pts
            pts, duration, discard = self._waiting.pop(number, (None, 0, False))
            whole = self._mosaic.add(video) if self._mosaic else video
            if whole is not None and not discard:
                decoded.append((whole, video.dts if pts is None else pts, duration, number))
        return decoded

    def _present(self, decoded: list[Decoded], *, last: bool = False) -> list[Frame]:
        if not (decoded or (last and self._thinner)):
            return []
        resumed = self.presenter.clock.time_s is not None
        if (
            self._rate_unknown
            and not resumed
            and (rate := self._context.framerate)
            and 0 < rate <= 1000
        ):
            self.presenter.clock.frame_s = 1 / float(rate)
        self._rate_unknown = False
        aspect = self._context.sample_aspect_ratio
        if self._thinner is None:
            return [self.presenter.present(*each, aspect) for each in decoded]
        if not self.presenter.has_measured and decoded and (video := decoded[0][0]):
            self.presenter.measure(video, aspect)  # A stream may be resumed at a spare frame.
        merged = self._thinner.merged(decoded, last=last)
        if not resumed:  # What comes before the first picture could not have been decoded either.
            merged = dropwhile(lambda each: each[0][0] is None, merged)
        return [self.presenter.present(*each, aspect, spare) for each, spare in merged]


def _is_reordered(packet: Packet) -> bool:
    return packet.pts is not None and packet.dts is not None and packet.pts != packet.dts


def _open(
    coding: Coding,
    threads: int,
    max_pixels: int,
    hardware: str | HWAccel | None,
    rough: bool,
    in_order: bool,
) -> av.VideoCodecContext:
    """in_order: the packets are taken to be in display order, unless they say otherwise."""
    name, options = coding.codec, {"max_pixels": str(max_pixels)}
    if coding.alpha and name in _ALPHA_DECODERS:
        name, hardware = _ALPHA_DECODERS[name], None
    elif name == "av1" and not hardware:
        name = "libdav1d"  # FFmpeg's own AV1 decoder only drives hardware.
    elif name == "h264" and not in_order:
        # Where the SPS gives no reorder depth, FFmpeg otherwise learns it by losing a frame.
        options["strict"] = "strict"
    if rough and name in THINNED_CODECS:
        options["skip_loop_filter"] = "all"
    try:
        if isinstance(hardware, str):
            hardware = HWAccel(hardware, allow_software_fallback=True)
        context = av.CodecContext.create(name, "r", hardware)
        assert isinstance(context, av.VideoCodecContext)
        _describe(context, coding)
        context.thread_count, context.thread_type = threads, "AUTO"
        context.flags &= ~Flags.output_corrupt
        context.options = {**options}
        context.open()
    except (av.FFmpegError, ValueError, OverflowError) as error:
        cause = getattr(error, "strerror", error)
        raise MediaError(f"The {coding.codec} decoder cannot start ({cause}).") from error
    return context


def _describe(context: av.VideoCodecContext, coding: Coding) -> None:
    context.extradata = coding.extradata or None
    context.width, context.height = coding.width, coding.height
    context.reorder_depth, context.field_order = coding.reorder_depth, coding.field_order
    context.bits_per_coded_sample = coding.bits_per_coded_sample
    if coding.codec_tag:
        context.codec_tag = coding.codec_tag
    if coding.pixel_format:
        context.pix_fmt = coding.pixel_format
        if not coding.bits_per_coded_sample:
            context.bits_per_coded_sample = av.VideoFormat(coding.pixel_format).bits_per_pixel
