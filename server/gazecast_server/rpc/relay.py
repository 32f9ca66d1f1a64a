"""Passing a call on to the shard that runs its stream, where that is not the one it came to."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from gazecast_proto import IN_BAND, REASON_KEY, STREAM_ID_KEY
from gazecast_proto import saliency_pb2 as pb
from gazecast_proto.saliency_pb2_grpc import SaliencyServiceStub
from gazecast_server import errors
from gazecast_server.errors import CallError
from gazecast_server.operations.board import Seat
from gazecast_server.operations.health import Health
from gazecast_server.rpc.call import Context
from gazecast_server.rpc.host import Host, Opening, Run

PEER_KEY = "gazecast-peer"
_ANOTHER_MAY_ACCEPT = ("full", "unhealthy", "draining")
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.max_reconnect_backoff_ms", 200),
)
_WRITE_FAULTS = (grpc.RpcError, asyncio.InvalidStateError, grpc.aio.BaseError)
"""Why a write failed is the call's status, which the reader gets."""


class Dispatcher:
    """The host of a server that has several shards."""

    def __init__(self, seat: Seat, local: Host, health: Health, idle_timeout_s: float) -> None:
        (self._board, self._here), self._health = seat, health
        addresses = map(self._board.layout.address, range(len(self._board.layout.threads)))
        self._relays = [Relay(address, idle_timeout_s) for address in addresses]
        self._hosts: list[Host] = [*self._relays]
        self._hosts[self._here] = local

    async def open(self, opening: Opening) -> Run:
        if self._health.draining:  # The board keeps its streams that have moved, for their cursors.
            raise errors.draining()
        live = opening.first.open.mode == pb.MODE_LIVE
        shard = self._board.claim(opening.name, self._here, live=live)
        try:
            return partial(self._run, opening.name, await self._open_from(shard, opening))
        except BaseException:
            self._board.release(opening.name)
            raise

    async def add_cursors(self, name: str, request: pb.AddCursorsRequest) -> float:
        shard = self._board.find(name)
        return await self._hosts[self._here if shard is None else shard].add_cursors(name, request)

    async def close(self) -> None:
        await asyncio.gather(*(relay.channel.close() for relay in self._relays))

    async def _open_from(self, shard: int, opening: Opening) -> Run:
        refused = set()
        while True:
            try:
                return await self._hosts[shard].open(opening)
            except CallError as error:
                refused.add(shard)
                if error.reason not in _ANOTHER_MAY_ACCEPT:
                    raise
                if (other := self._board.reassign(opening.name, self._here, refused)) is None:
                    raise
                shard = other

    async def _run(self, name: str, run: Run) -> None:
        try:
            await run()
        finally:
            self._board.release(name)


class Relay:
    """Another shard, as a host. It connects when it is first needed."""

    def __init__(self, address: str, idle_timeout_s: float) -> None:
        self.channel = grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)
        self._stub: Any = SaliencyServiceStub(self.channel)
        self._idle_timeout_s = idle_timeout_s

    async def open(self, opening: Opening) -> Run:
        metadata = (STREAM_ID_KEY, opening.name), (PEER_KEY, opening.peer), IN_BAND
        call = self._stub.Predict(metadata=metadata)
        try:
            with suppress(*_WRITE_FAULTS):
                await call.write(opening.first)
            return partial(self._run, call, await _read(call), opening)
        except BaseException:
            call.cancel()
            raise

    async def add_cursors(self, name: str, request: pb.AddCursorsRequest) -> float:
        try:
            answer = await self._stub.AddCursors(request, metadata=[(STREAM_ID_KEY, name)])
        except grpc.aio.AioRpcError as fault:
            raise _as_error(fault) from None
        return float(answer.time_s)

    async def _run(self, call: Any, response: Any, opening: Opening) -> None:
        sender = asyncio.create_task(_send_all(opening.context, call))
        try:
            await opening.context.send_initial_metadata([(STREAM_ID_KEY, opening.name)])
            while response is not grpc.aio.EOF:
                # The other shard's own verdict on a client that reads nothing could not get here.
                async with asyncio.timeout(self._idle_timeout_s):
                    await opening.context.write(response)
                response = await _read(call)
        except TimeoutError:
            raise errors.idle(self._idle_timeout_s) from None
        finally:
            sender.cancel()
            call.cancel()


async def _send_all(context: Context, call: Any) -> None:
    with suppress(*_WRITE_FAULTS):
        while (request := await context.read()) is not grpc.aio.EOF:
            await call.write(request)
        await call.done_writing()


async def _read(call: Any) -> Any:
    try:
        response = await call.read()
    except grpc.aio.AioRpcError as fault:
        raise _as_error(fault) from None
    if response is not grpc.aio.EOF and response.HasField("failure"):
        raise CallError(response.failure.reason, response.failure.message)
    return response


def _as_error(fault: grpc.aio.AioRpcError) -> CallError:
    """A status with no reason is gRPC's own, so the shard has gone."""
    reason = dict(tuple(fault.trailing_metadata() or ())).get(REASON_KEY)
    return CallError(str(reason), fault.details() or "") if reason else errors.recovering()
