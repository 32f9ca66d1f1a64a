"""The jobs that decode and run the model, in the order that the scheduler gives."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

from gazecast_server import errors
from gazecast_server.decoding.decoders import decode_all
from gazecast_server.decoding.interface import Decoded
from gazecast_server.errors import CallError
from gazecast_server.models import Model
from gazecast_server.operations.board import Others
from gazecast_server.operations.health import Health
from gazecast_server.operations.metrics import Metrics
from gazecast_server.settings import Settings, cores
from gazecast_server.streams.admission import Admission
from gazecast_server.streams.queues import NO_MODEL, AnswerJob, DecodeJob, Input
from gazecast_server.streams.scheduler import Batch, Decode, Scheduler, Spare
from gazecast_server.streams.stepping import Answered, Stepper
from gazecast_server.streams.stream import Stream
from gazecast_server.streams.threads import Job, Threads

Queue = tuple[Model, int]
"""A model, and the index of one of its shapes."""

_TURN_S, _TURN_BESIDE_LIVE_S = 0.05, 0.008
"""A file decodes several frames in one job, while its decoder's pictures are in the cache."""
_MOST_DECODER_THREADS = 8
_PIXELS_TOGETHER = 4 * 1280 * 720
"""Live frames that wait for the same worker go to it in one request, which costs less."""


