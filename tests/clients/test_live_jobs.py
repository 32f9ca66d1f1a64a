"""Live jobs outlast their sources, destinations and servers, and what they record is safe."""

import itertools
import logging
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from zipfile import BadZipFile

import av
import numpy as np
import pytest

import gazecast
import sync
from broadcast import Relay, programme, receiving, sending
from cli import assert_one_sentence, command
from cli import gazecast as run
from gazecast_bench.processes import free_port
from gazecast_media.reading import stall, urls
from servers import Server, until

PLAIN = {"strength": 0, "preset": "ultrafast"}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return programme(tmp_path_factory.mktemp("live") / "a.ts")


@pytest.fixture
def impatient(monkeypatch):
    """A silence ends a connection sooner than in earnest."""
    monkeypatch.setattr(urls, "TIMEOUT_S", 2.0)
    monkeypatch.setattr(stall, "LIMIT_S", 1.0)


class Enough(Exception):
    pass


@contextmanager
def running(job, *arguments, **options):
    """A job that must last until the block ends. Gives a call that waits for more frames."""
    frames, over = [0], threading.Event()

    def progress(done, _):
        frames[0] = done
        if over.is_set():
            raise Enough

    def more(count):
        wanted = frames[0] + count
        until(lambda: frames[0] >= wanted or (outcome.done() and [outcome.result()]))

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(job, *arguments, progress=progress, **options)
        try:
            yield more
        finally:
            over.set()
        with pytest.raises(Enough):
            outcome.result()


@pytest.mark.usefixtures("impatient")
def test_a_udp_sender_may_start_late_pause_and_come_back_changed(video, tmp_path, caplog):
    other = programme(tmp_path / "other.ts", "96x64", "-ar", 44100, "-ac", 2)
    with Relay() as relay, running(gazecast.encode, relay.url, tmp_path / "a.mp4", **PLAIN) as more:
        until(lambda: "Waiting for it" in caplog.text)
        with sending(video, relay.inlet):
            more(40)
            caplog.clear()
            relay.loss = 1
            until(lambda: "Waiting for it" in caplog.text)
            relay.loss = 0
            more(40)
        with sending(video, relay.inlet, "-ss", 0.7):
            more(60)
        with sending(other, relay.inlet, "-mpegts_start_pid", 777):
            more(90)
    played = sync.play(tmp_path / "a.mp4")
    assert len(played.offsets_s()) >= 5 and played.offsets_s().max() < 0.05, played
    assert played.heard_s == pytest.approx(played.beeps_s, abs=0.03)
    assert played.frames_s[-1] < 30


def test_an_rtmp_destination_may_start_late_and_restart(video, tmp_path, caplog):
    caplog.set_level(logging.INFO, "gazecast")
    url, target = f"udp://127.0.0.1:{free_port()}", f"rtmp://127.0.0.1:{free_port()}/live/a"
    with sending(video, url), running(gazecast.encode, url, target, **PLAIN):
        for name in ("a.flv", "b.flv"):
            until(lambda: "Waiting for it" in caplog.text)
            caplog.clear()
            with receiving(target, tmp_path / name, "-t", 2.2) as receiver:
                assert receiver.wait(120) == 0
            played = sync.play(tmp_path / name)
            assert len(played.offsets_s()) and played.offsets_s().max() < 0.05, played


def test_a_killed_source_is_an_error_once_reconnect_runs_out(video, tmp_path):
    url, output = f"rtmp://127.0.0.1:{free_port()}/live/a", tmp_path / "a.mkv"
    with sending(video, url, "-listen", 1) as sender, pytest.raises(gazecast.Truncated):
        options = {"reconnect": 2, "progress": lambda done, _: done > 10 and sender.kill()}
        until(lambda: opened(lambda: gazecast.encode(url, output, **PLAIN | options)))
    assert len(sync.play(output).frames_s) > 10


def opened(job):
    with suppress(urls.Unreachable):
        return job()


def test_a_file_to_a_url_that_is_not_there_fails_at_once(video):
    with pytest.raises(gazecast.InvalidInput, match="refused"):
        gazecast.encode(video, f"tcp://127.0.0.1:{free_port()}", **PLAIN)


