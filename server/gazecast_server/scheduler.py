"""Which work is next. It sees streams only as names, and no tensor, thread or clock."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

S = TypeVar("S", bound=Hashable)
Q = TypeVar("Q", bound=Hashable)

MODEL_SHARE = 0.1
"""Decoding goes first, since a frame can skip the model but not the decoder. However much there
is to decode, the model still gets this much time for each second of it."""
_MOST_OWED_S = 0.02


@dataclass(frozen=True, slots=True)
class Batch(Generic[S, Q]):
    """One frame of each stream. queue: what they share, which is a model and an input shape."""

    queue: Q
    streams: list[S]


@dataclass(frozen=True, slots=True)
class Spare(Generic[S]):
    """A stream with work that can be done early, for a thread that has nothing else to do."""

    stream: S


class Scheduler(Generic[S, Q]):
    """Decoding is shared by time, so a 4K stream cannot crowd others out; the model by turns."""

    def __init__(self) -> None:
        self._decodable: dict[S, None] = {}
        self._spent_s: dict[S, float] = {}
        self._floor_s = 0.0
        self._steppable: dict[S, Q] = {}
        self._spare: dict[S, None] = {}
        self._last_turn: dict[S, int] = {}
        self._turns = 0
        self._owed_s = 0.0

    @property
    def waiting(self) -> int:
        return len(self._decodable) + len(self._steppable) + len(self._spare)

    def offer(self, stream: S, decode: bool, step: Q | None) -> None:
        """Say what a stream is ready for now."""
        if not decode:
            self._decodable.pop(stream, None)
        elif stream not in self._decodable:
            self._decodable[stream] = None
            # Resting earns no credit to spend in a burst.
            self._spent_s[stream] = max(self._spent_s.get(stream, 0.0), self._floor_s)
        if step is None:
            self._steppable.pop(stream, None)
        else:
            self._steppable[stream] = step
            self._last_turn.setdefault(stream, 0)

    def offer_spare(self, stream: S, ready: bool) -> None:
        if ready:
            self._spare[stream] = None
        else:
            self._spare.pop(stream, None)

    def forget(self, stream: S) -> None:
        self.offer_spare(stream, False)
        self.offer(stream, False, None)
        self._spent_s.pop(stream, None)
        self._last_turn.pop(stream, None)

    def next(
        self, room: Callable[[Q], int], *, decodes: bool = True
    ) -> S | Batch[S, Q] | Spare[S] | None:
        """A stream to decode or a batch to step. room: the largest batch that could start now.

        A batch is whatever is ready: nothing waits for one to fill.
        """
        decodable = decodes and bool(self._decodable)
        if (not decodable or self._owed_s > 0) and (batch := self._batch(room)):
            return batch
        if not decodable:
            return Spare(self._spare.popitem()[0]) if decodes and self._spare else None
        stream = min(self._decodable, key=self._spent_s.__getitem__)
        del self._decodable[stream]
        self._floor_s = self._spent_s[stream]
        return stream

    def decoded(self, stream: S, seconds: float) -> None:
        if stream in self._spent_s:
            self._spent_s[stream] += seconds
        self._owed_s = min(self._owed_s + MODEL_SHARE * seconds, _MOST_OWED_S)

    def stepped(self, seconds: float) -> None:
        self._owed_s = max(self._owed_s - seconds, -_MOST_OWED_S)

    def _batch(self, room: Callable[[Q], int]) -> Batch[S, Q] | None:
        """Those whose last turn was longest ago, so that skipped frames are shared out too."""
        order = sorted(self._steppable, key=self._last_turn.__getitem__)
        for queue in dict.fromkeys(map(self._steppable.__getitem__, order)):
            if size := room(queue):
                streams = list(islice((s for s in order if self._steppable[s] == queue), size))
                for stream in streams:
                    del self._steppable[stream]
                    self._last_turn[stream] = self._turns = self._turns + 1
                return Batch(queue, streams)
        return None
