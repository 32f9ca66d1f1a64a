"""Which streams are let in: each needs a slot, and a live one needs time to keep up.

A live stream's cost is measured while it runs, in seconds of a thread for each second of video. A
new one is taken to cost what the most similar running one does, in proportion to its pixels.
Lossless streams get the time that is left, so they cost only their slots.
"""

import heapq
import math
from dataclasses import dataclass

from gazecast_server.errors import CallError, no_slot
from gazecast_server.operations.board import Others
from gazecast_server.settings import Settings

USUAL_PIXELS = 1280 * 720
_DECODE_S_A_PIXEL, _DECODE_S = 1.2e-9, 3e-4
"""For a frame, until a stream has been measured."""
_TRUSTED_S, _MEMORY_S = 0.5, 3.0
"""An estimate weighs as much as the first seconds of video, and a measure fades in the second."""
_LONGEST_JOB_S = 0.2
"""A longer one has waited for a process or a model to start, which says nothing of the stream."""
_LOOP_SHARE = 0.6
"""Of a core. The event loop shares Python's lock with every other thread."""
_DEVICE_BATCH_S = 0.02
"""A device is always busy, since batches grow to fill it. It is full when they take this long."""


@dataclass(eq=False, slots=True)
class Ticket:
    """A stream's slot, and for a live one its cost. pixels: that the server decodes in a frame.

    decode_s, model_s: the time spent lately on video_s seconds of video.
    """

    slot: int
    model: str
    pixels: int = 0
    frame_rate: float = 0.0
    decode_s: float = 0.0
    model_s: float = 0.0
    video_s: float = _TRUSTED_S
    measured: bool = False

    @property
    def cost(self) -> float:
        return (self.decode_s + self.model_s) / self.video_s

    def spend(self, *, decode_s: float = 0.0, model_s: float = 0.0) -> None:
        self.decode_s += min(decode_s, _LONGEST_JOB_S)
        self.model_s += min(model_s, _LONGEST_JOB_S)

    def advance(self, frames: int, skipped: int, frame_s: float) -> None:
        """Skipped frames take time and count as no video, so an overload raises every cost."""
        frame_s = min(max(frame_s, 1e-3), 1)
        kept = math.exp(-frames * frame_s / _MEMORY_S)
        self.decode_s, self.model_s = self.decode_s * kept, self.model_s * kept
        self.video_s = max((self.video_s + (frames - skipped) * frame_s) * kept, 1e-3)
        self.frame_rate, self.measured = 1 / frame_s, self.measured or self.video_s > 1


class Admission:
    """model_s: each model's time for a frame, until a stream has been measured.

    The runner's lock guards changes. Any thread may ask.
    """

    def __init__(self, settings: Settings, model_s: dict[str, float], others: Others) -> None:
        self.slots, self._settings, self._model_s = settings.max_streams, settings, model_s
        self._threads, self._elsewhere = settings.worker_threads, others
        self._free = list(range(self.slots))
        self._live: tuple[Ticket, ...] = ()
        self._loop_s = self._batch_s = 0.0

    @property
    def streams(self) -> int:
        return self.slots - len(self._free)

    @property
    def fullness(self) -> float:
        """At 1 the slots are all in use, or the live streams cost as much as they may."""
        load = self._load(self._live) / (self._settings.max_load or 1)
        return max(self.streams / self.slots, load)

    @property
    def megapixels(self) -> float:
        """A second, of live video."""
        return _megapixels(self._live)

    @property
    def has_room(self) -> bool:
        """For one more stream like those that are running."""
        live, limit = self._live, self._settings.max_load
        fits = not (live and limit) or self._load(live) * (1 + 1 / len(live)) <= limit
        return bool(self._free) and fits

    def admit(self, model: str, *, live: bool, pixels: int = 0, frame_rate: float = 0) -> Ticket:
        if not self._free:
            raise no_slot(self.slots)
        ticket = Ticket(self._free[0], model, pixels, frame_rate)
        if live:
            self._fit(ticket)
            self._live += (ticket,)
        # The lowest, so that a server keeps touching the same few rows.
        heapq.heappop(self._free)
        return ticket

    def resize(self, ticket: Ticket, pixels: int) -> None:
        """Only a frame shows the true size of a live stream. Raises if that does not fit."""
        if not ticket.pixels / 1.5 <= pixels <= ticket.pixels * 1.5:
            grown, ticket.pixels, ticket.measured = pixels > ticket.pixels, pixels, False
            self._fit(ticket) if grown else self._estimate(ticket)

    def release(self, ticket: Ticket) -> None:
        self._live = tuple(each for each in self._live if each is not ticket)
        heapq.heappush(self._free, ticket.slot)

    def note_loop(self, seconds_a_message: float) -> None:
        self._loop_s += 0.2 * (seconds_a_message - self._loop_s)

    def note_device_batch(self, seconds: float) -> None:
        self._batch_s += 0.02 * (min(seconds, _LONGEST_JOB_S) - self._batch_s)

    def _load(self, live: tuple[Ticket, ...]) -> float:
        """The share that these streams take of whatever runs out first."""
        threads = sum(each.cost for each in live) / self._threads
        loop = sum(each.frame_rate for each in live) * self._loop_s / _LOOP_SHARE
        return max(threads, loop, self._batch_s / _DEVICE_BATCH_S) if live else 0.0

    def _fit(self, ticket: Ticket) -> None:
        """One stream alone is always let in."""
        self._estimate(ticket)
        others = tuple(each for each in self._live if each is not ticket)
        limit, load = self._settings.max_load, self._load((*others, ticket))
        if others and limit and load > limit:
            raise CallError(
                "full",
                f"With this stream, live video would take {load:.0%} of the server's time, and "
                f"--max-load allows {limit:.0%}: try again later or on another server.",
            )
        limit = self._settings.max_live_megapixels or math.inf
        megapixels = _megapixels((*others, ticket)) + (elsewhere := self._elsewhere.megapixels)
        if (others or elsewhere) and ticket.pixels and megapixels > limit:
            raise CallError(
                "full",
                f"With this stream, {megapixels:.0f} megapixels a second would be live, and "
                f"--max-live-megapixels allows {limit:g}: try again later or on another server.",
            )

    def _estimate(self, ticket: Ticket) -> None:
        decode_s, model_s = _decode_s(ticket.pixels), self._model_s[ticket.model]
        known = [each for each in self._live if each.measured and each.model == ticket.model]
        if known:
            like = min(known, key=lambda each: abs(math.log(_decode_s(each.pixels) / decode_s)))
            frames = like.video_s * like.frame_rate
            decode_s *= like.decode_s / frames / _decode_s(like.pixels)
            model_s = like.model_s / frames
        frames, ticket.video_s = _TRUSTED_S * ticket.frame_rate, _TRUSTED_S
        ticket.decode_s, ticket.model_s = decode_s * frames, model_s * frames


def _megapixels(live: tuple[Ticket, ...]) -> float:
    return sum(each.pixels * each.frame_rate for each in live) / 1e6


def _decode_s(pixels: int) -> float:
    return _DECODE_S + _DECODE_S_A_PIXEL * pixels
