"""Decoding processes that crash or hang, under a real server."""

import io
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from grpc import StatusCode

import gazecast
from gazecast_media.reading import messages
from gazecast_media.reading.source import Source
from gazecast_proto import saliency_pb2 as pb
from servers import (
    Server,
    as_container,
    descendants,
    exchange,
    held_open,
    is_running,
    until,
    workers,
)
from videos import ffmpeg, maps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")

FAULTS = """
import os, signal, sys, time

if "--multiprocessing-fork" in sys.orig_argv:
    from gazecast_media.reading.decoder import Decoder
    from gazecast_server.decoding.worker import _Pipe

    def trapped(data):
        if b"CRASH HERE" in data:
            os.kill(os.getpid(), signal.SIGSEGV)
        if b"HANG HERE" in data:
            time.sleep(600)
        return data

    decode, read = Decoder.decode, _Pipe.read
    Decoder.decode = lambda self, p, **more: (trapped(p.data), decode(self, p, **more))[1]
    _Pipe.read = lambda self, size: trapped(read(self, size))
"""


@pytest.fixture(scope="module")
def fragile(private_folders, tmp_path_factory):
    """A server whose FFmpeg has two bugs."""
    folder = tmp_path_factory.mktemp("faults")
    (folder / "sitecustomize.py").write_text(FAULTS)
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    with Server("--threads", 2, "--decode-timeout-s", 2, PYTHONPATH=path) as server:
        yield server


@pytest.fixture(scope="module")
def film(clip, tmp_path_factory):
    flags = "-vf scale=320:180 -c:v libx264 -x264-params keyint=20:scenecut=0:open-gop=1".split()
    return ffmpeg("-i", clip, *flags, tmp_path_factory.mktemp("film") / "film.ts").read_bytes()


def interrupted(server, film, count, upset):
    """The answers of so many SDK streams, all of which are halfway through during the upset."""
    go_on, begun = threading.Event(), threading.Semaphore(0)

    def play(_):
        with (
            gazecast.Client(server.address, resume_s=0) as client,
            Source(io.BytesIO(film)) as source,
            client.stream(packets_of=source) as stream,
        ):
            frames = []
            for number, packet in enumerate(source.packets()):
                if number == 32:
                    frames.append(next(stream))
                    begun.release()
                    go_on.wait()
                stream.send(packet)
            stream.finish()
            return [*frames, *stream]

    with ThreadPoolExecutor(count) as pool:
        results = pool.map(play, range(count))
        try:
            assert all(begun.acquire(timeout=120) for _ in range(count))
            upset()
        finally:
            go_on.set()
        return list(results)


def assert_unharmed(server, streams, clean):
    for frames in streams:
        assert [(f.index, f.pts, f.cut) for f in frames] == [(f.index, f.pts, f.cut) for f in clean]
        assert np.array_equal(maps(frames), maps(clean))
    assert server.metric("gazecast_serving") == 1


@pytest.fixture(scope="module")
def clean(fragile, film):
    (frames,) = interrupted(fragile, film, 1, lambda: None)
    assert len(frames) == 45
    return frames


def test_a_worker_that_crashes_and_one_that_is_stopped_cost_no_frame(fragile, film, clean):
    lost, (one, other, _) = fragile.metric("gazecast_workers_lost_total"), workers(fragile)

    def upset():
        os.kill(one, signal.SIGSEGV)
        os.kill(other, signal.SIGSTOP)

    assert_unharmed(fragile, interrupted(fragile, film, 8, upset), clean)
    assert fragile.metric("gazecast_workers_lost_total") >= lost + 2
    assert (is_running(one), is_running(other), len(workers(fragile))) == (False, False, 3)


def test_a_video_that_kills_its_decoder_ends_alone_with_a_clear_error(fragile, film, clean):
    with Source(io.BytesIO(film)) as source:
        opening = pb.Open(packets=messages.packet_input(source.coding, source.presentation))

    def poisoned(word):
        return [pb.PredictRequest(open=opening, packets=[pb.Packet(data=word)])]

    def upset():
        for requests, said in (
            (poisoned(b"CRASH HERE"), "crashes"),
            (poisoned(b"HANG HERE"), "hangs"),
            (as_container(b"CRASH HERE"), "crashes"),
        ):
            _, code, sentence = exchange(fragile, requests)
            assert (code, f"video {said} the" in sentence) == (StatusCode.INVALID_ARGUMENT, True)

    assert_unharmed(fragile, interrupted(fragile, film, 3, upset), clean)
    assert len(exchange(fragile, as_container(film))[0]) == 45


def test_serve_ends_soon_after_its_drain_though_a_worker_hangs(private_folders, film):
    with (
        Server("--threads", 1, "--drain-s", 0.3, "--decode-timeout-s", 600) as server,
        held_open(server, pb.Open(packets=pb.PacketInput(codec="h264"))) as (requests, _),
    ):
        (worker,) = workers(server)
        os.kill(worker, signal.SIGSTOP)
        requests.put(pb.PredictRequest(packets=[pb.Packet(data=film * 20)]))
        server.process.terminate()
        # Were it later than its limit, the process would end itself with another status.
        assert (server.process.wait(60), is_running(worker)) == (0, False)


def test_no_process_or_shared_memory_outlives_a_server_that_is_killed(fragile):
    pids = descendants(fragile.process.pid)
    mapped = [line for p in pids for line in Path(f"/proc/{p}/maps").read_text().splitlines()]
    shared = [line for line in mapped if "pym-" in line]
    assert shared and all(line.endswith("(deleted)") for line in shared)
    os.kill(workers(fragile)[0], signal.SIGSTOP)
    fragile.process.kill()
    until(lambda: not any(map(is_running, pids)), 30)
