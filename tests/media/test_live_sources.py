"""Live sources, from a real ffmpeg on loopback."""

import itertools
import json
import subprocess
from contextlib import contextmanager, suppress

import av
import numpy as np
import pytest

import gazecast
from cli import command
from gazecast_bench.processes import free_port
from servers import until
from variants import X264
from videos import ffmpeg, likeness, tool


@pytest.fixture(scope="module")
def broadcast(clip, tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "a.mp4"
    return ffmpeg("-i", clip, *X264.split(), "-g", 15, "-sc_threshold", 0, "-bf", 0, path)


@contextmanager
def sending(video, *output, laps=-1):
    words = [tool("ffmpeg"), "-v", "quiet", "-re", "-stream_loop", laps, "-i", video, "-c", "copy"]
    with subprocess.Popen([*map(str, words), *output], stdin=subprocess.DEVNULL) as sender:
        try:
            yield sender
        finally:
            sender.kill()


def when_it_listens(client, url):
    def opened():
        with suppress(gazecast.InvalidInput):
            return client.predict(url, live=False)

    return until(opened)


def test_udp_joined_at_any_moment_gives_the_clean_maps(client, broadcast, clean):
    url = f"udp://127.0.0.1:{free_port()}"
    with sending(broadcast, "-f", "mpegts", url), client.predict(url, live=False) as answers:
        frames = list(itertools.islice(answers, 45))
    assert np.diff([f.time for f in frames]) == pytest.approx(1 / 30, abs=2e-3)
    turns = (likeness(frames, clean[shot:] + clean[:shot]).mean() for shot in (0, 15, 30))
    assert max(turns) >= 0.95


def test_rtmp_gives_every_frame_and_ends_when_its_sender_does(client, broadcast, clean):
    url = f"rtmp://127.0.0.1:{free_port()}/live/secret-key"
    with sending(broadcast, "-f", "flv", "-listen", "1", url, laps=0):
        frames = list(when_it_listens(client, url))
    assert [f.time for f in frames] == pytest.approx([f.time for f in clean], abs=2e-3)
    assert likeness(frames, clean).mean() >= 0.95


def test_a_source_that_is_not_there_is_named_without_its_key(client):
    with pytest.raises(gazecast.InvalidInput, match="refused") as caught:
        client.predict(f"rtsp://user:secret@127.0.0.1:{free_port()}/secret")
    assert "secret" not in str(caught.value)


def test_encode_relays_udp_to_rtmp(server, broadcast, tmp_path):
    source, target = f"udp://127.0.0.1:{free_port()}", f"rtmp://127.0.0.1:{free_port()}/live/a"
    taking = f"-v quiet -listen 1 -i {target} -c copy -frames:v 40 {tmp_path}/a.mkv"
    flags = "--preset", "ultrafast", "--server", server.address
    with (
        sending(broadcast, "-f", "mpegts", source),
        subprocess.Popen([tool("ffmpeg"), *taking.split()], stdin=subprocess.DEVNULL) as receiver,
        subprocess.Popen(command("encode", source, "-o", target, *flags)) as encoder,
    ):
        try:
            assert receiver.wait(120) == 0
        finally:
            receiver.kill()
            encoder.kill()
    with av.open(tmp_path / "a.mkv") as video:
        assert len(list(video.decode(video=0))) == 40


@pytest.fixture
def camera(tmp_path):
    """The address of an RTSP server that takes only TCP, as many behind a firewall do."""
    others = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    address = f"127.0.0.1:{free_port()}"
    own = {"rtspAddress": address, "rtspTransports": ["tcp"], "paths": {"all_others": None}}
    (settings := tmp_path / "mediamtx.yml").write_text(json.dumps(others | own))
    with subprocess.Popen([tool("mediamtx"), settings], stdout=subprocess.PIPE, text=True) as relay:
        try:
            assert any("listener opened" in line for line in relay.stdout)
            yield f"rtsp://{address}"
        finally:
            relay.kill()


def test_encode_reads_rtsp_and_writes_it(server, client, broadcast, clean, camera):
    flags = "--preset", "ultrafast", "--crf", 15, "--server", server.address
    with sending(broadcast, "-f", "rtsp", "-rtsp_transport", "tcp", f"{camera}/in"):
        when_it_listens(client, f"{camera}/in").close()
        words = command("encode", f"{camera}/in", "-o", f"{camera}/out", *flags)
        with subprocess.Popen(words) as encoder:
            try:
                with when_it_listens(client, f"{camera}/out") as answers:
                    frames = list(itertools.islice(answers, 90))[45:]
            finally:
                encoder.kill()
    turns = (likeness(frames, clean[start:] + clean[:start]).mean() for start in range(45))
    assert max(turns) >= 0.95
