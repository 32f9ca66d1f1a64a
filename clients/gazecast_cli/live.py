"""Ending a recording: on live input, Ctrl-C or a lost source keeps what has been recorded."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Recording:
    """Wraps a command's frames. Call `conclude` once its output is closed."""

    def __init__(self, live: bool) -> None:
        self._live = live
        self._stopped_by: BaseException | None = None

    def frames(self, items: Iterable[T]) -> Iterator[T]:
        started = False
        try:
            for item in items:
                started = True
                yield item
        except (KeyboardInterrupt, Exception) as error:
            if not (self._live and started):
                raise
            self._stopped_by = error

    def conclude(self) -> None:
        if self._stopped_by:
            raise self._stopped_by
