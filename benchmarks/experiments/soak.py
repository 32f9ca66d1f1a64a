"""Thousands of streams that end in every way, beside one that behaves, on one loopback server."""

import argparse
import random
import socket
import tempfile
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import gazecast
from gazecast import inputs
from gazecast_bench import footage, harness
from gazecast_bench.load import Reel
from gazecast_bench.processes import Server, until
from gazecast_media.reading.messages import packet_message
from gazecast_media.reading.source import Source
from gazecast_models.scoring import metrics
from gazecast_proto import saliency_pb2 as pb
from gazecast_proto.saliency_pb2_grpc import SaliencyServiceStub

_IDLE_S = 3
_STREAMS_A_SECOND, _CLIENTS = 7, 8
_PROPER = {"OK", "CANCELLED", "INVALID_ARGUMENT", "DATA_LOSS", "DEADLINE_EXCEEDED", "UNAVAILABLE"}


@dataclass(frozen=True, slots=True)
class Held:
    """grpc_pool: threads that gRPC adds when it is starved, and that belong to no stream."""

    slots: int
    threads: int
    grpc_pool: int
    descriptors: int
    megabytes: float


@dataclass(frozen=True, slots=True)
class Outcome:
    """endings: by way and status. likeness: of the good stream to itself alone, at worst."""

    endings: Counter[tuple[str, str]]
    warm: Held
    last: Held
    frames: int
    likeness: float

    @property
    def passed(self) -> bool:
        warm, last = self.warm, self.last
        return (
            all(status in _PROPER for _, status in self.endings)
            and (last.slots, warm.slots) == (1, 1)
            and last.threads <= warm.threads
            and last.grpc_pool <= 2 * warm.grpc_pool
            and last.descriptors <= warm.descriptors
            and last.megabytes <= 1.1 * warm.megabytes
            and self.likeness >= 0.999
        )


class Abuse:
    """Each public method is one stream that ends in its own way."""

    def __init__(self, address: str, video: Path, stream: Path) -> None:
        self._address, self._reel, self._bytes = address, Reel(video), stream.read_bytes()

    def normal(self) -> None:
        with self._call(self._packets(6), ends=True) as call:
            list(call)

    def container(self) -> None:
        with self._call(self._container(self._bytes), ends=True) as call:
            list(call)

    def cancelled(self) -> None:
        requests = random.choice([self._packets(40), self._container(self._bytes[:9000])])
        with self._call(requests) as call:
            next(call)
            time.sleep(random.random() / 30)
            call.cancel()
            next(call)

    def garbage(self) -> None:
        noise = random.randbytes(random.randrange(1, 50_000))
        packets = [*self._packets(0), pb.PredictRequest(packets=[pb.Packet(data=noise)] * 3)]
        with self._call(random.choice([packets, self._container(noise)]), ends=True) as call:
            list(call)

    def never_reading(self) -> None:
        requests = self._packets(12)
        requests[0].open.map.long_side = 1200
        with self._call(requests) as call:
            time.sleep(_IDLE_S + 0.5)
            list(call)

    def killed(self) -> None:
        """Its connection is reset in mid-stream, as that of a killed process is."""
        with (
            _cable(self._address) as (address, cut),
            self._call(self._packets(30), address) as call,
        ):
            next(call)
            cut()
            list(call)

    def _packets(self, number: int) -> list[pb.PredictRequest]:
        packets = (packet_message(self._reel.packet(index)) for index in range(number))
        return [
            pb.PredictRequest(open=inputs.open_packets(self._reel)),
            pb.PredictRequest(packets=packets),
        ]

    def _container(self, data: bytes) -> list[pb.PredictRequest]:
        return [
            pb.PredictRequest(open=pb.Open(container=pb.ContainerInput())),
            pb.PredictRequest(container=data),
        ]

    @contextmanager
    def _call(
        self, requests: list[pb.PredictRequest], address: str = "", ends: bool = False
    ) -> Iterator[Any]:
        over = threading.Event()

        def sent() -> Iterator[pb.PredictRequest]:
            yield from requests
            over.wait(0 if ends else None)

        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(address or self._address, options) as channel:
            try:
                yield SaliencyServiceStub(channel).Predict(sent(), timeout=60)
            finally:
                over.set()


