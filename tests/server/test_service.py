"""The wire, as a client in another language meets it."""

import base64
import json
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given, settings
from hypothesis import strategies as st

from cli import assert_one_sentence, gazecast
from gazecast import Client, ServerFault, Timeout, Tls, Unauthenticated, Unavailable, Unsupported
from gazecast_bench.processes import free_port
from gazecast_proto import REASON_KEY, SERVICE
from gazecast_proto import saliency_pb2 as pb
from gazecast_server.backends.cpu import CpuBackend
from gazecast_server.server import local_server
from gazecast_server.settings import Settings
from servers import Server, as_container, exchange, held_open, stub, until
from videos import certificate, ffmpeg, tool

PROTO = Path(__file__).parents[2] / "proto"
RAW = pb.Open(raw=pb.RawInput())
TOKEN = "a-secret-of-some-length"


def health(address):
    with grpc.insecure_channel(address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return answer.ServingStatus.Name(answer.status)


def test_the_generated_code_is_current(tmp_path):
    subprocess.run([sys.executable, PROTO / "generate.py", tmp_path], check=True)
    fresh = list((tmp_path / "gazecast_proto").iterdir())
    assert len(fresh) == 4
    for path in fresh:
        assert path.read_text() == (PROTO / "gazecast_proto" / path.name).read_text(), "make proto"


def test_grpcurl_drives_a_stream_from_the_proto_alone(server, clip, tmp_path):
    data = ffmpeg("-i", clip, "-c", "copy", tmp_path / "a.ts").read_bytes()
    requests = [{"open": {"container": {}}}, {"container": base64.b64encode(data).decode()}]
    options = [
        "-plaintext",
        "-import-path",
        PROTO,
        "-proto",
        "gazecast/v1/saliency.proto",
        "-d",
        "@",
    ]
    text = subprocess.check_output(
        [tool("grpcurl"), *options, server.address, f"{SERVICE}/Predict"],
        input="\n".join(map(json.dumps, requests)),
        text=True,
    )
    responses = json.loads("[" + text.replace("}\n{", "},{") + "]")
    frames = [frame for response in responses for frame in response.get("frames", [])]
    assert responses[0]["accepted"]["model"]["name"] == "sam-lite"
    assert [len(base64.b64decode(frame["map"])) for frame in frames] == [40 * 24] * 45


def test_health_and_reflection_answer(server):
    listed = subprocess.check_output(
        [tool("grpcurl"), "-plaintext", server.address, "list"], text=True
    )
    assert {SERVICE, "grpc.health.v1.Health"} <= set(listed.split())
    assert health(server.address) == "SERVING"


def test_metrics_and_logs_follow_a_stream(server, client, clip):
    names = ["frames_total", "batch_size_sum", "stage_seconds_count"]
    before = [server.metric(f"gazecast_{name}") for name in names]
    list(client.predict(clip, stream_id="followed", exact=True))
    grown = [server.metric(f"gazecast_{n}") - b for n, b in zip(names, before, strict=True)]
    assert grown == [45, 45, 4 * 45]
    assert server.metric("gazecast_stage_seconds_sum", stage="decode") > 0
    assert server.metric("gazecast_queue_frames_count") > 0
    lines = [line for line in server.logs if line.get("stream") == "followed"]
    assert [(line["message"], line.get("frames")) for line in lines] == [
        ("Stream opened.", None),
        ("Stream ended.", 45),
    ]


def test_it_listens_on_loopback_unless_told_otherwise():
    assert Settings().listen.startswith("127.0.0.1:")
    assert_one_sentence(gazecast("serve", "--listen", "0.0.0.0:0"), "--insecure")


def test_a_port_in_use_is_not_shared(server):
    result = gazecast("serve", "--listen", server.address)
    assert result.returncode == 1
    assert "in use" in result.stderr.splitlines()[-1]


def test_a_client_cannot_name_a_path_as_its_model(server):
    from gazecast_models.catalog import SHIPPED

    opening = pb.Open(raw=pb.RawInput(), model=str(SHIPPED / "aclnet-lite"))
    assert exchange(server, [pb.PredictRequest(open=opening)])[1] is StatusCode.NOT_FOUND


def test_a_failure_has_its_reason_in_the_trailing_metadata(server):
    opening = pb.Open(raw=pb.RawInput(), model="none")
    with stub(server) as service, pytest.raises(grpc.RpcError) as failure:
        list(service.Predict(iter([pb.PredictRequest(open=opening)])))
    assert dict(failure.value.trailing_metadata())[REASON_KEY] == "not_found"


def test_a_model_without_regions_says_so():
    with (
        local_server(Settings(model=("aclnet-lite",))) as server,
        Client(server.address, token=server.token) as client,
        pytest.raises(Unsupported, match="regions"),
    ):
        client.stream(regions=True)


def test_a_clients_bytes_open_no_file_and_no_url(server, clip):
    with socket.create_server(("127.0.0.1", 0)) as trap:
        trap.setblocking(False)
        port = trap.getsockname()[1]
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            hls.format(f"http://127.0.0.1:{port}/a.ts"),
            hls.format(clip),
            f"ffconcat version 1.0\nfile '{clip}'\n",
            f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n",
        ):
            assert exchange(server, as_container(text.encode()))[:2] == (
                [],
                StatusCode.INVALID_ARGUMENT,
            )
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_an_id_in_use_is_refused(server, client):
    with held_open(server, RAW, "mine"), pytest.raises(Exception, match="named mine is running"):
        client.stream(stream_id="mine")


