"""One stream's call on asyncio gRPC."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from gazecast import errors
from gazecast.connection import Channels
from gazecast.conversation import UNTAKEN, Conversation
from gazecast.results import Saliency
from gazecast_proto import saliency_pb2 as pb


class AsyncCall:
    """A task writes and a task reads, so that cancelling a waiter leaves the stream whole."""

    def __init__(self, channels: Channels, talk: Conversation) -> None:
        self.talk, self._channels = talk, channels
        self._call: Any = None
        self._changed = asyncio.Event()
        self._pressing = 0
        self._task = asyncio.create_task(self._converse())

    async def accepted(self) -> None:
        talk = self.talk
        try:
            await self._wait(lambda: talk.model is not None)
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
                self._notify()
                if self._call:
                    self._call.cancel()

    async def _converse(self) -> None:
        talk, channels = self.talk, self._channels
        try:
            wait_s = await self._one_call(channels.stub)
            while wait_s is not None:
                await asyncio.sleep(wait_s)
                channel, stub = channels.another()
                async with channel:
                    wait_s = await self._one_call(stub)
        except errors.Error as error:
            talk.end(error)
        except asyncio.CancelledError:
            pass
        finally:
            talk.end(errors.Error("The stream was closed."))
            self._notify()

    async def _one_call(self, stub: Any) -> float | None:
        """Returns the seconds until the next, if there is to be one."""
        link, error = self._channels.connection, None
        if self.talk.over:
            return None
        self._call = stub.Predict(metadata=link.metadata(self.talk.stream_id))
        writer = asyncio.create_task(self._write())
        try:
            async with asyncio.timeout(link.timeout_s) as acceptance:
                await self._read(acceptance)
        except TimeoutError:
            error = link.too_slow()
        except (grpc.RpcError, errors.Error) as fault:
            error = errors.convert(fault, link.server)
        finally:
            writer.cancel()
            self._call.cancel()
        return self.talk.interrupted(self._channels.reason(error))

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

    async def _read(self, acceptance: asyncio.Timeout) -> None:
        talk = self.talk
        while (response := await self._call.read()) is not grpc.aio.EOF:
            acceptance.reschedule(None)
            talk.absorb(response)
            self._notify()
            await self._wait(lambda: len(talk.answers) < UNTAKEN or self._pressing > 0)

    async def _wait(self, ready: Callable[[], bool]) -> None:
        while not (ready() or self.talk.over):
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
