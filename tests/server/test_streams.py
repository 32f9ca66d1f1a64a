"""What a stream remembers, and what it must not."""

import io
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from grpc import StatusCode

import gazecast
from gazecast import inputs
from gazecast_bench.processes import metric
from gazecast_media.reading.source import Source
from gazecast_proto import saliency_pb2 as pb
from gazecast_server.backends.cpu import CpuBackend
from gazecast_server.decoding.stream_decoder import StreamDecoder
from gazecast_server.server import local_server
from gazecast_server.settings import Settings
from gazecast_server.streams import runner
from servers import Server, as_container, exchange, held_open, until
from videos import assert_same, ffmpeg, likeness, maps

RAW = pb.Open(raw=pb.RawInput())


@pytest.fixture(scope="module")
def one_slot():
    with Server("--max-streams", 1) as server, gazecast.Client(server.address) as client:
        yield server, client


def run(client, pictures, rate=30, **options):
    with client.stream(frame_rate=rate, **options) as stream:
        return [stream.predict(picture) for picture in pictures]


def test_every_frame_is_answered_in_order_with_its_time(clean):
    assert [f.index for f in clean] == list(range(45))
    assert [f.time for f in clean] == pytest.approx(np.arange(45) / 30)
    assert {(f.map.shape, f.map.dtype.name, f.map.max()) for f in clean} == {
        ((90, 160), "uint8", 255)
    }
    assert maps(clean).sum((1, 2)) == pytest.approx(np.ones(45), abs=1e-4)


def test_people_look_at_the_astronauts_face(clean):
    y, x = np.unravel_index(clean[2].map.argmax(), (90, 160))
    assert (x / 160, y / 90) == pytest.approx((0.43, 0.33), abs=0.1)


def test_a_frame_at_a_time_equals_the_whole_file(client, clip, at_once):
    with av.open(clip) as video:
        assert_same(run(client, video.decode(video=0)), at_once)


@pytest.mark.parametrize("chunk", [997, 10**6])
@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_container_bytes_cut_anywhere_equal_packets(server, clip, clean, tmp_path, name, chunk):
    fragmented = ["-movflags", "frag_keyframe+empty_moov"] * (name == "a.mp4")
    data = ffmpeg("-i", clip, "-c", "copy", *fragmented, tmp_path / name).read_bytes()
    frames, code, _ = exchange(server, as_container(data, chunk, lookahead_s=0.5))
    assert code is StatusCode.OK
    assert_same(frames, clean)


@pytest.mark.parametrize("layout", ["yuv420p", "nv12", "rgb24"])
def test_each_raw_layout_gives_the_same_picture(server, clip, at_once, layout):
    with av.open(clip) as video:
        planes = [frame.to_ndarray(format=layout).tobytes() for frame in video.decode(video=0)]
    kind = pb.PixelFormat.Value(f"PIXEL_FORMAT_{layout.upper()}")
    raw = [
        pb.RawFrame(data=p, format=kind, width=480, height=270, pts=3000 * i)
        for i, p in enumerate(planes)
    ]
    frames, _, _ = exchange(server, [pb.PredictRequest(open=RAW, frames=raw)])
    assert (frames[0].width, frames[0].height) == (40, 24)
    assert likeness(frames, at_once).mean() >= 0.99


def test_maps_are_the_same_alone_and_batched_with_others(clip, clean, pictures, monkeypatch):
    monkeypatch.setattr(CpuBackend, "max_batch", 4)  # As on a GPU; a CPU gains nothing by it.
    with (
        local_server(Settings(threads=1, metrics="127.0.0.1:0")) as server,
        gazecast.Client(server.address, token=server.token) as client,
    ):
        others = [pictures[::-1], [p[:, 100:250] for p in pictures]]
        with ThreadPoolExecutor(10) as pool:
            noise = [pool.submit(run, client, each) for each in others]
            for frames in pool.map(lambda _: list(client.predict(clip)), range(8)):
                assert_same(frames, clean)
        assert [len(each.result()) for each in noise] == [45, 45]
        frames, steps = (
            metric(server.metrics_address, f"gazecast_batch_size_{n}") for n in ("sum", "count")
        )
        assert frames > steps