@contextmanager
def _cable(address: str) -> Iterator[tuple[str, Callable[[], None]]]:
    """A relay of one connection to the server, and the call that tears it."""
    host, _, port = address.rpartition(":")
    ends = [socket.create_connection((host, int(port)))]

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def accept() -> None:
        ends.append(listener.accept()[0])
        threading.Thread(target=pump, args=ends[::-1], daemon=True).start()
        pump(*ends)

    def cut() -> None:
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", cut
        finally:
            cut()


def held(server: Server) -> Held:
    """Once all but the good stream have gone, and the threads that served them have ended."""
    with suppress(Exception):
        until(lambda: server.metric("gazecast_streams") == 1, 30)
    time.sleep(3)
    process = Path(f"/proc/{server.process.pid}")
    names = [path.read_text().strip() for path in process.glob("task/*/comm")]
    pool, descriptors = names.count("event_engine"), len(list(process.glob("fd/*")))
    megabytes = harness.memory_mb(server.metrics_address)
    return Held(
        int(server.metric("gazecast_streams")), len(names) - pool, pool, descriptors, megabytes
    )


def behave(address: str, video: Path, goes_on: Callable[[int], bool]) -> list[bytes]:
    with Source(video) as source:
        pictures = [frame.video for frame in islice(source.decode(), 60) if frame.video]
    maps = []
    with gazecast.Client(address, resume_s=0) as client, client.stream(map_size=None) as stream:
        for index in count():
            if not goes_on(index):
                break
            maps.append(
                zlib.compress(stream.predict(pictures[index % 60], index / 30).map.tobytes())
            )
    return maps


def soak(minutes: float) -> Outcome:
    endings: Counter[tuple[str, str]] = Counter()
    ways = ["normal", "container", "cancelled", "garbage", "never_reading", "killed"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server("--processes", 1, "--idle-timeout-s", _IDLE_S) as server,
        ThreadPoolExecutor(_CLIENTS + 1) as pool,
    ):
        video = footage.broadcast(Path(scratch, "a.mp4"), 180)
        abuse = Abuse(server.address, video, footage.looped(video, Path(scratch, "a.ts"), 0.3))

        def one(number: int) -> tuple[str, str]:
            try:
                getattr(abuse, way := ways[number % len(ways)])()
            except grpc.RpcError as error:
                return way, error.code().name
            return way, "OK"

        def storm(seconds: float) -> Held:
            calls = []
            for number in range(round(seconds * _STREAMS_A_SECOND)):
                calls.append(pool.submit(one, number))
                time.sleep(1 / _STREAMS_A_SECOND)
            endings.update(call.result() for call in calls)
            return held(server)

        over = threading.Event()
        good = pool.submit(behave, server.address, video, lambda _: not over.wait(0.1))
        try:
            warm, last = storm(60 * minutes / 10), storm(60 * minutes * 9 / 10)
        finally:
            over.set()
        beside = good.result()
        alone = behave(server.address, video, lambda index: index < len(beside))
    ours, theirs = (
        np.array([np.frombuffer(zlib.decompress(m), np.uint8) for m in maps], np.float32)[:, None]
        for maps in (beside, alone)
    )
    return Outcome(endings, warm, last, len(beside), float(metrics.cc(ours, theirs).min()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    outcome = soak(parser.parse_args().minutes)
    for (way, status), number in sorted(outcome.endings.items()):
        print(f"{way:<14}{status:<20}{number}")
    print(
        f"{outcome.endings.total()} streams\n"
        f"after warm-up: {outcome.warm}\nat the end: {outcome.last}"
    )
    print(f"the good stream's {outcome.frames} maps correlate {outcome.likeness:.4f} or more")
    raise SystemExit(not outcome.passed)


if __name__ == "__main__":
    main()
