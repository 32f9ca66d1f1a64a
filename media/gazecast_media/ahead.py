"""Running an iterator ahead of its reader, on a thread."""

import queue
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


def ahead(
    items: Iterator[T], depth: int = 1, lock: AbstractContextManager[Any] | None = None
) -> Iterator[T]:
    """The same items, and the same exception. lock: held while the thread is inside `items`."""
    made: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
    stopped = threading.Event()

    def work() -> None:
        try:
            while wanted.get() and not stopped.is_set():
                with lock or nullcontext():
                    made.put((next(items), None))
        except BaseException as error:
            made.put((None, error))

    for _ in range(depth):
        wanted.put(True)
    threading.Thread(target=work, name="gazecast-ahead", daemon=True).start()
    try:
        while True:
            item, error = made.get()
            if isinstance(error, StopIteration):
                return
            if error:
                raise error
            wanted.put(True)
            yield item
    finally:
        stopped.set()
        wanted.put(False)