class Runner:
    """One lock guards the scheduler, admission and every stream's queues.

    No work is done under it but repeating a small map, which costs less than waking a thread. A
    thread that decodes in a worker process waits for it, so the threads bound the whole load.
    """

    def __init__(
        self,
        settings: Settings,
        models: Iterable[Model],
        admission: Admission,
        health: Health,
        metrics: Metrics,
        others: Others,
    ) -> None:
        self.lock = threading.Lock()
        self._admission, self._health, self._metrics = admission, health, metrics
        self._stepper = Stepper(health)
        self._scheduler: Scheduler[Stream, Queue] = Scheduler()
        self._count = settings.worker_threads
        self._others, self._cores = others, cores()
        self._streams: set[Stream] = set()
        self._closing: set[Stream] = set()
        self._told: set[Stream] = set()
        """Those that have been woken, and have not collected since."""
        self._busy_places: set[object] = set()
        self._busy_lanes: Counter[Model] = Counter()
        self._to_test: set[Model] = set()
        # A device's threads only wait for it, so they come on top of those that compute.
        counts = self._count, sum(m.backend.lanes for m in models if m.backend.on_device)
        self._threads = Threads(self.lock, counts, self._take, self._has_work, self._fail)
        self._threads.start()

    @property
    def decoder_threads(self) -> int:
        """Each stream's share. A file that has the server to itself is decoded on several."""
        threads, streams = self._count + self._others.threads, self._others.streams
        return min(max(1, threads // max(1, streams + len(self._streams))), _MOST_DECODER_THREADS)

    def open(self, stream: Stream) -> None:
        with self.lock:
            self._streams.add(stream)
            self._scheduler.add(stream, live=stream.live)

    def changed(self, stream: Stream, *, collected: bool = False) -> None:
        """With the lock held, after a change to its queues or its cursors."""
        if collected:
            self._told.discard(stream)
            if not (stream.queues.backlog or stream.queues.is_stopped):
                return
        self._review(stream, time.monotonic())
        self._threads.call_for_help()

    def decode_here(self, stream: Stream, item: Input) -> None:
        """Submit a picture that its client has shrunk, which costs less than waking a thread."""
        queues, now_s = stream.queues, item.arrived_s
        with self.lock:
            is_next = not queues.backlog
            queues.submit([item])
            if not (is_next and queues.can_decode()):
                self.changed(stream)
                return
            job = queues.take_decode(now_s, 0)
        (decoded,) = _run_decoders([(stream, job)], 1)
        with self.lock:
            self._decoded(stream, job, decoded, time.monotonic() - now_s)
            self._threads.call_for_help()

    def close(self, stream: Stream) -> None:
        """Its slot is freed now, or as soon as the work in hand for it ends."""
        with self.lock:
            if stream in self._streams:
                stream.queues.abandon(None)
                self._streams.remove(stream)
                self._told.discard(stream)
                self._scheduler.remove(stream)
                self._closing.add(stream)
                self._review(stream, 0)

    def test(self, model: Model) -> None:
        """Have a thread find out whether a backend that failed works again."""
        with self.lock:
            self._to_test.add(model)
            self._threads.call_for_help()

    def shut_down(self, timeout_s: float) -> bool:
        """Returns whether every thread has ended."""
        return self._threads.shut_down(timeout_s)

    def _has_work(self) -> bool:
        return self._scheduler.has_work or bool(self._to_test)

    def _fail(self) -> None:
        self._health.report("the worker threads", False)
        for stream in self._streams:
            stream.queues.abandon(CallError("fault", "A thread of the server has failed."))
            stream.wake()

    def _review(self, stream: Stream, now_s: float) -> None:
        queues = stream.queues
        if stream not in self._streams:
            if stream in self._closing and not queues.is_busy:
                self._closing.remove(stream)
                self._admission.release(stream.ticket)
                if stream.decoding:
                    stream.decoding.close()
            return
        size = queues.can_answer(now_s)
        if size == NO_MODEL and stream.answers.repeats_cheaply:
            job = queues.take_answer(now_s, with_model=False)
            self._finish_answer(stream, job, self._stepper.answer(stream, job))
            size = queues.can_answer(now_s)
        self._scheduler.offer(
            stream,
            decode=queues.can_decode(),
            step=None if size in (None, NO_MODEL) else (stream.model, size or 0),
            plain=size == NO_MODEL,
            spare=queues.can_look(),
        )
        if stream not in self._told and queues.has_news(now_s):
            self._told.add(stream)
            stream.wake()

    def _take(self, on_device: bool) -> Job | None:
        def room(queue: Queue) -> int:
            backend = queue[0].backend
            free = backend.on_device == on_device and self._busy_lanes[queue[0]] < backend.lanes
            return backend.max_batch if free else 0

        def free(stream: Stream) -> bool:
            assert stream.decoding
            fits = not on_device and self._weight(stream) <= self._threads.spare
            return fits and stream.decoding.place not in self._busy_places

        if not on_device and self._threads.spare < 1:
            return None
        for model in self._to_test:
            if room((model, 0)):
                return self._test(model)
        choice = self._scheduler.next(room, free, on_device=on_device)
        if choice is None:
            return None
        now_s = time.monotonic()
        if isinstance(choice, Decode):
            return self._decode(choice.stream, now_s)
        if isinstance(choice, Spare):
            job, streams = self._look(choice.stream), [choice.stream]
        else:
            job, streams = self._answer(choice, now_s), choice.streams
        for stream in streams:
            self._review(stream, now_s)
        return job

    def _weight(self, stream: Stream) -> int:
        """A decoder's own threads count, unless the machine sets the same bound anyway."""
        assert stream.decoding
        if self._count + self._others.threads >= self._cores:
            return 1
        return min(stream.decoding.threads, self.decoder_threads, self._count)

    def _decode(self, first: Stream, now_s: float) -> Job:
        assert first.decoding
        place, streams, threads = first.decoding.place, [first], self.decoder_threads
        if first.live:

            def alike(each: Stream) -> bool:
                near = first.ticket.pixels / 2 <= each.ticket.pixels <= first.ticket.pixels * 2
                return near and each.decoding is not None and each.decoding.place is place

            most = _PIXELS_TOGETHER // max(first.ticket.pixels, _PIXELS_TOGETHER // 8) - 1
            streams += self._scheduler.take_alike(first, alike, max(0, most))
        turn_s = _TURN_BESIDE_LIVE_S if self._scheduler.has_live else _TURN_S
        work = [(stream, stream.queues.take_decode(now_s, turn_s)) for stream in streams]
        self._busy_places.add(place)

        def finish(results: list[Decoded], spent_s: float) -> None:
            self._busy_places.remove(place)
            for (stream, job), decoded in zip(work, results, strict=True):
                self._decoded(stream, job, decoded, spent_s / len(work))

        return Job(partial(_run_decoders, work, threads), finish, self._weight(first))

    def _decoded(self, stream: Stream, job: DecodeJob, decoded: Decoded, spent_s: float) -> None:
        self._scheduler.spent(stream, spent_s, decoding=True)
        if stream.live and stream in self._streams:
            stream.ticket.spend(decode_s=spent_s)
            try:
                if decoded.frames and stream.ticket.pixels:
                    width, height = decoded.frames[-1].display_size
                    self._admission.resize(stream.ticket, width * height)
            except CallError as error:
                decoded = decoded._replace(error=error)
        stream.queues.finish_decode(job, decoded, now_s := time.monotonic(), spent_s)
        self._review(stream, now_s)

    def _answer(self, batch: Batch[Stream, Queue], now_s: float) -> Job:
        queue = batch.queue
        work = [(s, s.queues.take_answer(now_s, with_model=bool(queue))) for s in batch.streams]
        if queue:
            self._busy_lanes[queue[0]] += 1
            self._metrics.stepped(len(work))

        def run() -> list[Answered]:
            if queue is None:
                return [self._stepper.answer(*each) for each in work]
            return self._stepper.step(*queue, work)

        return Job(run, partial(self._answered, queue and queue[0], work))

    def _answered(
        self,
        model: Model | None,
        work: list[tuple[Stream, AnswerJob]],
        results: list[Answered],
        spent_s: float,
    ) -> None:
        each_s = spent_s / len(work)
        if model:
            self._busy_lanes[model] -= 1
            if model.backend.on_device:
                self._admission.note_device_batch(spent_s)
                each_s = 0
        for (stream, job), answered in zip(work, results, strict=True):
            self._scheduler.spent(stream, each_s, decoding=False)
            stream.ticket.spend(model_s=each_s)
            self._finish_answer(stream, job, answered)
            self._review(stream, time.monotonic())

    def _finish_answer(self, stream: Stream, job: AnswerJob, answered: Answered) -> None:
        stream.queues.finish_answer(job, answered.answers)
        if answered.error:
            stream.queues.abandon(answered.error)
        if stream.live:
            skipped = sum([frame.skipped for frame in job.frames])
            stream.ticket.advance(len(job.frames), skipped, stream.queues.frame_s)

    def _look(self, stream: Stream) -> Job:
        look = stream.queues.take_look()
        self._busy_lanes[stream.model] += 1

        def finish(features: Any, _: float) -> None:
            self._busy_lanes[stream.model] -= 1
            stream.queues.finish_look(look, features)
            self._review(stream, time.monotonic())

        return Job(partial(self._stepper.look, stream, look), finish)

    def _test(self, model: Model) -> Job | None:
        self._to_test.remove(model)
        try:
            ticket = self._admission.admit(model.manifest.name, live=False)
        except CallError:
            return None  # The streams that have all the slots will show whether it works.
        self._busy_lanes[model] += 1

        def finish(*_: object) -> None:
            self._busy_lanes[model] -= 1
            self._admission.release(ticket)

        return Job(partial(self._stepper.test, model, ticket.slot), finish)


def _run_decoders(work: list[tuple[Stream, DecodeJob]], threads: int) -> list[Decoded]:
    """threads: each stream's share from now on."""
    jobs = [(s.decoding, [i.content for i in j.inputs], j.pace) for s, j in work if s.decoding]
    results = decode_all(jobs)
    for index, (decoding, _, _) in enumerate(jobs):
        if fault := results[index].error:
            error = errors.as_status(fault, work[index][0].name)
            results[index] = results[index]._replace(error=error)
        else:
            decoding.rearrange(threads)
    return results