def test_a_reused_slot_remembers_nothing(one_slot, clip, clean, pictures):
    server, client = one_slot
    server.wait_for_streams(0)
    run(client, pictures[::-1][:20], cursors=gazecast.Cursors([0], ["a"], [[0.9, 0.1]]))
    server.wait_for_streams(0)
    assert (maps(client.predict(clip)) == maps(clean)).all()


def test_the_same_frame_after_another_history_gives_another_map(client, pictures):
    def history(x):
        moving = [pictures[20].copy() for _ in range(13)]
        for step, picture in enumerate(moving[:11]):
            picture[40 + 10 * step : 80 + 10 * step, x : x + 40] = (250, 60, 40)
        return run(client, moving, floats=True)[-1].density

    left, right = history(40), history(400)
    assert left[:, :40].sum() > 1.2 * right[:, :40].sum()
    assert right[:, 120:].sum() > 1.2 * left[:, 120:].sum()


def test_a_cut_resets_the_state(client, pictures):
    joined, alone = run(client, pictures[:25]), run(client, pictures[15:25])
    assert [f.index for f in joined if f.cut] == [15]
    assert_same(joined[15:], alone)


def test_bars_get_no_saliency(client, pictures):
    boxed = run(client, [np.pad(p, [(105, 105), (0, 0), (0, 0)]) for p in pictures[15:25]])
    assert boxed[-1].content == pytest.approx((0, 35 / 160, 1, 125 / 160), abs=0.006)
    assert not maps(boxed)[:, :35].any() and not maps(boxed)[:, 125:].any()
    assert likeness(maps(boxed)[:, 35:125], run(client, pictures[15:25])).min() >= 0.95


def test_a_full_server_refuses_and_the_running_stream_carries_on(one_slot, clip, pictures):
    server, client = one_slot
    server.wait_for_streams(0)
    with client.stream() as stream:
        with pytest.raises(gazecast.ServerFull, match="All 1 stream slots"):
            client.predict(clip)
        assert stream.predict(pictures[0]).index == 0


KILLED = """
import sys, time, gazecast, numpy
stream = gazecast.Client(sys.argv[1]).stream()
print(stream.predict(numpy.zeros((90, 160, 3), "uint8")).index, flush=True)
time.sleep(300)
"""


@pytest.mark.parametrize("ending", ["normal", "cancel", "dropped", "error", "killed", "container"])
def test_the_slot_is_freed_however_a_stream_ends(one_slot, clip, ending):
    server, client = one_slot
    server.wait_for_streams(0)
    ended = server.metric("gazecast_streams_ended_total")
    if ending == "normal":
        list(client.predict(clip))
    elif ending == "cancel":
        with client.predict(clip) as frames:
            next(frames)
    elif ending == "dropped":
        next(client.predict(clip))
    elif ending == "error":
        bad = pb.PredictRequest(
            open=RAW, frames=[pb.RawFrame(data=b"short", format=1, width=8, height=8)]
        )
        assert exchange(server, [bad])[1:] == (
            StatusCode.INVALID_ARGUMENT,
            "A 8x8 yuv420p frame has 96 bytes, not 5.",
        )
    elif ending == "container":
        with held_open(server, pb.Open(container=pb.ContainerInput())) as (requests, _):
            requests.put(pb.PredictRequest(container=b"\x47" * 100))
    else:
        with subprocess.Popen(
            [sys.executable, "-c", KILLED, server.address], stdout=subprocess.PIPE
        ) as victim:
            assert victim.stdout.readline() == b"0\n"
            assert server.metric("gazecast_streams") == 1
            victim.kill()
    until(lambda: server.metric("gazecast_streams_ended_total") == ended + 1)
    server.wait_for_streams(0)
    assert len(list(client.predict(clip))) == 45


