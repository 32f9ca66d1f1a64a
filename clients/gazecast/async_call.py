"""One stream's calls on asyncio gRPC."""

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import grpc

from gazecast import errors
from gazecast.connection import Channels
from gazecast.feeding import Batch
from gazecast.inputs import Input
from gazecast.protocol import READ_AHEAD, StreamState
from gazecast.results import Saliency
from gazecast_proto import saliency_pb2 as pb


class _Signal:
    """A condition variable for the tasks of one loop. Each waiter is woken only once it can go."""

    def __init__(self) -> None:
        self._waiters: list[tuple[Callable[[], object], asyncio.Future[None]]] = []

    async def wait_for(self, ready: Callable[[], object]) -> None:
        while not ready():
            waiter = ready, asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            try:
                await waiter[1]
            finally:
                self._waiters.remove(waiter)

    def notify(self) -> None:
        for ready, future in self._waiters:
            if not future.done() and ready():
                future.set_result(None)


class AsyncCall:
    """A task writes and a task reads, so that cancelling a waiter leaves the stream whole."""

    def __init__(self, channels: Channels, state: StreamState) -> None:
        self.state, self._channels = state, channels
        self._loop = asyncio.get_running_loop()
        self._call: Any = None
        self._ticker: asyncio.TimerHandle | None = None
        self._changed = _Signal()
        self._blocked_senders = 0
        self._task = asyncio.create_task(self._run(channels.stub(state)))

    async def accepted(self) -> None:
        state = self.state
        try:
            await self._changed.wait_for(lambda: state.model or state.over)
        except BaseException:
            self.close()
            raise
        if state.model is None:
            raise state.error or self._channels.connection.ended_at_once()

    async def send(self, item: Input | pb.PredictRequest) -> None:
        """It makes room by reading answers, so sending far ahead never blocks for good."""
        if not (self.state.has_room or isinstance(item, pb.PredictRequest)):
            self._blocked_senders += 1
            self._changed.notify()
            try:
                await self._changed.wait_for(lambda: self.state.has_room)
            finally:
                self._blocked_senders -= 1
        self.state.push(item)
        self._changed.notify()

    def feed(self, batch: Batch) -> bool:
        """From another thread. It waits for room, and returns whether the stream takes more."""
        pushing = self._push_when_hungry(batch)
        try:
            return asyncio.run_coroutine_threadsafe(pushing, self._loop).result()
        except RuntimeError:  # The loop has been closed.
            pushing.close()
        except CancelledError:
            pass
        return False

    def push(self, batch: Batch) -> bool:
        more = batch.push_to(self.state)
        self._changed.notify()
        return more

    async def receive(self) -> Saliency | None:
        """None after the last."""
        state = self.state
        if not state.answers:
            await self._changed.wait_for(lambda: state.answers or state.over)
        answer = state.take()
        if len(state.answers) == READ_AHEAD - 1:
            self._changed.notify()
        return answer

    def close(self) -> None:
        if not self.state.over:
            self.state.end(errors.closed("stream"))
            with suppress(RuntimeError):  # The loop may be closed by the time a stream is dropped.
                self._changed.notify()
                if self._call:
                    self._call.cancel()

    async def _push_when_hungry(self, batch: Batch) -> bool:
        await self._changed.wait_for(lambda: self.state.is_hungry)
        return self.push(batch)

    async def _run(self, stub: Any) -> None:
        state = self.state
        try:
            wait_s = await self._one_call(stub)
            while wait_s is not None:
                await asyncio.sleep(wait_s)
                channel, stub = self._channels.another()
                async with channel:
                    wait_s = await self._one_call(stub)
        except errors.Error as error:
            state.end(error)
        except asyncio.CancelledError:
            pass
        finally:
            state.end(errors.closed("stream"))
            self._changed.notify()

    async def _one_call(self, stub: Any) -> float | None:
        """Returns the seconds until the next, if there is to be one."""
        link, state = self._channels.connection, self.state
        error: BaseException | None = None
        if state.over:
            return None
        self._call = stub.Predict(metadata=link.metadata(state.id))
        writer = asyncio.create_task(self._write())
        try:
            async with asyncio.timeout(link.timeout_s):
                is_open = await self._read()
            self._schedule_tick()
            while is_open:
                if not self._wants_response():
                    await self._changed.wait_for(self._wants_response)
                is_open = await self._read()
        except TimeoutError:
            error = link.too_slow()
        except (grpc.RpcError, errors.Error) as fault:
            error = self._channels.error(fault, accepted=state.accepted)
        finally:
            writer.cancel()
            self._call.cancel()
            if self._ticker:
                self._ticker.cancel()
        return state.interrupted(error)

    async def _write(self) -> None:
        state = self.state
        request: pb.PredictRequest | None = state.first_request
        # Why a write failed is the call's status, which the reader gets.
        with suppress(grpc.RpcError, asyncio.InvalidStateError, grpc.aio.InternalError):
            while request is not None:
                await self._call.write(request)
                await self._changed.wait_for(lambda: state.has_request)
                request = state.next_request()
                self._changed.notify()
            await self._call.done_writing()

    async def _read(self) -> bool:
        """Returns whether there was another message."""
        if (response := await self._call.read()) is grpc.aio.EOF:
            return False
        self.state.absorb(response)
        self._changed.notify()
        return True

    def _wants_response(self) -> bool:
        return self.state.wants_response or self._blocked_senders > 0 or self.state.over

    def _schedule_tick(self) -> None:
        def tick() -> None:
            self.state.tick()
            self._changed.notify()
            self._schedule_tick()

        self._ticker = self._loop.call_later(self.state.tick_s, tick)
