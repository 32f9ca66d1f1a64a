"""One stream's call on asyncio gRPC."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from gazecast import errors
from gazecast.connection import Connection
from gazecast.conversation import Conversation
from gazecast.results import Saliency
from gazecast_proto import saliency_pb2 as pb

_UNTAKEN = 64


class AsyncCall:
    """A task writes and a task reads, so that cancelling a waiter leaves the stream whole."""

    def __init__(self, stub: Any, connection: Connection, talk: Conversation) -> None:
        self.talk, self._connection = talk, connection
        self._call = stub.Predict(metadata=connection.metadata(talk.stream_id))
        self._changed = asyncio.Event()
        self._pressing = 0
        self._tasks = [asyncio.create_task(self._write()), asyncio.create_task(self._read())]

    async def accepted(self) -> None:
        talk = self.talk
        try:
            async with asyncio.timeout(self._connection.timeout_s):
                await self._wait(lambda: talk.model is not None)
        except TimeoutError:
            self.close(self._connection.too_slow())
        except BaseException:
            self.close()
            raise
        if talk.model is None:
            raise talk.error or errors.Unavailable("The server ended the call at once.")

    async def send(
        self, item: pb.Packet | pb.RawFrame | pb.PredictRequest, *, read: bool = True
    ) -> None:
        """read: make room by reading answers. Without it, only a receiver makes room."""
        if not (isinstance(item, pb.PredictRequest) or self.talk.has_room):
            self._pressing += read
            self._notify()
            try:
                await self._wait(lambda: self.talk.has_room)
            finally:
                self._pressing -= read
        self.talk.push(item)
        self._notify()

    def end_inputs(self, error: BaseException | None = None) -> None:
        self.talk.end_inputs(error)
        self._notify()

    async def receive(self) -> Saliency | None:
        await self._wait(lambda: bool(self.talk.answers))
        if self.talk.answers:
            self._notify()
            return self.talk.answers.popleft()
        self.talk.conclude()
        return None

    def close(self, error: BaseException | None = None) -> None:
        if not self.talk.over:
            self.talk.end(error or errors.Error("The stream was closed."))
            with suppress(RuntimeError):  # The loop may be closed by the time a stream is dropped.
                self._call.cancel()
                self._notify()

    async def _write(self) -> None:
        request: pb.PredictRequest | None = self.talk.first_request
        # Why a write failed is the call's status, which the reader gets.
        with suppress(grpc.RpcError, asyncio.InvalidStateError, grpc.aio.InternalError):
            while request is not None:
                await self._call.write(request)
                await self._wait(lambda: self.talk.has_request)
                request = self.talk.next_request()
                self._notify()
            await self._call.done_writing()

    async def _read(self) -> None:
        talk, error = self.talk, None
        try:
            while (response := await self._call.read()) is not grpc.aio.EOF:
                talk.absorb(response)
                self._notify()
                await self._wait(lambda: len(talk.answers) < _UNTAKEN or self._pressing > 0)
        except grpc.RpcError as fault:
            error = errors.convert(fault, self._connection.server)
        except asyncio.CancelledError:
            error = errors.Error("The stream was closed.")
        talk.end(error)
        self._notify()

    async def _wait(self, ready: Callable[[], bool]) -> None:
        while not (ready() or self.talk.over):
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
