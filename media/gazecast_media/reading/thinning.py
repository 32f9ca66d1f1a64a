"""Leaving out the B-frames of H.264 and HEVC that no other frame needs, about half of a file.

FFmpeg's `skip_frame` does not say which frames it left out. Its "bidir" also drops B-frames that
later frames refer to, and moving pictures then fall apart.
"""

import math
from bisect import insort
from collections.abc import Iterator
from operator import itemgetter

import av

from gazecast_media.reading.coded import Coding, Packet

CODECS = ("h264", "hevc")
_LONGEST_RUN_S = 0.15
_LONGEST_WAIT = 64
"""Packets. After so many, the frame that was to follow a spare one has been lost."""
_H264_ASIDES, _HEVC_ASIDES = (6, 9, 12), (35, 38, 39, 40)
"""Units that hold nothing for later frames: SEI, delimiters and filler."""

Decoded = tuple[av.VideoFrame | None, int | None, int, int]
"""A picture, its timestamp, its duration and its packet's number."""


class Thinner:
    """Chooses the spare packets, and puts their frames back in display order."""

    def __init__(self, coding: Coding, frame_rate: float) -> None:
        self._hevc, self._longest_run = coding.codec == "hevc", int(_LONGEST_RUN_S * frame_rate)
        place = 21 if self._hevc else 4
        prefixed = coding.extradata[:1] == b"\1" and len(coding.extradata) > place
        self._length_bytes = (coding.extradata[place] & 3) + 1 if prefixed else 0
        # A field may be a packet of its own, which is not a frame.
        self._applies = coding.codec in CODECS and coding.field_order <= 1
        self._newest_pts: int | None = None
        self._first_pts: float | None = None
        """Of the earliest frame that is shown, from the first keyframe on. That is never spare."""
        self._run = self._top_layer = 0
        self._waiting: list[Decoded] = []
        self._spare: set[int] = set()

    def go_on(self) -> None:
        """The video's first frame has been shown, by this decoder or by an earlier one."""
        self._first_pts = -math.inf

    def is_spare(self, packet: Packet) -> bool:
        """Ask once for each packet, in order."""
        pts, newest, first = packet.pts, self._newest_pts, self._first_pts
        if pts is None or not self._applies or (first is None and not packet.keyframe):
            return False
        first = math.inf if first is None else first
        self._first_pts = first if packet.discard else min(first, pts)
        unused = self._is_unused(packet.data) and not (packet.keyframe or packet.extradata)
        unused = unused and (pts > first or packet.discard)
        if unused and newest is not None and pts < newest and self._run < self._longest_run:
            self._run += 1
            return True
        self._run = 0
        self._newest_pts = pts if packet.keyframe or newest is None else max(pts, newest)
        return False

    def set_aside(self, packet: Packet, number: int, *, decoded: bool) -> None:
        """decoded: the spare packet goes to the decoder all the same."""
        self._spare.add(number)
        if not decoded:
            insort(self._waiting, (None, packet.pts, packet.duration, number), key=itemgetter(1))

    def merged(self, decoded: list[Decoded], *, last: bool) -> Iterator[tuple[Decoded, bool]]:
        """Each frame, and whether it is spare. Those come together with the next that is not."""
        for each in decoded:
            video, pts, _, number = each
            self._applies &= not (video and video.interlaced_frame)
            if number in self._spare:
                insort(self._waiting, each, key=itemgetter(1))
                continue
            while self._waiting and self._precedes(self._waiting[0], pts, number):
                yield self._take(), True
            yield each, False
        while last and self._waiting:
            yield self._take(), True

    def _take(self) -> Decoded:
        self._spare.discard(self._waiting[0][3])
        return self._waiting.pop(0)

    def _precedes(self, spare: Decoded, pts: int | None, number: int) -> bool:
        return pts is None or (spare[1] or 0) < pts or number - spare[3] > _LONGEST_WAIT

    def _is_unused(self, data: bytes) -> bool:
        """By its first slice, since all of a picture's slices are alike in this."""
        for first, second in self._headers(data):
            if not self._hevc:
                if first & 31 not in _H264_ASIDES:
                    return first & 0x7F == 1
            elif (kind := first >> 1 & 63) not in _HEVC_ASIDES:
                # A higher temporal layer may still refer to what HEVC calls a non-reference frame.
                self._top_layer = max(self._top_layer, layer := second & 7)
                return kind in (0, 2, 4, 6, 8) and layer == self._top_layer
        return False

    def _headers(self, data: bytes) -> Iterator[bytes]:
        """The first two bytes of each NAL unit."""
        size, at = self._length_bytes, 0
        while size and at + size + 2 <= len(data):
            yield data[at + size : at + size + 2]
            at += size + int.from_bytes(data[at : at + size])
        while not size and 3 <= (at := data.find(b"\0\0\1", at) + 3) <= len(data) - 2:
            yield data[at : at + 2]
