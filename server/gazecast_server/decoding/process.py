"""A child process that may crash or hang, and that never outlives the server."""

import math
import multiprocessing
import pickle
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from gazecast_server.operations import lifetime

_SHARED_BYTES = 4 << 20
_START_S = 120.0


class Lost(Exception):
    """The process has ended. hung: it was killed for taking too long."""

    def __init__(self, hung: bool, exit_code: int | None) -> None:
        super().__init__("hung" if hung else f"crashed with exit code {exit_code}")
        self.hung = hung


class Line:
    """The child's end. shared: where the arrays of one message at a time are put."""

    def __init__(self, connection: Connection, shared: Any) -> None:
        self._connection, self._shared = connection, memoryview(shared).cast("B")

    def receive(self) -> Any:
        return pickle.loads(self._connection.recv_bytes())

    def send(self, message: object) -> None:
        """After a message with arrays, the next must wait until the server has spoken."""
        ends = [0]

        def place(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if fits := ends[-1] + len(data) <= len(self._shared):
                self._shared[ends[-1] : ends[-1] + len(data)] = data
                ends.append(ends[-1] + len(data))
            return not fits

        data = pickle.dumps(message, 5, buffer_callback=place)
        self._connection.send_bytes(pickle.dumps((ends, data)))


class Child:
    """The server's end. Make it on a thread that lasts: on Linux the child dies with that thread.

    The shared memory has no name, so it is gone with the last process that maps it.
    """

    def __init__(self, main: Callable[[Line], None], timeout_s: float) -> None:
        context = multiprocessing.get_context("spawn")
        shared = context.RawArray("B", _SHARED_BYTES)
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_run, args=(main, theirs, shared), name="gazecast-decode", daemon=True
        )
        self._process.start()
        theirs.close()
        self.pid, self._shared = self._process.pid, memoryview(shared).cast("B")
        self._timeout_s, self._deadline_s = timeout_s, math.inf
        self._started = self._hung = False

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def wait_until_started(self) -> None:
        if not self._started:
            self._guarded(_START_S, self._connection.recv_bytes)
            self._started = True

    def send(self, message: object) -> None:
        self.wait_until_started()
        self._guarded(self._timeout_s, self._connection.send_bytes, pickle.dumps(message, 5))

    def receive(self) -> Any:
        ends, data = pickle.loads(self._guarded(self._timeout_s, self._connection.recv_bytes))
        buffers = [bytearray(self._shared[ends[i] : end]) for i, end in enumerate(ends[1:])]
        return pickle.loads(data, buffers=buffers)

    def kill_if_hung(self) -> None:
        """From another thread than the one that waits for it."""
        if time.monotonic() > self._deadline_s:
            self._hung = True
            self._process.kill()

    def excuse(self, seconds: float) -> None:
        """For a time in which the whole server stood still."""
        self._deadline_s += seconds

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def _guarded(self, timeout_s: float, call: Callable[..., Any], *arguments: object) -> Any:
        self._deadline_s = time.monotonic() + timeout_s
        try:
            return call(*arguments)
        except (EOFError, OSError):
            self._process.join(1)
            self.kill()
            raise Lost(self._hung, self._process.exitcode) from None
        finally:
            self._deadline_s = math.inf


def _run(main: Callable[[Line], None], connection: Connection, shared: Any) -> None:
    # A terminal or a service manager signals the whole group, and the server has yet to drain.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lifetime.end_with_parent()
    with suppress(EOFError, ConnectionError):
        connection.send_bytes(b"")
        main(Line(connection, shared))
