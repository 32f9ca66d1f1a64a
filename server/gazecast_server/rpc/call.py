"""One Predict call, from its acceptance to its end. All of this runs on the event loop."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Any

import grpc

from gazecast_media.reading import messages
from gazecast_media.reading.coded import Coding, Presentation
from gazecast_models.lookahead import LOOKAHEAD_S
from gazecast_proto import saliency_pb2 as pb
from gazecast_server import errors
from gazecast_server.decoding import raw
from gazecast_server.decoding.decoders import Decoders
from gazecast_server.decoding.interface import Content, Setup
from gazecast_server.errors import CallError, invalid
from gazecast_server.models import Model
from gazecast_server.operations.metrics import Metrics
from gazecast_server.rpc import handover, requests
from gazecast_server.rpc.container import ContainerFeed
from gazecast_server.rpc.waker import Waker
from gazecast_server.settings import Settings
from gazecast_server.streams.admission import USUAL_PIXELS, Admission
from gazecast_server.streams.answers import Answers
from gazecast_server.streams.cursors import CursorBuffer
from gazecast_server.streams.model_state import ModelState
from gazecast_server.streams.options import Options
from gazecast_server.streams.queues import Input, Queues
from gazecast_server.streams.runner import Runner
from gazecast_server.streams.stream import Stream

Context = grpc.aio.ServicerContext[Any, Any]

_HOLD_TICK_S = 0.01


@dataclass(frozen=True, slots=True)
class Shared:
    """The parts of a server that every call uses."""

    settings: Settings
    admission: Admission
    runner: Runner
    decoders: Decoders
    metrics: Metrics
    waker: Waker


class Call:
    """Making one takes a slot, or raises. `close` gives it back."""

    def __init__(
        self, name: str, model: Model, message: pb.Open, context: Context, shared: Shared
    ) -> None:
        self.options = options = requests.options(message, shared.settings)
        if options.regions and not model.manifest.regions:
            raise CallError("unsupported", f"The model {model.manifest.name} finds no regions.")
        self._context, self._shared, self._runner = context, shared, shared.runner
        self._news, self._room, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._feed: ContainerFeed | None = None
        self._sizes = model.manifest.sizes
        self._active_s, self._requests_taken = time.monotonic(), 0
        self._start, self._has_handover = pb.DecodingState(), message.resume.HasField("handover")
        self.stream = self._admit(name, model, options)
        self._runner.open(self.stream)
        try:
            if options.resumed:
                self._start = handover.resume(self.stream, message.resume, shared.settings)
        except BaseException:
            self.close()
            raise

    @property
    def time_s(self) -> float:
        """The newest frame's."""
        clock = self._start.clock
        return self.stream.queues.time_s or clock.time_s or clock.start_s

    async def run(self, first: pb.PredictRequest) -> None:
        reader = asyncio.create_task(self._read(first))
        writer = asyncio.create_task(self._write())
        try:
            timeout_s = self._shared.settings.idle_timeout_s
            while (left_s := self._active_s + timeout_s - time.monotonic()) > 0:
                if (await asyncio.wait([writer], timeout=left_s))[0]:
                    return writer.result()
            raise errors.idle(timeout_s)
        finally:
            reader.cancel()
            writer.cancel()
            self.close()

    def close(self) -> None:
        self._runner.close(self.stream)
        if self._feed:
            self._feed.nudge()

    def add_cursors(self, message: pb.PredictRequest | pb.AddCursorsRequest) -> None:
        settings = self._shared.settings
        samples = requests.cursors(message.cursors, settings)
        maps = [requests.prior_map(each, settings) for each in message.priors]
        owner = isinstance(message, pb.PredictRequest)
        self.stream.cursors.add(samples, maps, self.time_s, time.monotonic(), owner=owner)
        if self.options.hold_s:
            with self._runner.lock:
                self._runner.changed(self.stream)

    def end(self, error: CallError) -> None:
        self._ended.set()
        with self._runner.lock:
            self.stream.queues.stop(error)
            self._runner.changed(self.stream)

    def move(self, by_s: float) -> None:
        """Hand the stream over at its next keyframe, or by this time. Repeat until it has gone."""
        with self._runner.lock:
            self.stream.queues.move(time.monotonic(), by_s)
            self._runner.changed(self.stream)

    def _admit(self, name: str, model: Model, options: Options) -> Stream:
        shared, coding = self._shared, options.coding
        claimed = coding.width * coding.height if coding else 0
        with self._runner.lock:
            ticket = shared.admission.admit(
                model.manifest.name,
                live=options.live,
                pixels=0 if options.input == "raw" else claimed or USUAL_PIXELS,
                frame_rate=options.frame_rate,
            )
        cursors = CursorBuffer(shared.settings, options.still)
        early_looks = model.looker is not None and model.backend.lanes > 1
        return Stream(
            name,
            model,
            options.live,
            ticket,
            Queues(options, lambda: cursors.newest_s, early_looks=early_looks),
            cursors,
            ModelState(model, ticket.slot, options),
            Answers(options, shared.settings),
            shared.waker.for_event(self._news),
        )

    def _begin(self, coding: Coding | None, presentation: Presentation) -> None:
        """With the runner's lock held, before the first input is submitted."""
        settings, manifest = self._shared.settings, self.stream.model.manifest
        self.options = options = replace(self.options, presentation=presentation)
        if not self._has_handover:
            self.stream.answers = Answers(options, settings)
        setup = Setup(
            coding,
            presentation,
            manifest.sizes,
            manifest.look_every_s,
            settings.max_pixels,
            live=options.live,
            # Whoever waits for a frame's cursors wants the model to see them with that frame.
            exact=options.exact or options.still or options.hold_s > 0,
            lookahead=options.lookahead_s > 0,
            prompt=options.regions and not options.lookahead_s,
            threads=1 if options.is_prompt or options.still else self._runner.decoder_threads,
            hardware=settings.hardware_decoder,
            state=self._start.SerializeToString(),
        )
        self.stream.decoding = self._shared.decoders.open(setup)

    async def _read(self, message: Any) -> None:
        queues, error = self.stream.queues, None
        try:
            while message is not grpc.aio.EOF:
                self._take(message)
                self._requests_taken += 1
                while not (self._feed or queues).has_room:
                    self._room.clear()
                    await self._room.wait()
                message = await self._context.read()
                if message is not grpc.aio.EOF and message.HasField("open"):
                    raise invalid("A stream is opened once, by its first message.")
        except Exception as fault:
            error = errors.as_status(fault, self.stream.name)
        if self._feed:
            self._feed.end(error)
            return
        with self._runner.lock:
            queues.end_inputs(time.monotonic(), error)
            self._runner.changed(self.stream)

    def _take(self, message: pb.PredictRequest) -> None:
        now_s = self._active_s = time.monotonic()
        requests.check_inputs(message, kind := self.options.input)
        if message.lookahead:
            self._ask_for_lookahead()
        if message.HasField("cursors") or message.priors:
            self.add_cursors(message)
        if kind == "container":
            if chunk := message.container:
                shared = self._shared
                self._feed = self._feed or ContainerFeed(
                    self.stream, self._runner, shared.decoders, shared.settings, self._begin
                )
                self._feed.put(chunk)
        elif kind == "packets":
            self._submit(
                [Input(p, now_s, p.size) for p in map(messages.packet_of, message.packets)]
            )
        else:
            self._submit([Input(f, now_s, f.width * f.height * 2) for f in message.frames])

    def _submit(self, inputs: list[Input]) -> None:
        stream, runner = self.stream, self._runner
        if stream.decoding and len(inputs) == 1 and self._is_shrunk(inputs[0].content):
            runner.decode_here(stream, inputs[0])
        elif inputs:
            with runner.lock:
                if stream.decoding is None and not stream.queues.is_stopped:
                    self._begin(self.options.coding, self.options.presentation)
                stream.queues.submit(inputs)
                runner.changed(stream)

    def _is_shrunk(self, content: Content) -> bool:
        return isinstance(content, pb.RawFrame) and raw.is_shrunk(content, self._sizes)

    def _ask_for_lookahead(self) -> None:
        options = self.options
        if options.lookahead_s:
            return
        if options.live or self._has_handover or self._feed or self.stream.decoding:
            raise invalid("Ask for `lookahead` before the first input, and not in live mode.")
        self.options = replace(options, lookahead_s=LOOKAHEAD_S)

    async def _write(self) -> None:
        stream, runner, loop = self.stream, self._runner, asyncio.get_running_loop()
        queues, model_name = stream.queues, stream.model.manifest.name
        while True:
            # A held frame's time runs out with no event, so it is looked at by the clock.
            timer = loop.call_later(_HOLD_TICK_S, self._news.set) if self.options.hold_s else None
            await self._news.wait()
            self._news.clear()
            if timer:
                timer.cancel()
            with runner.lock:
                response, finished = queues.collect(time.monotonic()), queues.is_finished
                backlog = queues.backlog
                runner.changed(stream, collected=True)
            self._room.set()
            if self._feed:
                self._feed.nudge()
            if response:
                try:
                    await self._context.write(response)
                finally:
                    self._shared.metrics.answered(model_name, response.frames, backlog)
                self._active_s = time.monotonic()
            if finished:
                return await self._conclude()

    async def _conclude(self) -> None:
        stream = self.stream
        if stream.queues.is_moving:
            state = (stream.decoding and stream.decoding.state()) or self._start.SerializeToString()
            message = handover.save(stream, state, self._requests_taken)
            await self._context.write(pb.PredictResponse(handover=message))
            # Until the client cancels: a proxy drops what it holds when a server goes.
            await self._ended.wait()
        if error := stream.queues.outcome():
            raise error
