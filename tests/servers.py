"""Real servers in processes of their own, and calls made by hand."""

import json
import os
import queue
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import grpc
from prometheus_client.parser import text_string_to_metric_families

from cli import command
from gazecast_proto import STREAM_ID_KEY
from gazecast_proto import saliency_pb2 as pb
from gazecast_proto.saliency_pb2_grpc import SaliencyServiceStub


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, *flags, **variables):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        anywhere = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            command("serve", *anywhere, *flags), stderr=self._log, env=os.environ | variables
        )
        started = until(self._started, 300)
        self.address, self.metrics_address = started["listen"], started["metrics"]

    def _started(self):
        assert self.process.poll() is None, self.text
        return next((line for line in self.logs if line["message"] == "Serving."), None)

    @property
    def text(self):
        return Path(self._log.name).read_text()

    @property
    def logs(self):
        return [json.loads(line) for line in self.text.split("\n")[:-1] if line.startswith("{")]

    def metric(self, name, **labels):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics") as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def wait_for_streams(self, count):
        until(lambda: self.metric("gazecast_streams") == count)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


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
