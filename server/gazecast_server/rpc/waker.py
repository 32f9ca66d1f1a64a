"""Setting the event loop's events from other threads, with one wake-up for all that are due."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial


class Waker:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._due: deque[asyncio.Event] = deque()
        self._called = False

    def for_event(self, event: asyncio.Event) -> Callable[[], None]:
        return partial(self._add, event)

    def _add(self, event: asyncio.Event) -> None:
        if threading.get_ident() == self._thread:
            event.set()
            return
        self._due.append(event)
        if not self._called:
            self._called = True
            with suppress(RuntimeError):  # The server has ended.
                self._loop.call_soon_threadsafe(self._set_all)

    def _set_all(self) -> None:
        self._called = False
        while self._due:
            self._due.popleft().set()
