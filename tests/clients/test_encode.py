import io
import json
import shlex
import signal
import subprocess
import time
from itertools import islice

import av
import numpy as np
import pytest

from cli import assert_one_sentence, command, gazecast, in_process
from gazecast import InvalidInput
from gazecast_media.analysis.shrink import plane
from gazecast_media.geometry import Orientation
from servers import Server, until
from streaming import coded, least_in_buffer
from variants import VARIANTS, write
from videos import ffmpeg, likeness, tool


@pytest.fixture
def encode(server, tmp_path):
    def run(video, name, *flags):
        flags = "--preset", "veryfast", "--server", server.address, "--force", *flags
        in_process("encode", video, "-o", tmp_path / name, *flags)
        return tmp_path / name

    return run


def probe(path):
    flags = "-v error -count_frames -show_streams -of json".split()
    return json.loads(subprocess.check_output([tool("ffprobe"), *flags, f"file:{path}"]))["streams"]


def shown(path, size):
    """Luma as ffmpeg displays it."""
    flags = "-f rawvideo -pix_fmt gray -".split()
    raw = subprocess.check_output([tool("ffmpeg"), "-v", "error", "-i", path, *flags])
    return np.frombuffer(raw, np.uint8).reshape(-1, size[1], size[0]).astype(float)


def grainy(pictures, path, turn=0):
    """330x202 as it is displayed, with enough grain for every block to feel its QP."""
    orientation = Orientation(*(bool(turn >> bit & 1) for bit in range(3)))
    grain = np.random.default_rng(turn).integers(-25, 25, (8, 202, 330, 1))
    upright = (np.array(pictures[:8])[:, 10:212, 110:440] + grain).clip(0, 255).astype(np.uint8)
    coded = np.moveaxis(orientation.to_coded(np.moveaxis(upright, 3, 1)), 1, 3)
    return write(path, coded, matrix=orientation.matrix)


def errors(encode, source, *flags):
    """Each pixel's mean squared error, in the plain encode and in ours."""
    original = shown(source, (330, 202))
    outputs = (encode(source, f"{n}.mp4", "--crf", 22, "--strength", n, *flags) for n in (0, 1.5))
    return [((shown(path, (330, 202)) - original) ** 2).mean(0) for path in outputs]


def assert_quality_moves(encode, client, source, codec):
    attention = np.mean([f.density for f in client.predict(source, map_size=(330, 202))], 0)
    plain, aware = errors(encode, source, "--codec", codec)
    inside, outside = attention > 0.7 * attention.max(), attention < np.median(attention)
    assert aware[inside].mean() < 0.95 * plain[inside].mean()
    assert aware[outside].mean() > 1.3 * plain[outside].mean()


@pytest.mark.parametrize(("codec", "turn"), [("h264", 0), ("h264", 5), ("hevc", 3), ("vp9", 6)])
def test_quality_rises_where_people_look_and_falls_elsewhere(
    encode, client, pictures, tmp_path, codec, turn
):
    assert_quality_moves(encode, client, grainy(pictures, tmp_path / "in.mp4", turn), codec)


def test_a_kept_rectangle_loses_under_a_decibel_and_max_offset_limits_the_rest(
    encode, pictures, tmp_path
):
    source = grainy(pictures, tmp_path / "in.mp4", turn=3)
    plain, aware = errors(encode, source, "--keep", "250,150,80,52", "--max-offset", 5)
    loss_db = [
        10 * np.log10(aware[150:, part].mean() / plain[150:, part].mean())
        for part in (slice(250, None), slice(80))
    ]
    assert loss_db[0] < 1 < loss_db[1] < 5


