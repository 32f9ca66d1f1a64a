"""Video to time things on: of any size and length, from a user's clip or from a test pattern."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av
import av.filter

from gazecast_media.analysis.shrink import Shrinker, as_frame
from gazecast_media.reading.side_data import padded
from gazecast_media.reading.source import Source
from gazecast_media.writing import writer
from gazecast_media.writing.encoding import Encoding

RATE = 30
_BITS_A_PIXEL = 0.1


def broadcast(path: Path, height: int, video: Path | None = None, frames: int = 120) -> Path:
    """16:9 H.264 as a live encoder makes it: no B-frames, and a keyframe every two seconds."""
    size = writer.even((height * 16 // 9, height))
    encoding = Encoding(bitrate=round(size[0] * size[1] * RATE * _BITS_A_PIXEL))
    with writer.VideoWriter(path, Fraction(RATE), encoding, live=True) as output:
        for index, picture in enumerate(islice(_pictures(size, video), frames)):
            output.write(picture, index / RATE)
    return path


def looped(video: Path, path: Path, seconds: float) -> Path:
    """The same packets over and over, in any container."""
    with av.open(video) as given, av.open(path, "w") as output:
        stream = output.add_stream_from_template(given.streams.video[0])
        packets = [packet for packet in given.demux(video=0) if packet.size]
        lap = round(len(packets) / (RATE * packets[0].time_base))
        for index in range(round(seconds * RATE)):
            turn, place = divmod(index, len(packets))
            copy = padded(bytes(packet := packets[place]))
            copy.pts, copy.dts = (packet.pts or 0) + turn * lap, (packet.dts or 0) + turn * lap
            copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
            copy.stream = stream
            output.mux(copy)
    return path


def _pictures(size: tuple[int, int], video: Path | None) -> Iterator[Any]:
    if video:
        shrinker = Shrinker()
        with Source(video) as source:
            for frame in source.decode():
                assert frame.video
                yield as_frame(shrinker.shrink(frame.video, frame.geometry.orientation, *size))
        return
    graph = av.filter.Graph()
    filters = [
        ("testsrc2", "{}x{}".format(*size)),
        ("noise", "alls=6:allf=t"),
        ("format", "yuv420p"),
    ]
    graph.link_nodes(*(graph.add(*each) for each in filters), graph.add("buffersink")).configure()
    while True:
        yield graph.pull()
