"""Which work is next. It sees streams only as names, and no tensor, thread or clock."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

S = TypeVar("S", bound=Hashable)
Q = TypeVar("Q", bound=Hashable)

SHARE = 0.1
"""Live streams go before others, which still get this much for each second of theirs."""
MODEL_SHARE = 1.0
"""Seconds of the model for each second of decoding. Within this share a step goes first, since it
completes an answer. Past it decoding does, since a frame can skip the model but not the decoder."""
_MOST_OWED_S = 0.02


@dataclass(slots=True)
class Decode(Generic[S]):
    stream: S


@dataclass(slots=True)
class Batch(Generic[S, Q]):
    """One job of each stream. queue: a model and an input shape, or None if they need no model."""

    queue: Q | None
    streams: list[S]


@dataclass(slots=True)
class Spare(Generic[S]):
    """A stream with work that can be done early, for a thread that has nothing else to do."""

    stream: S


class _Debt:
    """The time that is owed to what goes second."""

    def __init__(self, share: float) -> None:
        self._share, self.owed_s = share, 0.0

    def note(self, seconds: float, first: bool) -> None:
        change_s = self._share * seconds if first else -seconds
        self.owed_s = min(max(self.owed_s + change_s, -_MOST_OWED_S), _MOST_OWED_S)


class _Class(Generic[S, Q]):
    """Decoding is shared by time, so a 4K stream cannot crowd others out; the model by turns."""

    def __init__(self) -> None:
        self.decodable: dict[S, None] = {}
        self.steppable: dict[S, Q] = {}
        self.spent_s: dict[S, float] = {}
        self.last_turn: dict[S, int] = {}
        self.floor_s, self.turns, self.debt = 0.0, 0, _Debt(MODEL_SHARE)

    def next(
        self, room: Callable[[Q], int], free: Callable[[S], bool]
    ) -> Decode[S] | Batch[S, Q] | None:
        if self.debt.owed_s > 0:
            return self._batch(room) or self._decode(free)
        return self._decode(free) or self._batch(room)

    def _decode(self, free: Callable[[S], bool]) -> Decode[S] | None:
        stream = min(filter(free, self.decodable), key=self.spent_s.__getitem__, default=None)
        if stream is None:
            return None
        del self.decodable[stream]
        self.floor_s = max(self.floor_s, self.spent_s[stream])
        return Decode(stream)

    def _batch(self, room: Callable[[Q], int]) -> Batch[S, Q] | None:
        """Those whose last turn was longest ago, so that skipped frames are shared out too."""
        if not self.steppable:
            return None
        order = sorted(self.steppable, key=self.last_turn.__getitem__)
        for queue in dict.fromkeys(map(self.steppable.__getitem__, order)):
            if size := room(queue):
                streams = list(islice((s for s in order if self.steppable[s] == queue), size))
                for stream in streams:
                    del self.steppable[stream]
                    self.last_turn[stream] = self.turns = self.turns + 1
                return Batch(queue, streams)
        return None


class Scheduler(Generic[S, Q]):
    def __init__(self) -> None:
        self._live, self._others = _Class[S, Q](), _Class[S, Q]()
        self._class: dict[S, _Class[S, Q]] = {}
        self._plain: dict[S, None] = {}
        self._spare: dict[S, None] = {}
        self._debt = _Debt(SHARE)

    @property
    def has_work(self) -> bool:
        live, others = self._live, self._others
        ready = live.decodable or live.steppable or others.decodable or others.steppable
        return bool(ready or self._plain or self._spare)

    @property
    def has_live(self) -> bool:
        return bool(self._live.spent_s)

    def add(self, stream: S, *, live: bool) -> None:
        kind = self._class[stream] = self._live if live else self._others
        kind.spent_s[stream], kind.last_turn[stream] = kind.floor_s, 0

    def remove(self, stream: S) -> None:
        self.offer(stream)
        kind = self._class.pop(stream)
        del kind.spent_s[stream], kind.last_turn[stream]

    def offer(
        self,
        stream: S,
        *,
        decode: bool = False,
        step: Q | None = None,
        plain: bool = False,
        spare: bool = False,
    ) -> None:
        """Say what a stream is ready for now. plain: answers that need no model."""
        kind = self._class[stream]
        if decode and stream not in kind.decodable:
            # Resting earns no credit to spend in a burst.
            kind.spent_s[stream] = max(kind.spent_s[stream], kind.floor_s)
        for ready, streams in (
            (decode, kind.decodable),
            (plain, self._plain),
            (spare, self._spare),
        ):
            if ready:
                streams[stream] = None
            elif stream in streams:
                del streams[stream]
        if step is None:
            kind.steppable.pop(stream, None)
        else:
            kind.steppable[stream] = step

    def next(
        self, room: Callable[[Q], int], free: Callable[[S], bool], *, on_device: bool = False
    ) -> Decode[S] | Batch[S, Q] | Spare[S] | None:
        """room: the largest batch that could start now. free: whether a stream's decoder is.

        A batch is whatever is ready: nothing waits for one to fill.
        """
        if self._plain and not on_device:
            streams, self._plain = list(self._plain), {}
            return Batch(None, streams)
        first, second = self._live, self._others
        if self._debt.owed_s > 0:
            first, second = second, first
        job = first.next(room, free) or second.next(room, free)
        if job is None and self._spare and not on_device:
            return Spare(self._spare.popitem()[0])
        return job

    def take_alike(self, stream: S, alike: Callable[[S], bool], most: int) -> list[S]:
        """Further streams of its class to decode in the same job."""
        kind = self._class[stream]
        taken = sorted(filter(alike, kind.decodable), key=kind.spent_s.__getitem__)[:most]
        for each in taken:
            del kind.decodable[each]
        return taken

    def spent(self, stream: S, seconds: float, *, decoding: bool) -> None:
        if kind := self._class.get(stream):
            kind.spent_s[stream] += seconds * decoding
            kind.debt.note(seconds, decoding)
            self._debt.note(seconds, kind is self._live)