def test_av1_follows_the_map_and_has_sound_tags_keyframes_and_rate_limits(
    encode, client, clip, pictures, tmp_path
):
    tool("SvtAv1EncApp")
    assert_quality_moves(encode, client, grainy(pictures, tmp_path / "in.mp4", 5), "av1")
    flags = "-f lavfi -i sine=d=1.5 -vf scale=160:90,setsar=4/3,format=yuv420p10le,setparams="
    flags += "color_trc=arib-std-b67:colorspace=bt2020nc:color_primaries=bt2020"
    source = ffmpeg("-i", clip, *flags.split(), tmp_path / "hlg.mp4")
    output = encode(source, "a.mp4", *"--codec av1 --keyint 0.4 --maxrate 60k --crf 10".split())
    kept = "codec_type nb_read_frames pix_fmt color_primaries color_transfer sample_aspect_ratio"
    before, after = ([[s.get(k) for k in kept.split()] for s in probe(p)] for p in (source, output))
    assert (after, probe(output)[0]["codec_name"]) == (before, "av1")
    keyframes, bits = coded(output)
    assert keyframes == pytest.approx([0, 0.4, 0.8, 1.2])
    assert 0 <= least_in_buffer(bits, 30, 60_000, 60_000) < 30_000
    master = encode(source, "site/index.m3u8", "--codec", "av1", "--ladder", "90:100k,46:50k")
    assert 'CODECS="av01.0.00M.10,mp4a.40.2"' in master.read_text()
    with pytest.raises(InvalidInput, match="ignores the map"):
        encode(source, "b.mp4", "--codec", "av1", "--encoder-option", "rc=1")


def test_without_svt_av1_the_error_says_how_to_get_it(encode, clip, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidInput, match="install the package svt-av1"):
        encode(clip, "a.mp4", "--codec", "av1")


@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9"])
def test_scene_cuts_shift_no_keyframe_and_maxrate_caps_a_crf(encode, clip, codec):
    flags = "--codec", codec, "--size", 160, "--crf", 8, "--keyint", 0.4
    keyframes, free = coded(encode(clip, "a.mp4", *flags))
    assert keyframes == pytest.approx([0, 0.4, 0.8, 1.2])
    _, capped = coded(encode(clip, "b.mp4", *flags, "--maxrate", "100k", "--bufsize", "50k"))
    assert sum(capped) < 0.7 * sum(free)
    assert codec == "vp9" or least_in_buffer(capped, 30, 100_000, 50_000) >= 0


def test_live_keyframes_are_two_seconds_apart_whatever_the_cuts(encode, clip, tmp_path):
    source = ffmpeg("-stream_loop", 2, "-i", clip, "-s", "160x90", tmp_path / "in.mkv")
    assert coded(encode(source, "a.mkv", "--live"))[0] == pytest.approx([0, 2, 4], abs=1e-3)


def test_size_profile_level_and_any_option_reach_the_encoder(encode, clip, tmp_path):
    source = ffmpeg("-i", clip, "-frames:v", 3, "-pix_fmt", "yuv422p10le", tmp_path / "in.mkv")
    flags = "--size 160x120 --profile main --level 3.0 --encoder-option refs=2".split()
    output = encode(source, "a.mp4", *flags, "--encoder-option", "no-deblock=1")
    wanted = {"width": 160, "height": 120, "display_aspect_ratio": "16:9", "pix_fmt": "yuv420p"}
    assert probe(output)[0].items() >= (wanted | {"profile": "Main", "level": 30}).items()
    assert b" ref=2 deblock=0:" in output.read_bytes()


