"""The threads that decode and run the model, in the order that the scheduler gives."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gazecast_server import errors
from gazecast_server.errors import CallError
from gazecast_server.intake import Input, Pending
from gazecast_server.looks import Look
from gazecast_server.metrics import Metrics
from gazecast_server.models import Model
from gazecast_server.scheduler import Batch, Scheduler, Spare
from gazecast_server.slots import Slots
from gazecast_server.stepping import Stepper
from gazecast_server.stream import Queue, Stream

T = TypeVar("T")

_TURN_S, _TURN_BESIDE_LIVE_S = 0.05, 0.012


class Workers:
    """One lock guards the scheduler, the slots and every stream. No work is done under it."""

    def __init__(
        self,
        threads: int,
        models: Iterable[Model],
        slots: Slots,
        metrics: Metrics,
        on_health: Callable[[bool], object],
    ) -> None:
        self.slots, self._stepper = slots, Stepper(metrics, on_health)
        self.lock = threading.Lock()
        self._scheduler: Scheduler[Stream, Queue] = Scheduler()
        # A device's threads only wait for it, so they come on top of those that compute.
        device_lanes = sum(model.backend.lanes for model in models if model.backend.on_device)
        self._idle: dict[bool, list[threading.Condition]] = {False: [], True: []}
        """By whether they serve a device. The last to rest is woken first: its caches are warm."""
        self._live: set[Stream] = set()
        self._running = True
        self._threads = [
            threading.Thread(
                target=self._work, args=(on_device,), name="gazecast-work", daemon=True
            )
            for on_device in [False] * threads + [True] * device_lanes
        ]
        for thread in self._threads:
            thread.start()

    @contextmanager
    def changing(self, stream: Stream) -> Iterator[None]:
        """Hold the lock to change a stream, and then act on what it is ready for."""
        with self.lock:
            try:
                yield
            finally:
                self._review(stream)
                self._call_for_help()

    def submit(self, stream: Stream, inputs: list[Input]) -> None:
        with self.changing(stream):
            if not stream.drained:
                stream.inbox.extend(inputs)
                stream.inbox_bytes += sum(item.size for item in inputs)

    def close(self, stream: Stream) -> None:
        """The slot is freed now, or as soon as the work in hand for it ends."""
        with self.changing(stream):
            stream.stop(None, at_once=True)
            stream.closed = True

    def shut_down(self) -> None:
        with self.lock:
            self._running = False
            for waker in (*self._idle[False], *self._idle[True]):
                waker.notify()
        for thread in self._threads:
            thread.join()

    def _review(self, stream: Stream) -> None:
        if stream.closed:
            self._scheduler.forget(stream)
            self._live.discard(stream)
            if stream.slot >= 0 and not (stream.decoding or stream.stepping):
                self.slots.release(stream.slot)
                stream.slot = -1
            return
        now_s = time.monotonic()
        if stream.opening.live:
            self._live.add(stream)
        stream.stop_if_due_to_move(now_s)
        queue = stream.can_step(now_s)
        self._scheduler.offer(stream, stream.can_decode(), queue)
        self._scheduler.offer_spare(stream, stream.to_look_ahead() is not None)
        if not stream.woken and stream.has_news(now_s):
            stream.woken = True
            stream.wake()

    def _call_for_help(self) -> None:
        if self._scheduler.waiting:
            for idle in self._idle.values():
                if idle:
                    idle.pop().notify()

    def _work(self, on_device: bool) -> None:
        def room(queue: Queue) -> int:
            model, backend = queue[0], queue[0].backend
            free = backend.on_device == on_device and model.busy < backend.lanes
            return backend.max_batch if free else 0

        waker = threading.Condition(self.lock)
        with self.lock:
            while self._running:
                job = self._scheduler.next(room, decodes=not on_device)
                if job is None:
                    self._idle[on_device].append(waker)
                    waker.wait()
                    continue
                self._call_for_help()
                if isinstance(job, Batch):
                    self._step(job)
                elif isinstance(job, Spare):
                    self._look_ahead(job.stream)
                else:
                    self._decode_a_while(job)
                del job  # An idle thread would keep the stream's decoder alive.

    def _decode_a_while(self, stream: Stream) -> None:
        """A file keeps its turn for some frames, since its decoder's pictures are in the cache."""
        turn_s = _TURN_BESIDE_LIVE_S if self._live else _TURN_S
        until_s = time.monotonic() + turn_s * (not stream.opening.live)
        self._decode(stream)
        while time.monotonic() < until_s and stream.can_decode() and not stream.closed:
            self._scheduler.offer(stream, False, stream.can_step(time.monotonic()))
            self._call_for_help()
            self._decode(stream)

    def _decode(self, stream: Stream) -> None:
        item, late_s = stream.inbox.popleft(), stream.late_s
        stream.inbox_bytes -= item.size
        stream.decoding = True
        pending: list[Pending] = []
        error = None
        self.lock.release()
        start_s = time.monotonic()
        try:
            pending = stream.intake.take(item, late_s)
        except Exception as fault:
            error = errors.as_status(fault, stream.name)
        spent_s = time.monotonic() - start_s
        self.lock.acquire()
        stream.decoding = False
        self._scheduler.decoded(stream, spent_s)
        stream.inputs_done += item.content is not None and stream.opening.input != "container"
        if not stream.drained:
            stream.pending.extend(pending)
        if error := error or self._charge(stream, pending):
            stream.error = error
        if error or item.content is None:
            stream.stop(error)
        self._review(stream)

    def _charge(self, stream: Stream, pending: list[Pending]) -> CallError | None:
        """Only a frame shows the true size of a live stream."""
        if not (stream.opening.live and pending) or stream.opening.input == "raw":
            return None
        if (size := pending[-1].frame.geometry.display_size) != stream.display_size:
            stream.display_size = size
            try:
                rate = size[0] * size[1] / stream.intake.presenter.clock.frame_s
                self.slots.charge(stream.slot, rate)
            except CallError as error:
                return error
        return None

    def _step(self, batch: Batch[Stream, Queue]) -> None:
        queue, streams, model = batch.queue, batch.streams, batch.queue[0]
        frames = [stream.pending.popleft() for stream in streams]
        for stream in streams:
            stream.stepping = True
            self._scheduler.offer(stream, stream.can_decode(), None)
        model.busy += 1
        results = self._in_model(self._stepper.answer, queue, streams, frames)
        for stream, result in zip(streams, results, strict=True):
            if isinstance(result, CallError):
                self._fail(stream, result)
            else:
                stream.outbox.append(result)
                if look := stream.looks.owed:
                    self._review(stream)  # The answer leaves first.
                    stream.looks.stand_in = self._look(stream, look)
            stream.stepping = False
            self._review(stream)
        model.busy -= 1
        if model.backend.on_device:
            self._call_for_help()

    def _look_ahead(self, stream: Stream) -> None:
        if frame := stream.to_look_ahead():
            assert frame.sight
            stream.looks.early[frame] = None
            self._review(stream)
            stream.model.busy += 1
            stream.looks.early[frame] = self._look(stream, Look(frame.sight, None))
            stream.model.busy -= 1
            self._review(stream)

    def _look(self, stream: Stream, look: Look) -> NDArray[np.float32] | None:
        result = self._in_model(self._stepper.look, stream, look)
        if isinstance(result, CallError):
            self._fail(stream, result)
            return None
        return result

    def _in_model(self, work: Callable[..., T], *arguments: object) -> T:
        self._call_for_help()
        self.lock.release()
        start_s = time.monotonic()
        result = work(*arguments)
        spent_s = time.monotonic() - start_s
        self.lock.acquire()
        self._scheduler.stepped(spent_s)
        return result

    def _fail(self, stream: Stream, error: CallError) -> None:
        stream.error = error
        stream.stop(error, at_once=True)
