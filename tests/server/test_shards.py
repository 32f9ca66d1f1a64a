"""One server of several processes. A connection's second lossless stream is relayed."""

import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st

import gazecast
from gazecast_bench.processes import BenchError, fetch, free_port
from gazecast_proto import REASON_KEY, STREAM_ID_KEY
from gazecast_proto import saliency_pb2 as pb
from gazecast_server import backends, main
from gazecast_server.errors import CallError
from gazecast_server.operations.board import Board, Layout
from gazecast_server.settings import ServerError, Settings
from gazecast_server.supervision.supervisor import shares
from servers import Server, descendants, exchange, held_open, is_running, stub, until, workers
from videos import assert_same

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shards need Linux")

TWO = "--threads", 2, "--processes", 2
KEY, TOKEN = "k" * 16, "t" * 16


@pytest.fixture(scope="module")
def sharded(private_folders):
    limits = "--max-streams", 3, "--max-live-megapixels", 60, "--decode-timeout-s", 1
    with Server(*TWO, *limits) as server:
        yield server


@pytest.fixture
def near(sharded):
    until(lambda: sharded.metric("gazecast_load_ratio") == 0)
    with gazecast.Client(sharded.address) as client:
        yield client


def opened(stack, client, count, **options):
    streams = (client.stream(frame_rate=30, stream_id=f"s{n}", **options) for n in range(count))
    return [stack.enter_context(stream) for stream in streams]


def processes_of(server, count):
    """Those that ran the last streams."""
    lines = [line for line in server.logs if line["message"] == "Stream opened."][-count:]
    assert all(line["peer"].startswith("ipv4:127.0.0.1") for line in lines)
    return [line["process"] for line in lines]


def test_a_relayed_stream_gets_the_same_maps_and_all_are_counted(sharded, near, clip, clean):
    frames = sharded.metric("gazecast_frames_total")
    with ExitStack() as stack:
        opened(stack, near, 1)
        assert_same(list(near.predict(clip)), clean)
    assert sorted(processes_of(sharded, 2)) == sorted(workers(sharded))
    sharded.wait_for_streams(0)
    assert sharded.metric("gazecast_frames_total") == frames + 45
    assert (sharded.metric("gazecast_slots"), sharded.metric("gazecast_serving")) == (3, 1)


def test_cursors_find_their_stream_from_any_connection(sharded, near, pictures):
    with ExitStack() as stack:
        for stream in opened(stack, near, 2, cursor_key=KEY):
            for viewer in range(6):
                with gazecast.Client(sharded.address) as other:
                    cursor = gazecast.Cursors([0.0], [f"v{viewer}"], [[0.5, 0.5]])
                    other.add_cursors(stream.id, KEY, cursor)
            assert stream.predict(pictures[0]).viewers == 6
            with pytest.raises(gazecast.NotFound):
                near.add_cursors(stream.id, "wrong" * 4, cursor)


def test_names_slots_and_pixels_are_limited_for_the_whole_server(sharded, near):
    refusals = sharded.metric("gazecast_errors_total")
    with ExitStack() as stack:
        opened(stack, near, 2)
        for name in ("s0", "s1"):
            with pytest.raises(gazecast.Error, match=f"named {name} is running"):
                near.stream(stream_id=name)
        stack.enter_context(near.stream())
        with pytest.raises(gazecast.ServerFull, match="All 3 stream slots"):
            near.stream()
        assert sharded.metric("gazecast_load_ratio") == 1
        with pytest.raises(OSError, match="404"):
            fetch(f"http://{sharded.metrics_address}/room")
    sharded.wait_for_streams(0)
    assert sharded.metric("gazecast_errors_total") == refusals + 3

    large = pb.PacketInput(codec="h264", width=1920, height=1080)
    request = pb.PredictRequest(open=pb.Open(packets=large, mode=pb.MODE_LIVE))
    with held_open(sharded, request.open):
        assert "max-live-megapixels" in exchange(sharded, [request])[2]


def test_live_streams_are_relayed_only_from_a_process_that_is_filling_up(sharded, near):
    with ExitStack() as stack:
        opened(stack, near, 3, live=True)
    first, second, third = processes_of(sharded, 3)
    assert first == second != third


def test_a_relayed_failure_keeps_its_status_and_its_reason(sharded, near):
    opening = pb.PredictRequest(open=pb.Open(raw=pb.RawInput()))
    with stub(sharded) as service:
        waiting = iter(lambda: time.sleep(0.05) or pb.PredictRequest(), None)
        first = service.Predict(each for some in ([opening], waiting) for each in some)
        next(first)
        wrong = pb.PredictRequest(frames=[pb.RawFrame(format=3, width=2, height=2)])
        call = service.Predict(iter([opening, wrong]), metadata=[(STREAM_ID_KEY, "wrong")])
        with pytest.raises(grpc.RpcError, match="has 12 bytes"):
            list(call)
        first.cancel()
    assert len(set(processes_of(sharded, 2))) == 2
    assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert dict(call.trailing_metadata())[REASON_KEY] == "invalid_input"