def test_a_bad_stream_ends_alone(server, client, clip, at_once, tmp_path):
    data = ffmpeg("-i", clip, "-c", "copy", tmp_path / "a.mkv").read_bytes()
    with av.open(clip) as video, client.stream() as stream:
        frames = video.decode(video=0)
        good = [stream.predict(next(frames))]
        some, code, sentence = exchange(server, as_container(data[: len(data) // 2]))
        assert (code, "truncated" in sentence, len(some) > 5) == (StatusCode.DATA_LOSS, True, True)
        _, code, sentence = exchange(server, as_container(b"not video" * 999))
        assert (code, "not a video" in sentence) == (StatusCode.INVALID_ARGUMENT, True)
        good += map(stream.predict, frames)
    assert_same(good, at_once)


def test_an_mp4_with_its_index_last_is_explained(server, clip, tmp_path):
    data = ffmpeg("-i", clip, "-c", "copy", tmp_path / "a.mp4").read_bytes()
    _, code, sentence = exchange(server, as_container(data))
    assert (code, "index at the end" in sentence) == (StatusCode.INVALID_ARGUMENT, True)


@pytest.fixture(scope="module")
def heavy(clip, tmp_path_factory):
    """Far slower to decode than its timestamps claim."""
    folder = tmp_path_factory.mktemp("heavy")
    options = [
        "-vf",
        "scale=3840:2160",
        "-frames:v",
        "32",
        "-c:v",
        "libx264",
        "-preset",
        "superfast",
        "-g",
        "16",
        "-b:v",
        "80M",
    ]
    once = ffmpeg("-i", clip, *options, folder / "once.mp4")
    return ffmpeg("-stream_loop", 5, "-i", once, "-c", "copy", folder / "a.mp4")


def test_an_overloaded_live_stream_skips_but_answers_every_frame(server, heavy):
    with Source(heavy) as source:
        opening = inputs.open_packets(source)
        packets = [inputs.packet_message(packet) for packet in source.packets()]
    opening.mode = pb.MODE_LIVE
    skipped = server.metric("gazecast_skipped_frames_total")
    frames, code, _ = exchange(server, [pb.PredictRequest(open=opening, packets=packets)])
    assert code is StatusCode.OK
    assert [f.pts for f in frames] == sorted(packet.pts for packet in packets)
    late = [f for f in frames if f.skipped]
    assert late and all(f.map == frames[f.index - 1].map for f in late)
    assert server.metric("gazecast_skipped_frames_total") == skipped + len(late)


def on_the_wire(server, pictures, **options):
    """With what the SDK leaves out of an answer."""
    rate = pb.Presentation(frame_rate=pb.Rational(numerator=30, denominator=1))
    opening = pb.Open(raw=pb.RawInput(presentation=rate), **options)
    return exchange(server, [pb.PredictRequest(open=opening, frames=raw_frames(pictures))])[0]


def raw_frames(pictures):
    return [pb.RawFrame(data=p.tobytes(), format=3, width=480, height=270) for p in pictures]


def test_the_model_runs_as_often_as_the_picture_needs_and_such_frames_are_not_skipped(
    server, pictures
):
    def looks(some, **options):
        frames = on_the_wire(server, some, **options)
        assert not any(frame.skipped for frame in frames)
        return [frame.index for frame in frames if frame.looked]

    slide, captioned = [pictures[0]] * 40, pictures[0].copy()
    captioned[240:250, 100:200] = 255 * (np.arange(100) // 4 % 2)[:, None]
    assert looks(slide) == [0, 32]
    assert looks(slide[:15] + [captioned] * 6) == [0, 16]
    assert looks([np.roll(slide[0], 4 * n, 1) for n in range(20)]) == [0, 8, 16]
    assert looks(slide[:10], exact=True) == [0, 4, 8]


def test_a_live_stream_that_keeps_up_gets_the_maps_of_a_lossless_one(client, pictures):
    with client.stream(frame_rate=30, live=True) as stream:
        live = [stream.predict(picture) for picture in pictures]
    assert_same(live, run(client, pictures))


def test_lookahead_holds_no_more_frames_than_it_says_and_stays_within_a_shot(server, pictures):
    rate = pb.Presentation(frame_rate=pb.Rational(numerator=30, denominator=1))
    opening = pb.Open(raw=pb.RawInput(presentation=rate))
    with held_open(server, opening) as (requests, call):
        requests.put(pb.PredictRequest(lookahead=True, frames=raw_frames(pictures[:1] * 20)))
        answers = []
        while (response := next(call)).inputs_done < 20 or len(answers) + len(response.frames) < 5:
            answers += response.frames
        assert len(answers) + len(response.frames) == 5

    parts = pictures[:30], pictures[:15], pictures[15:30]
    whole, first, second = (on_the_wire(server, part, lookahead_s=0.5) for part in parts)
    assert_same(whole, first + second)
    assert whole[0].map != on_the_wire(server, pictures[:1])[0].map


@pytest.mark.parametrize("claimed_rate", [10, 30])
def test_no_map_depends_on_how_many_frames_are_waiting(server, pictures, claimed_rate):
    shown = pb.Presentation(
        frame_rate=pb.Rational(numerator=claimed_rate, denominator=1),
        time_base=pb.Rational(numerator=1, denominator=30),
    )
    opening = pb.Open(raw=pb.RawInput(presentation=shown), lookahead_s=0.5)
    frames = raw_frames([np.roll(pictures[0], 6 * n, 1) for n in range(48)])
    for pts, frame in enumerate(frames):
        frame.pts = pts
    together = exchange(server, [pb.PredictRequest(open=opening, frames=frames)])[0]
    with held_open(server, opening) as (requests, call):
        singly = []
        for count, frame in enumerate(frames, 1):
            requests.put(pb.PredictRequest(frames=[frame]))
            while singly.extend((response := next(call)).frames) or response.inputs_done < count:
                pass
        requests.put(None)
        singly += [frame for response in call for frame in response.frames]
    assert_same(together, singly)


def test_spare_threads_look_ahead_in_a_file_and_change_no_map(clip, tmp_path, monkeypatch):
    long = ffmpeg("-stream_loop", 4, "-i", clip, "-c", "copy", tmp_path / "a.mp4")
    looks, look = [], CpuBackend.look
    monkeypatch.setattr(CpuBackend, "look", lambda *each: looks.append(1) or look(*each))

    def predicted(threads):
        with (
            local_server(Settings(threads=threads)) as server,
            gazecast.Client(server.address, token=server.token) as client,
        ):
            return maps(list(client.predict(long, exact=True)))

    together = predicted(4)
    assert looks
    assert (together == predicted(1)).all()


def test_a_client_that_does_not_read_is_slowed_down_and_loses_nothing(
    server, client, clip, tmp_path
):
    long = ffmpeg("-stream_loop", 9, "-i", clip, "-c", "copy", tmp_path / "a.mp4").read_bytes()
    before = server.metric("gazecast_frames_total")
    with client.predict(io.BytesIO(long)) as frames:
        time.sleep(2)
        assert server.metric("gazecast_frames_total") - before <= 3 * 64
        assert [f.index for f in frames] == list(range(450))


def test_the_threads_bound_the_load_though_a_file_has_decoder_threads(clip, monkeypatch):
    monkeypatch.setattr(runner, "cores", lambda: 64)
    lock, busy, most, widths = threading.Lock(), [0], [0], set()

    def counted(work, weight):
        def run(self, *arguments):
            with lock:
                busy[0] += weight(self)
                most[0] = max(most[0], busy[0])
                widths.add(weight(self))
            try:
                return work(self, *arguments)
            finally:
                with lock:
                    busy[0] -= weight(self)

        return run

    monkeypatch.setattr(StreamDecoder, "decode", counted(StreamDecoder.decode, lambda d: d.threads))
    monkeypatch.setattr(CpuBackend, "step", counted(CpuBackend.step, lambda _: 1))
    with gazecast.Client.local(threads=3) as client:
        assert len(list(client.predict(clip))) == 45
    assert (most[0], widths) == (3, {1, 3})
