"""The streams that run in this process: which are let in, and how they end."""

import asyncio
import hmac
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, Protocol

from grpc import StatusCode

from gazecast_models.lookahead import LOOKAHEAD_S
from gazecast_proto import STREAM_ID_KEY
from gazecast_proto import saliency_pb2 as pb
from gazecast_server import errors
from gazecast_server.errors import CallError
from gazecast_server.models import Model
from gazecast_server.operations.health import Health
from gazecast_server.rpc.call import Call, Context, Shared
from gazecast_server.streams.queues import MAX_IN_FLIGHT

log = logging.getLogger(__name__)

FEATURES = ("reasons", "regions", "lookahead", "exact", "qp_offsets")
_KEYFRAME_WAIT_S = 2.0
_LINGER_S = 1.0
"""Cursors for a stream that has left are told to try again, until a proxy knows its new place."""

Run = Callable[[], Awaitable[None]]


class Opening(NamedTuple):
    """first: the message with `open`. peer: the client's address."""

    name: str
    first: pb.PredictRequest
    context: Context
    peer: str


class Host(Protocol):
    """Where streams run. Both methods raise CallError."""

    async def open(self, opening: Opening) -> Run:
        """Nothing has been sent to the client yet. What this returns must be run at once."""
        ...

    async def add_cursors(self, name: str, request: pb.AddCursorsRequest) -> float:
        """Returns the time of the stream's newest frame."""
        ...


class LocalHost:
    """on_change: is called just before and after a stream takes its slot, and when it has ended.

    ended: how many streams have.
    """

    def __init__(
        self,
        shared: Shared,
        models: dict[str, Model],
        health: Health,
        on_change: Callable[[], object],
    ) -> None:
        self._shared, self._settings, self._models = shared, shared.settings, models
        self._health, self._on_change = health, on_change
        self.calls: dict[str, Call] = {}
        self._moved: dict[str, bytes] = {}
        """The cursor keys of the streams that have been handed over."""
        self.ended = 0

    async def open(self, opening: Opening) -> Run:
        self._on_change()
        call = self.calls[opening.name] = self._admit(opening)
        self._on_change()
        return partial(self._run, call, opening)

    async def add_cursors(self, name: str, request: pb.AddCursorsRequest) -> float:
        call, shown = self.calls.get(name), request.cursor_key.encode()
        key = call.options.cursor_key if call else self._moved.get(name, b"")
        if not (hmac.compare_digest(key, shown) and key):
            raise CallError("not_found", "No running stream has this id and key.")
        if call is None or call.stream.queues.is_moving:
            raise CallError("moving", "The stream is moving: try again.")
        call.add_cursors(request)
        return call.time_s

    async def drain(self, elsewhere: Callable[[], int]) -> None:
        """Refuse new streams, and give the running ones their time to end or to move.

        elsewhere: how many other shards run. Their calls and cursors may come through this one.
        """
        settings = self._settings
        self._health.drain()
        self._on_change()
        log.info("Draining.", extra={"streams": len(self.calls), "grace_s": settings.drain_s})
        start_s, latest_s = time.monotonic(), max(0, settings.drain_s - _KEYFRAME_WAIT_S - 1)
        asked_s = settings.move_after_s
        after_s = latest_s if asked_s is None else min(asked_s, latest_s)
        by_s = start_s + min(after_s + _KEYFRAME_WAIT_S, settings.drain_s * 0.98)
        while self.calls or elsewhere():
            if (spent_s := time.monotonic() - start_s) >= settings.drain_s:
                break
            for call in self.calls.values():
                if call.options.movable and spent_s >= after_s:
                    call.move(by_s)
            await asyncio.sleep(0.02)
        if self._moved:
            await asyncio.sleep(_LINGER_S)

    def end_calls(self) -> None:
        for call in self.calls.values():
            call.end(CallError("draining", "The server shut down: use another."))

    def _admit(self, opening: Opening) -> Call:
        message = opening.first.open
        if self._health.draining:
            raise errors.draining()
        model = self._models.get(message.model or next(iter(self._models)))
        if model is None:
            raise CallError(
                "not_found",
                f"The server has no model named {message.model[:80]!r}; "
                f"it has {', '.join(self._models)}.",
            )
        if self._health.failing - (self._models.keys() - {model.manifest.name}):
            raise errors.recovering()
        if opening.name in self.calls:
            raise errors.id_in_use(opening.name)
        return Call(opening.name, model, message, opening.context, self._shared)

    async def _run(self, call: Call, opening: Opening) -> None:
        name, first, context, peer = opening
        queues, outcome = call.stream.queues, StatusCode.CANCELLED
        about = {"stream": name, "model": call.stream.model.manifest.name, "peer": peer}
        log.info("Stream opened.", extra=about | {"input": call.options.input})
        try:
            await context.send_initial_metadata([(STREAM_ID_KEY, name)])
            await context.write(pb.PredictResponse(accepted=self._accepted(call)))
            await call.run(first)
            outcome = StatusCode.OK
        except CallError as error:
            outcome = error.code
            raise
        finally:
            call.close()
            del self.calls[name]
            self.ended += 1
            self._on_change()
            if queues.is_moving:
                self._moved[name], outcome = call.options.cursor_key, StatusCode.UNAVAILABLE
            frames, damaged = queues.counts
            self._shared.metrics.ended(outcome, damaged)
            facts = {"status": outcome.name, "frames": frames, "moved": queues.is_moving}
            log.info("Stream ended.", extra=about | facts)

    def _accepted(self, call: Call) -> pb.Accepted:
        settings, options = self._settings, call.options
        return pb.Accepted(
            stream_id=call.stream.name,
            model=call.stream.model.describe(),
            max_in_flight=MAX_IN_FLIGHT,
            max_message_bytes=settings.max_message_bytes,
            max_waiting_cursors=settings.max_waiting_cursors,
            idle_timeout_s=settings.idle_timeout_s,
            features=FEATURES,
            max_held_frames=options.most_held(options.lookahead_s or LOOKAHEAD_S),
        )
