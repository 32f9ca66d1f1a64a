"""What one process counts for Prometheus. No label is a client's to choose."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from grpc import StatusCode
from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric

from gazecast_proto import saliency_pb2 as pb

_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_COUNTS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256)
_STAGES = ("decode", "wait", "model", "total")


class _Histogram:
    """For one writer at a time, and so a tenth of the cost of prometheus_client's."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self._sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> None:
        names = [*map(str, map(float, self._bounds)), "+Inf"]
        family.add_metric(labels, [*zip(names, accumulate(self._counts), strict=True)], self._sum)


class Metrics:
    """worker_pids: those of the processes that decode."""

    def __init__(self, models: Iterable[str]) -> None:
        self.worker_pids: Callable[[], list[int]] = list
        self.messages = 0
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "gazecast", registry=registry)

        self.errors = counter("errors", "Calls that were refused or failed, by status.", "code")
        self.workers_lost = counter("workers_lost", "Child processes that crashed or hung.")
        self._ended = counter("streams_ended", "Accepted streams that ended, by status.", "code")
        self._damaged = counter("damaged_packets", "Packets with errors, in streams that ended.")
        for code in (StatusCode.RESOURCE_EXHAUSTED, StatusCode.INTERNAL):
            self.errors.labels(code.name)  # An alert cannot see a counter's first step otherwise.
        self._ended.labels(StatusCode.OK.name)
        self._frames, self._skipped = dict.fromkeys(models, 0), dict.fromkeys(models, 0)
        self._batch, self._backlog = _Histogram(_COUNTS[1:]), _Histogram(_COUNTS)
        self._stages = [_Histogram(_SECONDS) for _ in _STAGES]
        registry.register(self)

    def stepped(self, batch_size: int) -> None:
        """With the runner's lock held."""
        self._batch.observe(batch_size)

    def answered(self, model: str, frames: Sequence[pb.Saliency], backlog: int) -> None:
        """On the event loop."""
        decode, wait, modelled, total = self._stages
        self.messages += 1
        self._frames[model] += len(frames)
        self._backlog.observe(backlog)
        for frame in frames:
            if frame.skipped:
                self._skipped[model] += 1
                continue
            decode_s, model_s, server_s = frame.decode_s, frame.model_s, frame.server_s
            decode.observe(decode_s)
            wait.observe(max(0.0, server_s - decode_s - model_s))
            modelled.observe(model_s)
            total.observe(server_s)

    def ended(self, code: StatusCode, damaged_packets: int) -> None:
        self._ended.labels(code.name).inc()
        self._damaged.inc(damaged_packets)

    def collect(self) -> Iterator[Metric]:
        """prometheus_client calls this for each scrape."""
        for name, text, counts in (
            ("frames", "Frames answered.", self._frames),
            ("skipped_frames", "Live frames that were too late for the model.", self._skipped),
        ):
            counter = CounterMetricFamily(f"gazecast_{name}", text, labels=["model"])
            for model, count in counts.items():
                counter.add_metric([model], count)
            yield counter
        for name, text, histogram in (
            ("batch_size", "Frames in one step of a model.", self._batch),
            ("queue_frames", "A stream's backlog when it is answered.", self._backlog),
        ):
            histogram.add_to(family := HistogramMetricFamily(f"gazecast_{name}", text))
            yield family
        text = "The time of a frame that was not skipped, by stage."
        family = HistogramMetricFamily("gazecast_stage_seconds", text, labels=["stage"])
        for stage, histogram in zip(_STAGES, self._stages, strict=True):
            histogram.add_to(family, stage)
        yield family
        yield from self._workers()

    def _workers(self) -> Iterator[Metric]:
        totals = {"process_cpu_seconds": 0.0, "process_resident_memory_bytes": 0.0}
        for pid in self.worker_pids():
            for family in ProcessCollector(pid=pid.__int__, registry=None).collect():
                if family.name in totals:
                    totals[family.name] += family.samples[0].value
        cpu_s, memory = totals.values()
        yield CounterMetricFamily("gazecast_workers_cpu_seconds", "Of decoding processes.", cpu_s)
        yield GaugeMetricFamily("gazecast_workers_memory_bytes", "Of decoding processes.", memory)