small = st.sampled_from([0, 1, 2, 3, 16, 70_000, 2**32 - 1])
stamps = st.none() | st.sampled_from([0, 1, -1, 3000, 2**63 - 1, -(2**63)])
floats = st.sampled_from([0, 0.01, 0.5, -1, 1e30, float("nan")])
rational = st.none() | st.builds(pb.Rational, numerator=small, denominator=small)
presentation = st.none() | st.builds(
    pb.Presentation,
    time_base=rational,
    frame_rate=rational,
    pixel_aspect=rational,
    colour=st.builds(pb.Colour, transfer=st.integers(0, 20), matrix=st.integers(0, 20)),
)
sizes = st.none() | st.builds(pb.Size, width=small, height=small)
common = {
    "mode": st.integers(0, 2),
    "still": st.booleans(),
    "lookahead_s": st.sampled_from([0, 0, 0.5]),
    "exact": st.booleans(),
    "hold_s": st.sampled_from([0, 0, 0.02]),
}
openings = st.one_of(
    st.builds(pb.Open, raw=st.builds(pb.RawInput, presentation=presentation), **common),
    st.builds(
        pb.Open, raw=st.just(pb.RawInput()), map=st.builds(pb.MapFormat, width=small, height=small)
    ),
    st.builds(pb.Open, container=st.just(pb.ContainerInput()), **common),
    st.builds(
        pb.Open,
        packets=st.builds(
            pb.PacketInput,
            codec=st.sampled_from(["h264", "av1", "rawvideo", "png", "aac", ""]),
            width=small,
            height=small,
            codec_tag=st.sampled_from(["", "", "é"]),
            pixel_format=st.sampled_from(["", "gray", "cuda", "none"]),
            extradata=st.binary(max_size=8),
        ),
        **common,
    ),
)
good_frame = {
    "data": st.binary(min_size=6, max_size=6),
    "format": st.just(1),
    "width": st.just(2),
    "height": st.just(2),
}
one = st.lists(floats, min_size=1, max_size=1)
messages = st.one_of(
    st.builds(
        pb.PredictRequest,
        frames=st.lists(st.builds(pb.RawFrame, pts=stamps, display_size=sizes, **good_frame)),
    ),
    st.builds(
        pb.PredictRequest,
        frames=st.lists(
            st.builds(pb.RawFrame, format=st.integers(0, 4), width=small, height=small)
        ),
    ),
    st.builds(
        pb.PredictRequest,
        packets=st.lists(
            st.builds(pb.Packet, data=st.binary(), pts=stamps, dts=stamps, duration=small)
        ),
    ),
    st.builds(pb.PredictRequest, container=st.binary()),
    st.builds(
        pb.PredictRequest,
        cursors=st.builds(pb.Cursors, time_s=one, viewer=st.just([1]), x=one, y=one),
    ),
    st.builds(
        pb.PredictRequest,
        priors=st.lists(
            st.builds(
                pb.PriorMap,
                time_s=floats,
                viewers=floats,
                width=st.just(1),
                height=small,
                data=st.binary(max_size=2),
            )
        ),
    ),
    st.builds(pb.PredictRequest, lookahead=st.just(True)),
    st.builds(pb.PredictRequest, open=openings),
)


@settings(max_examples=300)
@given(st.none() | openings | openings, st.lists(messages, max_size=4))
def test_any_order_of_messages_gets_a_proper_status(server, opening, rest):
    _, code, sentence = exchange(server, [pb.PredictRequest(open=opening), *rest])
    assert code in (StatusCode.OK, StatusCode.INVALID_ARGUMENT, StatusCode.OUT_OF_RANGE), sentence
    assert code is StatusCode.OK or sentence.endswith(".")


