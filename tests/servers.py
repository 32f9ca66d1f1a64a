"""Real servers in processes of their own, and calls made by hand."""

import queue
from contextlib import contextmanager
from pathlib import Path

import grpc

from gazecast_bench import processes
from gazecast_bench.processes import until
from gazecast_proto import STREAM_ID_KEY
from gazecast_proto import saliency_pb2 as pb
from gazecast_proto.saliency_pb2_grpc import SaliencyServiceStub

__all__ = ["Server", "until"]


class Server(processes.Server):
    """Whether a stream is let in must not depend on how busy the machine is."""

    def __init__(self, *flags, **variables):
        super().__init__(*flags, **{"GAZECAST_MAX_LOAD": "0", **variables})


def children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in tasks for child in path.read_text().split()]


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def workers(server):
    """Its own children, which decode or else serve."""
    pids = children(server.process.pid)
    return [pid for pid in pids if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@contextmanager
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield SaliencyServiceStub(channel)


def exchange(server, requests):
    """Send it all. Returns the frames that came back, the status and its sentence."""
    frames = []
    with stub(server) as service:
        try:
            for response in service.Predict(iter(requests), timeout=120):
                frames += response.frames
        except grpc.RpcError as error:
            return frames, error.code(), error.details()
    return frames, grpc.StatusCode.OK, ""


@contextmanager
def held_open(server, opening, stream_id="held"):
    """A call that has been accepted: a queue for requests, and the responses."""
    requests = queue.SimpleQueue()
    requests.put(pb.PredictRequest(open=opening))
    with stub(server) as service:
        call = service.Predict(iter(requests.get, None), metadata=[(STREAM_ID_KEY, stream_id)])
        try:
            assert next(call).accepted.stream_id == stream_id
            yield requests, call
        finally:
            call.cancel()
            requests.put(None)


def as_container(data, chunk=20_000, **options):
    opening = pb.Open(container=pb.ContainerInput(), map=pb.MapFormat(long_side=160), **options)
    chunks = (data[start : start + chunk] for start in range(0, len(data), chunk))
    return [pb.PredictRequest(open=opening), *(pb.PredictRequest(container=c) for c in chunks)]
