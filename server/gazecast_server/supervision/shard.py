"""One shard's process, from the supervisor's side and from its own."""

import asyncio
import multiprocessing
import shutil
import signal
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from prometheus_client.metrics_core import Metric

from gazecast_media.errors import Error
from gazecast_server.operations import lifetime, logs
from gazecast_server.operations.board import Board, Layout, Seat
from gazecast_server.server import Running, serve_until_stopped
from gazecast_server.settings import ServerError, Settings

_SCRAPE_S = 2.0


class Shard:
    """Make it on a thread that lasts. metrics: as it last told them."""

    def __init__(self, settings: Settings, layout: Layout, index: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._line, theirs = context.Pipe()
        self.process = context.Process(
            target=_run, args=(settings, layout, index, theirs), name="gazecast-serve"
        )
        self.process.start()
        theirs.close()
        self.metrics: list[Metric] = []
        self.has_started = self._asked = False

    def check_start(self) -> bool:
        """Whether it has started by now. Raises if it could not."""
        if not self.has_started and self._line.poll():
            try:
                error = self._line.recv()
            except (EOFError, OSError):
                self.process.join()
                code = self.process.exitcode
                error = ServerError(f"A serving process ended as it started, with code {code}.")
            if error:
                raise error
            self.has_started = True
        return self.has_started

    def ask_for_metrics(self) -> None:
        if self.has_started and not self._asked:
            with suppress(OSError):
                self._line.send(None)
                self._asked = True

    def wait_for_metrics(self) -> None:
        with suppress(EOFError, OSError):
            if self._asked and self._line.poll(_SCRAPE_S):
                self.metrics, self._asked = self._line.recv(), False

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


def _run(settings: Settings, layout: Layout, index: int, line: Connection) -> None:
    def started(server: Running) -> None:
        line.send(None)
        threading.Thread(target=_tell_metrics, args=(line, server), daemon=True).start()

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # While it starts, Ctrl-C is the supervisor's.
    lifetime.end_with_parent(partial(shutil.rmtree, layout.folder, ignore_errors=True))
    logs.configure()
    try:
        asyncio.run(serve_until_stopped(settings, started, Seat(Board(layout), index)))
    except Error as error:
        line.send(ServerError(str(error)))


def _tell_metrics(line: Connection, server: Running) -> None:
    with suppress(EOFError, OSError):
        while True:
            line.recv()
            line.send(list(server.metrics.registry.collect()))