def test_untagged_sd_keeps_its_colours_when_it_is_scaled_up(encode, tmp_path):
    source = ffmpeg(*"-f lavfi -i smptebars=s=320x180:d=0.04".split(), tmp_path / "a.y4m")
    output = encode(source, "a.mp4", "--size", 1280, "--strength", 0)
    assert probe(output)[0].items() >= {"height": 720, "color_space": "smpte170m"}.items()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--encoder-option qp=20", "constant QP"),
        ("--encoder-option aq-mode=0", "adaptive"),
        ("--encoder-option x264-params=aq_strength=0", "adaptive"),
        ("--encoder-option nonsense=1", "nonsense"),
        ("--encoder-option nonsense=1 --codec hevc", "nonsense"),
        ("--encoder-option nonsense=1 --codec vp9", "nonsense"),
        ("--encoder-option ref", "KEY=VALUE"),
        ("--encoder-option scenecut=40 --keyint 2", "move the keyframes"),
        ("--level 1", "level limit"),
        ("--profile main10", "high10"),
        ("--bufsize 1M", "needs --maxrate"),
        ("--size 333x200", "even"),
        ("--keep 400,0,100,100", "leaves the 480x270 picture"),
    ],
)
def test_a_setting_that_would_be_ignored_or_lose_the_map_is_refused(
    encode, clip, tmp_path, flags, words
):
    with pytest.raises(InvalidInput, match=words):
        encode(clip, "a.mp4", *flags.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("codec", "name"), [("h264", "a.ts"), ("vp9", "a.webm"), ("hevc", "a.mkv")]
)
def test_a_turned_video_is_shown_the_same_from_any_container(
    encode, pictures, tmp_path, codec, name
):
    source = write(tmp_path / "in.mp4", pictures[:4], matrix=Orientation(True, False, True).matrix)
    output = encode(source, name, "--codec", codec)
    assert abs(shown(output, (270, 480)) - shown(source, (270, 480))).mean() < 8


@pytest.fixture(scope="module")
def short(clip, client, tmp_path_factory):
    """The clip's first 8 frames, and their maps."""
    path = ffmpeg("-i", clip, "-frames:v", 8, "-crf", 8, tmp_path_factory.mktemp("short") / "a.mp4")
    return path, list(client.predict(path))


@pytest.mark.parametrize("name", VARIANTS)
def test_encode_and_reframe_take_every_variant(encode, server, client, short, tmp_path, name):
    clip, clean = short
    source = ffmpeg("-i", clip, *VARIANTS[name].split(), tmp_path / name)
    frames = list(client.predict(encode(source, "out.mp4", "--crf", 16, "--preset", "ultrafast")))
    assert [f.time for f in frames] == pytest.approx([f.time for f in clean], abs=2e-3)
    assert frames[0].display_size == pytest.approx((480, 270), abs=4)
    assert likeness(frames, clean).mean() >= 0.95
    flags = "--server", server.address, "--preset", "ultrafast"
    in_process("reframe", source, "-o", tmp_path / "tall.mp4", *flags)
    with av.open(tmp_path / "tall.mp4") as tall:
        stream = tall.streams.video[0]
        aspect = stream.codec_context.width / stream.codec_context.height
        assert (stream.frames, aspect) == (8, pytest.approx(9 / 16, abs=0.01))


@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9"])
@pytest.mark.parametrize("size", ["1:1", "17:3", "131:77"])
def test_tiny_and_odd_sizes_and_palettes(encode, clip, tmp_path, codec, size):
    source = ffmpeg("-i", clip, "-frames:v", 3, "-vf", f"scale={size}", tmp_path / "a.gif")
    assert probe(encode(source, "a.mp4", "--codec", codec))[0]["nb_read_frames"] == "3"


