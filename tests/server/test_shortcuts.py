"""Decoding only what the maps need."""

from dataclasses import replace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazecast_bench import demo
from gazecast_media.analysis.cuts import Change
from gazecast_media.reading.coded import Coding, Packet
from gazecast_media.reading.decoder import Decoder
from gazecast_media.reading.source import Source
from gazecast_media.reading.thinning import Thinner
from gazecast_server.decoding.history import History
from gazecast_server.decoding.interface import Pace, Setup
from gazecast_server.decoding.stream_decoder import StreamDecoder
from videos import likeness

CUTS = [9, 19, 26, 36, 47]
"""On each place in a group of four frames, and not on a keyframe."""
ENCODERS = {
    "a.mp4": ("libx264", "x264-params", "keyint=24:scenecut=0:b-adapt=0:bframes=3:open-gop=1"),
    "b.ts": ("libx264", "x264-params", "scenecut=0:b-adapt=0:bframes=3:b-pyramid=none"),
    "c.mkv": ("libx265", "x265-params", "scenecut=0:b-adapt=0:bframes=3:log-level=none"),
    "d.ts": ("libx264", "x264-params", "scenecut=0:bframes=0"),
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder, shots = tmp_path_factory.mktemp("shortcuts"), list(demo.pictures(640, 360, 12))
    lengths = np.diff([0, *CUTS, 54])
    pictures = [shots[n % 3 * 12 + i] for n, length in enumerate(lengths) for i in range(length)]
    for name, (codec, key, value) in ENCODERS.items():
        with av.open(folder / name, "w") as output:
            stream = output.add_stream(codec, 30, {key: value, "preset": "superfast"})
            stream.codec_context.width, stream.codec_context.height = 640, 360
            for picture in pictures:
                output.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
            output.mux(stream.encode(None))
    return folder


def read(path):
    with Source(path) as source:
        return Setup(source.coding, source.presentation, [(320, 192)], 0.13, 10**8), [
            *source.packets()
        ]


def decoded(setup, packets, **options):
    result = StreamDecoder(replace(setup, **options)).decode([*packets, None], Pace.USUAL)
    assert (result.error, result.damaged) == (None, 0)
    return result.frames


@pytest.mark.parametrize("name", ENCODERS)
def test_every_frame_keeps_its_time_and_every_cut_its_frame(videos, name):
    setup, packets = read(videos / name)
    exact = decoded(setup, packets, exact=True)
    for options in ({}, {"lookahead": True}, {"lookahead": True, "threads": 3}):
        frames = decoded(setup, packets, **options)
        assert [frame[:4] for frame in frames] == [frame[:4] for frame in exact]
        seen = {index: frame.seen for index, frame in enumerate(frames) if frame.seen}
        assert [index for index, each in seen.items() if each.change is Change.CUT] == CUTS
        assert len(seen) <= 30 and not any(frame.late for frame in frames)
        for index, each in seen.items():
            difference = each.picture.luma.astype(int) - exact[index].seen.picture.luma
            assert np.abs(difference).mean() < 3


@pytest.mark.parametrize("name", ENCODERS)
def test_leaving_out_spare_frames_changes_no_other(videos, name):
    setup, packets = read(videos / name)
    whole, thin = (Decoder(setup.coding, setup.presentation, thin=each) for each in (False, True))
    everything, some = (
        [*(f for p in packets for f in d.decode(p)), *d.flush()] for d in (whole, thin)
    )
    assert [frame.number for frame in some] == [frame.number for frame in everything]
    kept = [(a.video, b.video) for a, b in zip(some, everything, strict=True) if a.video]
    assert len(kept) == 54 if name == "d.ts" else len(kept) <= 32
    assert all(np.array_equal(a.to_ndarray(), b.to_ndarray()) for a, b in kept)


@pytest.mark.parametrize("name", ["a.mp4", "c.mkv"])
def test_a_video_may_begin_with_any_frame(videos, name):
    setup, packets = read(videos / name)
    stamps = sorted(packet.pts for packet in packets)
    hidden = ([replace(p, discard=p.pts < first) for p in packets[:16]] for first in stamps[:6])
    last = replace(packets[0], pts=2 * stamps[-1], dts=2 * stamps[-1])
    joined = ([*packets[start:], last] for start in range(1, 6))
    damaged = [replace(packets[0], data=packets[0].data[:8]), *packets[1:], last]
    for some in (*hidden, *joined, damaged):
        exact, thin = (
            StreamDecoder(replace(setup, **options)).decode([*some, None], Pace.USUAL).frames
            for options in ({"exact": True}, {"lookahead": True})
        )
        assert [frame.pts for frame in thin] == [frame.pts for frame in exact]
        assert thin[0].seen.fresh


@pytest.mark.parametrize("name", ["a.mp4", "d.ts"])
def test_another_decoder_can_go_on_after_any_packet(videos, name):
    def facts(frames):
        return [
            (*f[:4], f.look, f.seen and (f.seen.change, f.seen.picture.luma.sum())) for f in frames
        ]

    setup, packets = read(videos / name)
    setup, packets = replace(setup, lookahead=True), packets[:40]
    whole = facts(decoded(setup, packets))
    first, history, before = StreamDecoder(setup), History(10**8), []
    for count, packet in enumerate(packets[:30], 1):
        frames = first.decode([packet], Pace.USUAL).frames
        history.add([packet], [frame.number for frame in frames])
        before += frames
        rest = history.replay() + packets[count:]
        after = decoded(setup, rest, state=first.state(), first_input=history.first)
        assert facts(before + after) == whole, count


def test_the_maps_are_near_the_exact_ones(client, videos):
    quick, exact = (list(client.predict(videos / "a.mp4", exact=each)) for each in (False, True))
    assert [(f.time, f.pts, f.cut) for f in quick] == [(f.time, f.pts, f.cut) for f in exact]
    assert likeness(quick, exact).mean() >= 0.9


@given(st.sampled_from(["h264", "hevc"]), st.binary(max_size=24), st.lists(st.binary(max_size=12)))
def test_any_bytes_can_be_asked_whether_they_are_spare(codec, extradata, units):
    thinner = Thinner(Coding(codec, b"\1" + extradata), 30)
    thinner.go_on()
    spare = [thinner.is_spare(Packet(b"\0\0\1" + unit, -n)) for n, unit in enumerate(units)]
    assert not any(all(spare[n : n + 5]) for n in range(len(spare) - 4))