@pytest.mark.parametrize("state", ["no source", "deaf destination", "deaf pipe"])
def test_sigterm_ends_a_job_whatever_it_waits_for(tmp_path, state):
    noise = tmp_path / "noise.y4m"
    frames = np.random.default_rng(0).integers(0, 255, (20, 640 * 360 * 3 // 2), np.uint8)
    header = b"YUV4MPEG2 W640 H360 F1:1 C420\n"
    noise.write_bytes(header + b"".join(b"FRAME\n" + frame.tobytes() for frame in frames))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.settimeout(120)
        ends = {
            "no source": (f"rtmp://127.0.0.1:{free_port()}/a/b", tmp_path / "a.mp4"),
            "deaf destination": (noise, f"tcp://127.0.0.1:{deaf.getsockname()[1]}"),
            "deaf pipe": (noise, "-"),
        }[state]
        flags = "--strength 0 --preset ultrafast --crf 1".split()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command("encode", ends[0], "-o", ends[1], *flags), **pipes) as job:
            try:
                begun = {"no source": job.stderr.readline, "deaf destination": deaf.accept}
                held = begun.get(state, lambda: job.stdout.read(1))()
                time.sleep(0.5)
                job.terminate()
                assert held and job.wait(10) == 128 + signal.SIGTERM
            finally:
                job.kill()
    assert list(tmp_path.iterdir()) == [noise]


def frames_in(path):
    """How many a reader gets, though the file is being written or was cut off."""
    count = 0
    with suppress(OSError, EOFError, ValueError, BadZipFile, av.FFmpegError):
        if path.suffix == ".npz":
            with np.load(path) as saved:
                return min(len(saved[name]) for name in ("maps", "times", "skipped"))
        with av.open(path) as recording:
            for count, _ in enumerate(recording.decode(video=0), 1):  # noqa: B007
                pass
    return count


@pytest.fixture
def hang_up_is_heard():
    """Under `nohup` it is ignored, and so it would be in a child."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hang_up_is_heard")
@pytest.mark.parametrize(
    ("words", "end"),
    [
        ("predict a.npz", signal.SIGKILL),
        ("encode a.mp4", signal.SIGKILL),
        ("reframe a.mkv", signal.SIGHUP),
    ],
)
def test_a_recording_is_under_its_own_name_and_plays_however_it_ends(
    server, video, tmp_path, words, end
):
    name, output = words.split()
    (earlier := tmp_path / output).write_text("yesterday's")
    recording, url = earlier.with_stem("a-1"), f"udp://127.0.0.1:{free_port()}"
    arguments = command(name, url, "-o", earlier, "--server", server.address)
    with sending(video, url), subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as job:
        try:
            until(lambda: frames_in(recording) >= 25)
        finally:
            job.send_signal(end)
        assert f"goes to {recording}" in job.communicate()[1]
    assert frames_in(recording) >= 25
    assert sorted(tmp_path.iterdir()) == [recording, earlier]
    assert earlier.read_text() == "yesterday's"


def test_a_live_npz_is_kept_when_the_disk_fills(server, clip, tmp_path):
    resource = pytest.importorskip("resource")
    flags = "--live", "--server", server.address
    words = command("predict", "-", "-o", tmp_path / "a.npz", *flags)
    data = programme(tmp_path / "a.ts").read_bytes()
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (700_000, 700_000))
        assert b"Cannot write the maps" in job.communicate(data)[1]
    assert 20 <= frames_in(tmp_path / "a.npz") < 40


def test_skipped_maps_are_marked_and_cursors_keep_their_times_after_a_lost_server(video, tmp_path):
    url, times_s = f"udp://127.0.0.1:{free_port()}", np.arange(0, 600, 0.1)
    # The cursor rests on the left for the first second of the video, and then on the right.
    xy = [[0.1 if time_s < 1 else 0.9, 0.5] for time_s in times_s.repeat(8)]
    cursors = gazecast.Cursors(times_s.repeat(8), list("abcdefgh") * len(times_s), xy)
    output = tmp_path / "a.npz"
    with (
        Server() as server,
        gazecast.Client(server.address, resume_s=0) as client,
        sending(video, url),
        pytest.warns(UserWarning, match="frames were skipped"),
        running(gazecast.predict, url, output, client=client, cursors=cursors) as more,
    ):
        more(35)
        server.process.kill()
        more(25)
        server.start()
        until(lambda: server.metric("gazecast_frames_total") > 10)
        more(10)
    with np.load(output) as saved:
        maps, times, skipped = saved["maps"], saved["times"], saved["skipped"]
    assert np.diff(times) == pytest.approx(0.04, abs=0.002)
    runs = [
        list(group)
        for lost, group in itertools.groupby(range(len(maps)), skipped.__getitem__)
        if lost
    ]
    back = maps[max(runs, key=len)[-1] + 1]
    assert len(max(runs, key=len)) >= 20
    assert back[:, -40:].mean() > 2 * back[:, :40].mean()


def test_a_server_with_no_room_at_the_first_frame_does_not_end_the_job(video, tmp_path):
    url, output = f"udp://127.0.0.1:{free_port()}", tmp_path / "a.npz"
    with (
        gazecast.Client.local(max_streams=1) as client,
        client.stream() as other,
        sending(video, url),
        pytest.warns(UserWarning, match="frames were skipped"),
        running(gazecast.predict, url, output, client=client) as more,
    ):
        more(10)
        other.close()
        until(lambda: not np.load(output)["skipped"].all())
    with np.load(output) as saved:
        assert saved["maps"].shape[1:] == (120, 160)
        assert saved["skipped"][:10].all() and saved["maps"][0].min() == 255


def test_a_wrong_server_is_told_before_the_source_starts(tmp_path):
    url, nobody = f"udp://127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    result = run("encode", url, "-o", tmp_path / "a.mp4", "--server", nobody)
    assert_one_sentence(result, "No gazecast server")
    assert not list(tmp_path.iterdir())