def test_a_change_of_size_is_scaled_to_the_first(encode, clip, tmp_path):
    parts = [ffmpeg("-i", clip, "-s", s, tmp_path / f"{s}.h264") for s in ("160x90", "320x180")]
    (joined := tmp_path / "a.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    (video,) = probe(encode(joined, "a.mp4"))
    assert (video["width"], video["nb_read_frames"], video["r_frame_rate"]) == (160, "90", "30/1")


@pytest.mark.parametrize("codec", ["h264", "hevc", "vp9"])
def test_sound_subtitles_timing_depth_and_tags_are_kept(encode, clip, tmp_path, codec):
    (subtitles := tmp_path / "a.srt").write_text("1\n00:00:00,500 --> 00:00:01,000\nHello\n")
    flags = "-f lavfi -i sine=d=2 -map 0 -map 1 -map 2 -c:a flac -c:v ffv1"
    flags += " -color_range pc -color_primaries bt2020 -colorspace bt2020nc -color_trc "
    flags += "bt709" if codec == "vp9" else "arib-std-b67 -pix_fmt yuv420p10le"
    source = ffmpeg(
        "-itsoffset", 0.2, "-i", clip, "-i", subtitles, *flags.split(), tmp_path / "a.mkv"
    )
    output = encode(source, "b.mkv", "--codec", codec)
    kept = "codec_type nb_read_frames pix_fmt color_range color_primaries"
    kept += " color_transfer color_space"
    before, after = ([[s.get(k) for k in kept.split()] for s in probe(p)] for p in (source, output))
    assert sorted(after) == sorted(before)

    def times(path):
        with av.open(path) as container:
            packets = [p for p in container.demux() if p.size]
            return sorted((p.stream.type, round(float(p.pts * p.time_base), 3)) for p in packets)

    assert times(output) == times(source)


@pytest.mark.parametrize(
    ("codec", "name"), [("vp9", "a.webm"), ("vp9", "a.mp4"), ("hevc", "a.mkv")]
)
def test_wide_pixels_stay_wide(encode, client, clip, tmp_path, codec, name):
    source = ffmpeg("-i", clip, "-frames:v", 1, "-vf", "setsar=4/3", tmp_path / "in.mp4")
    assert next(client.predict(encode(source, name, "--codec", codec))).display_size == (640, 270)


def test_vp9_refuses_hdr_which_it_would_band(encode, clip, tmp_path):
    source = ffmpeg("-i", clip, "-frames:v", 1, *VARIANTS["pq.mp4"].split(), tmp_path / "a.mp4")
    with pytest.raises(InvalidInput, match="8 bits, too few for HDR"):
        encode(source, "a.webm")


def test_hdr10s_mastering_display_is_kept(encode, clip, tmp_path):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    flags = "-frames:v 2 -pix_fmt yuv420p10le -c:v libx265 -x265-params".split()
    own = f"log-level=none:master-display={display}:max-cll=900,300"
    source = ffmpeg("-i", clip, *flags, own, tmp_path / "a.mp4")

    def levels(path):
        with av.open(path) as video:
            data = next(video.decode(video=0)).side_data
            return bytes(data["MASTERING_DISPLAY_METADATA"]), bytes(data["CONTENT_LIGHT_LEVEL"])

    assert levels(encode(source, "b.mp4", "--codec", "hevc")) == levels(source)


def test_webm_gets_vp9_and_opus_and_a_pipe_gets_a_stream(encode, server, clip, tmp_path):
    source = ffmpeg("-i", clip, *"-f lavfi -i sine=d=1.5 -c:v copy".split(), tmp_path / "a.mp4")
    assert [s["codec_name"] for s in probe(encode(source, "a.webm"))] == ["vp9", "opus"]
    flags = "--bitrate", "300k", "--preset", "ultrafast", "--server", server.address
    piped = gazecast("encode", source, "-o", "-", *flags, text=False)
    with av.open(io.BytesIO(piped.stdout)) as video:
        assert (len(list(video.decode(video=0))), len(video.streams.audio)) == (45, 1)


def test_a_failure_leaves_nothing_and_the_input_is_never_touched(encode, clip, tmp_path):
    whole = ffmpeg("-i", clip, "-c", "copy", tmp_path / "a.mkv").read_bytes()
    (cut := tmp_path / "a.mkv").write_bytes(whole[: len(whole) // 2])
    (output := tmp_path / "out.mp4").write_text("an earlier encode")
    assert_one_sentence(gazecast("encode", cut, "-o", cut), "also an input")
    for words, *arguments in (
        ("truncated", cut, "out.mp4"),
        ("lossless", clip, "out.mp4", "--crf", 0),
        ("mpegts", clip, "a.ts", "--codec", "vp9"),
    ):
        with pytest.raises(InvalidInput, match=words):
            encode(*arguments)
    assert sorted(tmp_path.iterdir()) == [cut, output]
    assert (output.read_text(), len(cut.read_bytes())) == ("an earlier encode", len(whole) // 2)


@pytest.mark.parametrize("name", ["encode", "reframe", "predict"])
def test_a_live_recording_is_kept_when_the_disk_fills(server, clip, tmp_path, name):
    source = ffmpeg("-stream_loop", 29, "-i", clip, "-c", "copy", tmp_path / "in.mkv")
    flags = "--live", "--server", server.address
    words = shlex.join(command(name, source, "-o", tmp_path / "a.mp4", *flags))
    result = subprocess.run(
        ["bash", "-c", f"ulimit -f 500; {words}"], capture_output=True, text=True
    )
    assert "Cannot write" in result.stderr
    with av.open(tmp_path / "a.mp4") as video:
        assert len(list(islice(video.decode(video=0), 30))) == 30


def test_cursors_steer_the_encode_and_wrong_ones_stop_it_at_once(encode, clip, tmp_path):
    rows = [f"{n / 10};{who};0,9;0,9" for n in range(15) for who in "abcdefgh"]
    (path := tmp_path / "a.csv").write_text("\n".join(["Time;Viewer;X;Y", *rows]))
    corners = [
        (shown(encode(clip, "a.mp4", "--crf", 30, *flags), (480, 270)) - shown(clip, (480, 270)))[
            :, 220:, 400:
        ].std()
        for flags in ((), ("--cursors", path))
    ]
    assert corners[1] < 0.9 * corners[0]
    path.write_text("time,viewer,x,y\n500,a,0,0")
    with pytest.raises(InvalidInput, match="miss"):
        encode(clip, "b.mp4", "--cursors", path)


def start_encoding(clip, folder, *flags):
    """An endless source, and an encoder that has begun to write."""
    sending = [tool("ffmpeg"), *"-v quiet -re -stream_loop -1 -i".split(), clip]
    sender = subprocess.Popen([*sending, *"-c copy -f mpegts -".split()], stdout=subprocess.PIPE)
    arguments = command("encode", "-", "-o", folder / "a.mkv", "--preset", "ultrafast", *flags)
    encoder = subprocess.Popen(arguments, stdin=sender.stdout, stderr=subprocess.PIPE, text=True)
    sender.stdout.close()
    until(lambda: written(folder) > 1000)
    return encoder


def written(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_stopping_the_encode_of_a_file_leaves_nothing(clip, tmp_path):
    encoder = start_encoding(clip, tmp_path)
    encoder.terminate()
    assert (encoder.wait(60), list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [])


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_a_live_encode_outlives_its_server_and_keeps_its_recording(clip, tmp_path, fault):
    with Server() as server:
        encoder = start_encoding(clip, tmp_path, "--live", "--server", server.address)
        server.process.send_signal(fault)
        assert "goes on without maps" in encoder.stderr.readline()
        for _ in range(2):
            size = written(tmp_path)
            until(lambda: written(tmp_path) > size)  # noqa: B023
        if fault == signal.SIGSTOP:
            server.process.send_signal(signal.SIGCONT)
            assert "The maps are back" in encoder.stderr.readline()
        time.sleep(0.2)
        encoder.terminate()
        encoder.wait(60)
    with av.open(tmp_path / "a.mkv") as video:
        frames = [(frame.time, plane(frame, 0).mean()) for frame in video.decode(video=0)]
        assert video.duration / 1e6 == pytest.approx(frames[-1][0], abs=0.1)
    assert len(frames) > 20
    assert np.diff([time_s for time_s, _ in frames]).max() < 0.11
