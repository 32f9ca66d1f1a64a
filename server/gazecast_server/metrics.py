"""The HTTP port: Prometheus metrics, and a page for proxies. No label is a client's to choose."""

from collections.abc import Callable, Iterable
from typing import Any

from grpc import StatusCode
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    make_wsgi_app,
    start_http_server,
)

from gazecast_proto import saliency_pb2 as pb
from gazecast_server.settings import ServerError
from gazecast_server.slots import Slots

_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_COUNTS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256)
_STAGES = ("decode", "wait", "model", "total")


class Metrics:
    def __init__(self, slots: Slots, models: Iterable[str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._slots, self.failing, self.draining = slots, False, False

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "gazecast", registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, (), "gazecast", registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, "gazecast", registry=registry, buckets=buckets)

        gauge("streams", "Slots in use.").set_function(lambda: slots.used)
        gauge("slots", "Streams that the server takes at once.").set(slots.count)
        gauge("slots_used_ratio", "To scale by.").set_function(lambda: slots.used / slots.count)
        self.serving = gauge("serving", "1 while health says SERVING.")
        self.errors = counter("errors", "Calls that were refused or failed, by status.", "code")
        self.batch = histogram("batch_size", "Frames in one step of a model.", _COUNTS[1:])
        self._ended = counter("streams_ended", "Accepted streams that ended, by status.", "code")
        self._damaged = counter("damaged_packets", "Packets with errors, in streams that ended.")
        self._queue = histogram("queue_frames", "A stream's backlog when it is answered.", _COUNTS)
        frames = counter("frames", "Frames answered.", "model")
        skipped = counter(
            "skipped_frames", "Live frames that were too late for the model.", "model"
        )
        stages = histogram("stage_seconds", "A modelled frame's time, by stage.", _SECONDS, "stage")
        self._frames = {name: (frames.labels(name), skipped.labels(name)) for name in models}
        self._stages = [stages.labels(stage) for stage in _STAGES]
        for code in (StatusCode.RESOURCE_EXHAUSTED, StatusCode.INTERNAL):
            self.errors.labels(code.name)  # An alert cannot see a counter's first step otherwise.
        self._ended.labels(StatusCode.OK.name)

    def answered(self, model: str, frames: Iterable[pb.Saliency], waiting: int) -> None:
        decode, wait, modelled, total = self._stages
        count = skipped = 0
        for frame in frames:
            count += 1
            if frame.skipped:
                skipped += 1
                continue
            decode.observe(frame.decode_s)
            wait.observe(max(0.0, frame.server_s - frame.decode_s - frame.model_s))
            modelled.observe(frame.model_s)
            total.observe(frame.server_s)
        self._frames[model][0].inc(count)
        self._frames[model][1].inc(skipped)
        self._queue.observe(waiting)

    def ended(self, code: StatusCode, damaged_packets: int) -> None:
        self._ended.labels(code.name).inc()
        self._damaged.inc(damaged_packets)

    def _room(self) -> str:
        """404 is how HAProxy is told to send no new streams, and to leave the others alone."""
        if self.failing:
            return "503 Failing"
        if self.draining or self._slots.used >= self._slots.count:
            return "404 Draining" if self.draining else "404 Full"
        return "200 OK"

    def serve(self, host: str, port: int) -> tuple[int, Callable[[], None]]:
        """Returns the port, and the call that stops it."""
        try:
            server, _ = start_http_server(port, host.strip("[]"), self.registry)
        except OSError as error:
            raise ServerError(
                f"Cannot serve metrics on {host}:{port}: {error.strerror}."
            ) from error
        scrape = make_wsgi_app(self.registry)

        def route(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
            if request["PATH_INFO"] != "/room":
                return scrape(request, respond)
            respond(status := self._room(), [("Content-Type", "text/plain")])
            return [status.encode()]

        server.set_app(route)

        def stop() -> None:
            server.shutdown()
            server.server_close()

        return server.server_port, stop