def test_limits_are_variables_too_and_each_refusal_names_its_limit(clip, tmp_path, pictures):
    limits = {"MAX_PIXELS": "100000", "MAX_BUFFERED_BYTES": "50000", "IDLE_TIMEOUT_S": "3"}
    with Server(**{f"GAZECAST_{name}": value for name, value in limits.items()}) as server:
        small = ffmpeg("-i", clip, "-vf", "scale=160:90", tmp_path / "a.h264").read_bytes()
        large = ffmpeg("-i", clip, "-frames:v", 2, tmp_path / "b.h264").read_bytes()
        frames, code, sentence = exchange(server, as_container(small + large))
        assert (len(frames) > 40, code) == (True, StatusCode.OUT_OF_RANGE)
        assert "100,000 pixels" in sentence
        assert "50,000 bytes" in exchange(server, as_container(bytes(10**6)))[2]
        with (
            Client(server.address) as client,
            client.stream() as idle,
            pytest.raises(Timeout, match="3 s"),
        ):
            next(idle)
        assert server.metric("gazecast_errors_total", code="OUT_OF_RANGE") == 2


def test_after_a_backends_fault_the_server_tests_itself_and_rejoins(pictures, monkeypatch):
    with local_server(Settings()) as server, Client(server.address, token=server.token) as client:
        with monkeypatch.context() as patch:
            patch.setattr(CpuBackend, "step", lambda *_: 1 / 0)
            with pytest.raises(ServerFault, match="backend failed"):
                client.stream().predict(pictures[0])
            until(lambda: health(server.address) == "NOT_SERVING")
            with pytest.raises(Unavailable, match="recovering"):
                client.stream()
        until(lambda: health(server.address) == "SERVING")
        assert client.stream().predict(pictures[0]).index == 0


def test_one_streams_fault_fails_neither_its_batch_nor_the_server(pictures, monkeypatch):
    step, batches, all_sent = CpuBackend.step, [], threading.Event()

    def failing_on_black(backend, shape, steps):
        all_sent.wait()
        batches.append(len(steps))
        if any(each.picture.luma.max() < 20 for each in steps):
            raise RuntimeError("a black picture")
        return step(backend, shape, steps)

    monkeypatch.setattr(CpuBackend, "step", failing_on_black)
    monkeypatch.setattr(CpuBackend, "max_batch", 4)
    monkeypatch.setattr(CpuBackend, "on_device", True)
    with (
        local_server(Settings(threads=1)) as server,
        Client(server.address, token=server.token) as client,
    ):
        streams = [client.stream(live=True) for _ in range(4)]
        for stream, picture in zip(streams, [*pictures[:3], 0 * pictures[0]], strict=True):
            stream.send(picture)
        until(lambda: all(call.stream.queues.time_s == 0 for call in server.host.calls.values()))
        all_sent.set()
        assert [next(stream).index for stream in streams[:3]] == [0, 0, 0]
        with pytest.raises(ServerFault, match="a black picture"):
            next(streams[3])
        assert (max(batches) > 1, health(server.address)) == (True, "SERVING")


def test_sigterm_drains(pictures):
    with Server() as server, Client(server.address) as client:
        with client.stream() as stream:
            server.process.terminate()
            until(lambda: health(server.address) == "NOT_SERVING")
            with pytest.raises(Unavailable, match="shutting down"):
                client.stream()
            assert stream.predict(pictures[0]).index == 0
        assert server.process.wait(60) == 0


def test_tls_client_certificates_and_tokens(tmp_path):
    cert, key = certificate(tmp_path)
    flags = "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert
    for_probes = f"127.0.0.1:{free_port()}"
    with Server(*flags, "--health", for_probes, GAZECAST_TOKEN=TOKEN) as server:
        assert health(for_probes) == "SERVING"
        with pytest.raises(Unavailable, match="not a gazecast server"):
            Client(for_probes, token=TOKEN).models()
        assert (
            Client(server.address, token=TOKEN, tls=Tls(cert, cert, key)).models()[0].name
            == "sam-lite"
        )
        for token in (None, TOKEN.upper()):
            with pytest.raises(Unauthenticated):
                Client(server.address, token=token, tls=Tls(cert, cert, key)).stream()
        for tls in (None, Tls(cert)):
            with pytest.raises(Unavailable):
                Client(server.address, token=TOKEN, tls=tls).models()
        assert TOKEN not in server.text.lower()


def test_certificates_and_tokens_are_read_again_when_they_change(tmp_path):
    (tmp_path / "new").mkdir()
    (cert, key), (new_cert, new_key) = certificate(tmp_path), certificate(tmp_path / "new")
    old, new = (Tls(Path(shutil.copy(c, f"{c}.copy"))) for c in (cert, new_cert))
    (tokens := tmp_path / "tokens").write_text(TOKEN)
    with local_server(Settings(tls_cert=cert, tls_key=key, token_file=tokens)) as server:

        def ask(tls, token):
            with Client(server.address, token=token, tls=tls) as client:
                return client.models()

        new_key.replace(key)
        tokens.write_text("")
        assert ask(old, TOKEN)
        new_cert.replace(cert)
        tokens.write_text(TOKEN.upper())
        assert ask(new, TOKEN.upper())
        with pytest.raises(Unauthenticated):
            ask(new, TOKEN)
        with pytest.raises(Unavailable):
            ask(old, TOKEN.upper())
