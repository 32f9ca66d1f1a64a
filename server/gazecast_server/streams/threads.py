"""The threads that take jobs, and rest while there are none."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

log = logging.getLogger(__name__)


class Job(NamedTuple):
    """run: outside the lock. finish: under it, with what `run` gave and the seconds it took.

    threads: how many of the server's it keeps busy.
    """

    run: Callable[[], Any]
    finish: Callable[[Any, float], None]
    threads: int = 1


class Threads:
    """So many that compute, and so many that only wait for a device.

    take: a job for a thread of either kind. has_work: whether there may be one. on_fault: after a
    thread has died. These are called with the lock held, and so is `call_for_help`.
    spare: how many of those that compute have no job.
    """

    def __init__(
        self,
        lock: threading.Lock,
        counts: tuple[int, int],
        take: Callable[[bool], Job | None],
        has_work: Callable[[], object],
        on_fault: Callable[[], None],
    ) -> None:
        self._lock, self._take, self._has_work, self._on_fault = lock, take, has_work, on_fault
        self.spare, self._running = counts[0], True
        self._idle: dict[bool, list[threading.Condition]] = {False: [], True: []}
        """By whether they serve a device. The last to rest is woken first: its caches are warm."""
        self._threads = [
            threading.Thread(target=self._work, args=(device,), name="gazecast-work", daemon=True)
            for device in [False] * counts[0] + [True] * counts[1]
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def call_for_help(self, but_for: bool | None = None) -> None:
        """but_for: the kind of the calling thread, which will look for work itself."""
        if self._has_work():
            for on_device, idle in self._idle.items():
                if idle and on_device is not but_for:
                    idle.pop().notify()

    def shut_down(self, timeout_s: float) -> bool:
        """Returns whether every thread has ended."""
        with self._lock:
            self._running = False
            for waker in (*self._idle[False], *self._idle[True]):
                waker.notify()
        until_s = time.monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(0, until_s - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _work(self, on_device: bool) -> None:
        waker = threading.Condition(self._lock)
        try:
            while self._do_one(on_device, waker):
                pass
        except Exception:
            # Jobs return their own faults, so the bookkeeping has broken. Only a restart mends it.
            log.critical("A worker thread has ended.", exc_info=True)
            with self._lock:
                self._on_fault()

    def _do_one(self, on_device: bool, waker: threading.Condition) -> bool:
        with self._lock:
            while self._running and (job := self._take(on_device)) is None:
                self._idle[on_device].append(waker)
                waker.wait()
            if not self._running:
                return False
            assert job
            self.spare -= job.threads * (not on_device)
            self.call_for_help()
        start_s = time.monotonic()
        result = job.run()
        spent_s = time.monotonic() - start_s
        with self._lock:
            self.spare += job.threads * (not on_device)
            job.finish(result, spent_s)
            self.call_for_help(but_for=on_device)
        return True
