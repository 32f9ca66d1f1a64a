"""What the serving processes (shards) of one server know of each other, in shared memory."""

import hashlib
import mmap
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazecast_server import errors

if sys.platform != "win32":
    import fcntl

_SHARD = np.dtype(
    [
        ("beats", "u8"),
        ("fullness", "f8"),
        ("megapixels", "f8"),
        ("has_room", "?"),
        ("failing", "?"),
        ("up", "?"),
    ],
    align=True,
)
_STREAM = np.dtype([("key", "u8"), ("shard", "u2"), ("front", "u2"), ("running", "?")], align=True)
"""front: the shard with the client's connection. An ended stream stays until its row is used."""
_WORTH_RELAYING = 1.25
"""Relaying costs time too, so a shard keeps a stream unless it is this much busier than another."""
_AT_EASE = 0.6
"""Live frames cost most to relay, so a shard also keeps them while it is less full than this."""


class Layout(NamedTuple):
    """folder: which only this user can enter. threads: each shard's."""

    folder: Path
    threads: tuple[int, ...]
    slots: int

    def address(self, shard: int) -> str:
        """Where the other shards reach it."""
        return f"unix:{self.folder}/{shard}"


@dataclass(slots=True)
class Others:
    """The other shards together, as one last saw them. A server of one process has none."""

    threads: int = 0
    streams: int = 0
    megapixels: float = 0.0
    failing: bool = False


class Board:
    """Each shard writes its own row. The rows of streams change under a lock on the file, which
    a process gives up even when it is killed.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, self.slots, self._threads = layout, layout.slots, np.array(layout.threads)
        self._file = os.open(layout.folder / "board", os.O_RDWR | os.O_CREAT, 0o600)
        offset = len(layout.threads) * _SHARD.itemsize
        os.ftruncate(self._file, offset + layout.slots * _STREAM.itemsize)
        memory = mmap.mmap(self._file, 0)
        self._shards = np.ndarray(len(layout.threads), _SHARD, memory)
        self._streams = np.ndarray(layout.slots, _STREAM, memory, offset)

    @property
    def streams(self) -> int:
        return int(self._streams["running"].sum())

    @property
    def fullness(self) -> float:
        """A shard that is down counts as full."""
        each = np.where(self._shards["up"], self._shards["fullness"], 1)
        return max(self.streams / self.slots, float(np.average(each, weights=self._threads)))

    @property
    def has_room(self) -> bool:
        return self.streams < self.slots and bool(self._shards["has_room"].any())

    @property
    def works(self) -> bool:
        return bool(self._shards["up"].any() and not self._shards["failing"].any())

    def beats(self, shard: int) -> int:
        """How often it has reported."""
        return int(self._shards["beats"][shard])

    def report(
        self, shard: int, *, fullness: float, megapixels: float, has_room: bool, failing: bool
    ) -> None:
        self._shards[shard] = self.beats(shard) + 1, fullness, megapixels, has_room, failing, True

    def read(self, shard: int, others: Others) -> None:
        """Bring what this shard knows of the others up to date."""
        rest = np.arange(len(self._threads)) != shard
        others.threads = int(self._threads[rest].sum())
        others.streams = int(self._counts()[rest].sum())
        others.megapixels = float(self._shards["megapixels"][rest].sum())
        others.failing = bool(self._shards["failing"][rest].any())

    def claim(self, name: str, front: int, *, live: bool) -> int:
        """Take the name and a slot, and choose the shard that is to run the stream."""
        with self._locked():
            running, named = self._streams["running"], self._streams["key"] == _key(name)
            if (running & named).any():
                raise errors.id_in_use(name)
            if running.all():
                raise errors.no_slot(self.slots)
            at_ease = live and self._shards["fullness"][front] < _AT_EASE
            shard = front if at_ease else self._choose(front, ())
            row = (named if named.any() else ~running).argmax()
            self._streams[row] = _key(name), shard, front, True
        return shard

    def reassign(self, name: str, front: int, refused: Collection[int]) -> int | None:
        """Choose again for a stream that these shards have refused, unless none is left."""
        if not np.delete(self._shards["up"], list(refused)).any():
            return None
        with self._locked():
            shard = self._choose(front, refused)
            self._streams["shard"][self._streams["key"] == _key(name)] = shard
        return shard

    def release(self, name: str) -> None:
        with self._locked():
            self._streams["running"][self._streams["key"] == _key(name)] = False

    def find(self, name: str) -> int | None:
        """The shard that runs this stream, or did lately."""
        shards = self._streams["shard"][self._streams["key"] == _key(name)]
        return int(shards[0]) if len(shards) else None

    def forget(self, shard: int) -> None:
        """It has ended, and so have the streams of its connections."""
        with self._locked():
            self._shards[shard] = 0
            self._streams["running"][self._streams["front"] == shard] = False

    def _counts(self) -> "np.ndarray":
        running = self._streams["shard"][self._streams["running"]]
        return np.bincount(running, minlength=len(self._threads))

    def _choose(self, front: int, refused: Collection[int]) -> int:
        able, busy = self._shards["up"].copy(), self._counts() / self._threads
        able[list(refused)] = False
        if (roomy := able & self._shards["has_room"]).any():
            able = roomy
        if not able.any():
            return front
        least = int(np.where(able, busy, np.inf).argmin())
        keeps = busy[front] < 1 or busy[front] <= _WORTH_RELAYING * busy[least]
        return front if able[front] and keeps else least

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)


class Seat(NamedTuple):
    """One shard's place on the board."""

    board: Board
    shard: int


def _key(name: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()))
