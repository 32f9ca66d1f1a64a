"""A row of FFmpeg's video filters."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import av.filter

from gazecast_media.reading.coded import fraction


class Chain:
    """filters: each one's name and arguments. It is built anew when the frames change in kind."""

    def __init__(self, filters: Sequence[tuple[str, str]]) -> None:
        self._filters = filters
        self._kind: tuple[object, ...] = ()
        self._graph: Any = None

    def run(self, video: av.VideoFrame) -> list[av.VideoFrame]:
        held = []
        kind = video.width, video.height, video.format.name, video.colorspace, video.color_range
        if (*kind, video.time_base) != self._kind:
            held, self._kind = self.flush(), (*kind, video.time_base)
            self._graph = av.filter.Graph()
            self._graph.threads = 1
            given = "video_size={}x{}:pix_fmt={}:colorspace={}:range={}".format(*kind)
            unit = fraction(video.time_base) or Fraction(1, 90000)
            filters = [("buffer", f"{given}:time_base={unit}"), *self._filters, ("buffersink", "")]
            self._nodes = [self._graph.add(name, arguments or None) for name, arguments in filters]
            self._graph.link_nodes(*self._nodes).configure()
        return held + self._pushed(video)

    def flush(self) -> list[av.VideoFrame]:
        held = self._pushed(None) if self._kind else []
        self._kind = ()
        return held

    def _pushed(self, video: av.VideoFrame | None) -> list[av.VideoFrame]:
        self._nodes[0].push(video)
        done = []
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                done.append(self._nodes[-1].pull())
                if video is not None and not video.time_base:
                    done[-1].time_base = Fraction(0)  # Unset, or an encoder would rescale `pts`.
        return done