@pytest.mark.parametrize(("which", "end"), [(0, "SIGKILL"), (1, "SIGKILL"), (1, "SIGSTOP")])
def test_a_process_that_is_lost_is_replaced_and_no_frame_is(sharded, near, pictures, which, end):
    with ExitStack() as stack:
        streams = opened(stack, near, 2)
        answers = [stream.predict(picture) for picture in pictures[:5] for stream in streams]
        counts = [sharded.metric(f"gazecast_{name}_total") for name in ("frames", "workers_lost")]
        victim = processes_of(sharded, 2)[which]
        doomed = [victim, *descendants(victim)]
        os.kill(victim, getattr(signal, end))
        answers += [stream.predict(picture) for picture in pictures[5:10] for stream in streams]
    assert [frame.index for frame in answers] == [n // 2 for n in range(20)]
    until(lambda: not any(map(is_running, doomed)) and sharded.metric("gazecast_load_ratio") == 0)
    assert len(workers(sharded)) == 2
    assert sharded.metric("gazecast_frames_total") >= counts[0] + 10
    assert sharded.metric("gazecast_workers_lost_total") == counts[1] + 1


def test_no_other_server_shares_its_port(sharded):
    for flags in ((), TWO):
        with pytest.raises(BenchError, match="in use"):
            Server(*flags, "--listen", sharded.address)


def test_a_fault_at_the_start_is_told_in_one_line():
    with pytest.raises(BenchError, match=r"^There is no backend named 'gpu'"):
        Server(*TWO, "--backend", "gpu")


def test_nothing_outlives_a_supervisor_that_is_killed(sharded):
    pids = descendants(sharded.process.pid)
    mapped = Path(f"/proc/{sharded.process.pid}/maps").read_text().split()
    folder = Path(next(word for word in mapped if word.endswith("/board"))).parent
    assert folder.stat().st_mode & 0o077 == 0
    os.kill(workers(sharded)[0], signal.SIGSTOP)
    sharded.process.kill()
    until(lambda: not (any(map(is_running, pids)) or folder.exists()), 30)


def test_it_checks_tokens_and_drains_with_a_relayed_stream(private_folders, pictures):
    probes = f"127.0.0.1:{free_port()}"
    with (
        Server(*TWO, "--health", probes, GAZECAST_TOKEN=TOKEN) as server,
        gazecast.Client(server.address, token=TOKEN, resume_s=0) as client,
        grpc.insecure_channel(probes) as channel,
        ExitStack() as stack,
    ):

        def health():
            return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status

        with gazecast.Client(server.address) as stranger, pytest.raises(gazecast.Unauthenticated):
            stranger.stream()
        own, relayed = opened(stack, client, 2)
        assert health() == health_pb2.HealthCheckResponse.SERVING
        server.process.terminate()
        until(lambda: [line["message"] for line in server.logs].count("Draining.") == 2)
        assert health() == health_pb2.HealthCheckResponse.NOT_SERVING
        with pytest.raises(gazecast.Unavailable, match="shutting down"):
            client.stream()
        own.close()
        time.sleep(1.5)
        assert relayed.predict(pictures[0]).index == 0
        relayed.close()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.text


def test_a_client_opens_a_further_connection_for_each_eight_streams(server):
    with gazecast.Client(server.address) as client:
        for _ in range(2):
            server.wait_for_streams(0)
            with ExitStack() as stack:
                opened(stack, client, 9)
    peers = [line["peer"] for line in server.logs if line["message"] == "Stream opened."][-18:]
    assert sorted(map(peers.count, set(peers))) == [2, 16]


def test_a_large_machine_gets_a_process_for_every_four_threads(monkeypatch):
    counts = [main.processes(Settings(threads=n, backend="cpu")) for n in (1, 7, 8, 18, 64)]
    assert (counts, shares(18, 4), shares(1, 2)) == ([1, 1, 2, 4, 16], (5, 5, 4, 4), (1, 0))
    monkeypatch.setattr(backends, "_has_nvidia_gpu", lambda: True)
    assert [main.processes(Settings(threads=16, processes=n)) for n in (None, 4)] == [1, 4]
    with pytest.raises(ServerError, match="3 processes need a thread each"):
        main.processes(Settings(threads=2, processes=3))


@given(st.lists(st.tuples(st.sampled_from("abcdefghijklmnop"), st.integers(0, 2)), max_size=60))
def test_the_board_keeps_names_apart_and_shards_even(tmp_path_factory, arrivals):
    layout = Layout(tmp_path_factory.mktemp("board"), (2, 2, 2), 10)
    boards, running = [Board(layout) for _ in layout.threads], {}
    for shard, board in enumerate(boards):
        board.report(shard, fullness=0, megapixels=0, has_room=True, failing=False)
    for name, front in arrivals:
        counts = np.bincount(list(running.values()), minlength=3)
        try:
            shard = running[name] = boards[front].claim(name, front, live=False)
        except CallError as error:
            assert error.reason == ("id_in_use" if name in running else "full")
            assert name in running or len(running) == 10
            boards[front].release(name)
            running.pop(name, None)
        else:
            assert counts[shard] <= max(1, 1.25 * counts.min())
            assert shard == front or counts[front] > counts[shard]
        assert boards[0].streams == len(running)
        assert {name: boards[1].find(name) for name in running} == running
