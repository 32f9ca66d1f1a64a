import json
import socket
import subprocess
import time
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

import gazecast
from cli import command, in_process
from gazecast.retarget import boxes
from gazecast_media.reading.side_data import side_data
from gazecast_media.writing.writer import VideoWriter
from servers import Server
from videos import ffmpeg, rotated, tool

pytestmark = pytest.mark.filterwarnings("ignore:The shot at")


@pytest.fixture
def reframe(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: in_process("reframe", *arguments, "--server", server.address)


@pytest.fixture
def piped(server, tmp_path):
    def piped(data, *arguments):
        line = command("reframe", "-", *arguments, "--server", server.address)
        return subprocess.run(line, input=data, cwd=tmp_path, capture_output=True, timeout=300)

    return piped


def frames(path):
    with av.open(path) as video:
        return [(f.time, f.to_ndarray(format="gray").astype(float)) for f in video.decode(video=0)]


def beep_s(path):
    with av.open(path) as sound:
        for frame in sound.decode(audio=0):
            samples = abs(frame.to_ndarray().astype(float)).max(0)
            if samples.max() > (0.05 if "flt" in frame.format.name else 1000):
                return frame.time + (samples > samples.max() / 2).argmax() / frame.rate
    return None


def assert_shows(output, source, windows):
    for (_, got), (_, whole), box in zip(frames(output), frames(source), windows, strict=True):
        assert abs(got - whole[box.y : box.y + box.height, box.x : box.x + box.width]).mean() < 3


BEEP = ["-f", "lavfi", "-i", "aevalsrc='sin(3000*t)*gte(t,0.7)':d=1.5:s=48000"]


def test_the_video_shows_its_boxes_and_ffmpeg_can_follow_the_script(reframe, clip, tmp_path):
    reframe(clip, "-o", "a.mp4", "--boxes", "a.csv", "--script", "a.cmd", "--preview", "p.mp4")
    windows = boxes.read(tmp_path / "a.csv")
    assert {(box.width, box.height) for box in windows} == {(152, 270)}
    assert len({box.x for box in windows}) > 1
    assert_shows(tmp_path / "a.mp4", clip, windows)
    graph = (
        (tmp_path / "a.cmd").read_text().split()[5].replace("THIS_FILE", str(tmp_path / "a.cmd"))
    )
    assert_shows(ffmpeg("-i", clip, "-vf", graph, "-crf", 10, tmp_path / "b.mp4"), clip, windows)
    share = frames(tmp_path / "p.mp4")[0][1].mean(0) / frames(clip)[0][1].mean(0)
    assert np.count_nonzero(share > 0.8) == pytest.approx(152, abs=4)


def test_several_ratios_and_a_size_in_one_pass(reframe, clip, tmp_path):
    reframe(clip, *"-o a.mkv --aspect 9:16 --aspect 1:1 --aspect 21:9 --size 320".split())
    shapes = {path.name: frames(path)[0][1].shape for path in tmp_path.iterdir()}
    assert shapes == {"a-9x16.mkv": (320, 180), "a-1x1.mkv": (320, 320), "a-7x3.mkv": (138, 320)}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rotated.mp4", "-vf transpose=1 -c:a aac"),
        ("anamorphic.mkv", "-vf scale=360:270,setsar=4/3 -c:a flac"),
        ("variable.mp4", "-vf select='mod(n,5)+not(n)' -fps_mode vfr -c:a aac"),
        ("late.ts", "-output_ts_offset 900 -c:a aac"),
        ("pcm.avi", "-c:v libx264 -c:a pcm_u8"),
        (
            "deep.mkv",
            "-vf setparams=color_trc=18 -pix_fmt yuv422p10le -color_trc arib-std-b67 -c:a libopus",
        ),
    ],
)
def test_it_comes_out_upright_undistorted_and_in_sync(reframe, clip, tmp_path, name, options):
    source = ffmpeg(
        "-i", clip, *BEEP, "-crf", 10, "-preset", "superfast", *options.split(), tmp_path / name
    )
    if name == "rotated.mp4":
        source = rotated(source, tmp_path / "b.mp4")
    reframe(source, "-o", "a.mp4", "--boxes", "a.csv", "--crf", 12, "--no-pad")
    as_shown = "-an -vf scale=480:270 -fps_mode vfr -c:v rawvideo -pix_fmt yuv420p".split()
    shown = ffmpeg("-i", source, *as_shown, tmp_path / "shown.nut")
    assert_shows(tmp_path / "a.mp4", shown, boxes.read(tmp_path / "a.csv"))
    times, before = ([time for time, _ in frames(path)] for path in (tmp_path / "a.mp4", shown))
    assert np.diff(times) == pytest.approx(np.diff(before), abs=0.002)
    assert beep_s(tmp_path / "a.mp4") - times[0] == pytest.approx(0.7, abs=0.025)
    with av.open(tmp_path / "a.mp4") as video:
        first = next(video.decode(video=0))
    assert (first.format.name == "yuv420p10le") == (first.color_trc == 18) == (name == "deep.mkv")


def test_edited_boxes_are_rendered_and_another_shape_is_padded(reframe, clip, tmp_path):
    rows = [f"{i};0,0;{4 * i};20;90;160" for i in range(44)] + ["44;0;0;0;480;270"]
    (tmp_path / "a.csv").write_text(
        "\ufeffFrame;Time;X;Y;Width;Height\r\n" + "\r\n".join(rows[::-1])
    )
    reframe(clip, "-o", "a.mp4", "--from-boxes", "a.csv", "--size", "90x160")
    got, whole = frames(tmp_path / "a.mp4"), frames(clip)
    assert abs(got[9][1] - whole[9][1][20:180, 36:126]).mean() < 3
    assert got[44][1][56:104].mean() == pytest.approx(whole[44][1].mean(), abs=4)
    assert 0 < got[44][1][:50].mean() < 0.7 * whole[44][1].mean()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("\n7,0,8,", "\n7,0,400,", "frame 7 leaves the 480x270"),
        ("\n7,0,8,", "\n7,0,abc,", "line 9: x is 'abc'"),
        ("\n7,0,8,", "\n7,0,nan,", "line 9"),
        ("\n7,", "\n6,", "frame 6 already"),
        ("\n7,", "\n45,", "no box for frame 7"),
        ("\n44,0,8,0,152,270", "", "video goes on"),
        ("width", "w", "no column named width"),
    ],
)
def test_a_damaged_boxes_file_names_its_cause(reframe, clip, tmp_path, old, new, cause):
    text = "frame,time,x,y,width,height" + "".join(f"\n{i},0,8,0,152,270" for i in range(45))
    (tmp_path / "a.csv").write_text(text.replace(old, new))
    with pytest.raises(gazecast.InvalidInput, match=cause):
        reframe(clip, "-o", "a.mp4", "--from-boxes", "a.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o a.mp4 --aspect 0:1", "not an aspect ratio"),
        ("-o a.mp4 --aspect 1:1 --size 90x160", "another ratio"),
        ("-o a.gif", "must end in"),
        ("-o a.mp4 --preview a.mp4", "same name"),
        ("", "something to write"),
        ("--boxes x.fcpxml", "--boxes writes CSV, not .fcpxml: use --timeline"),
        ("--boxes x.json", "use --plan"),
        ("--plan x.csv", "must end in .json"),
        ("--timeline x.edl", "must end in .xml"),
        ("-o a.mp4 --from-plan none.json", "none.json: it cannot be read"),
        ("-o a.mp4 --from-plan a.json --zoom 2", "leave out --zoom"),
        ("-o a.mp4 --keep 1,2,3", "X,Y,W,H"),
        ("-o a.mp4 --keep 400,0,100,50", "leaves the 480x270 picture"),
        ("-o a.mp4 --keep 0,0,300,50 --no-pad", "does not fit"),
        ("--script a.cmd --layout stack", "one window"),
        ("-o a.jpg --plan a.json", "thumbnail"),
    ],
)
def test_a_wrong_option_names_its_cause(reframe, clip, tmp_path, arguments, cause):
    with pytest.raises(gazecast.InvalidInput, match=cause):
        reframe(clip, *arguments.split())
    assert not list(tmp_path.iterdir())


def test_live_from_a_pipe_to_a_pipe(piped, clip, tmp_path):
    data = ffmpeg("-i", clip, *BEEP, "-c:v", "copy", "-c:a", "aac", tmp_path / "in.ts").read_bytes()
    result = piped(data, "-o", "-", "--live", "--boxes", "a.csv", "--no-pad")
    (output := tmp_path / "out.ts").write_bytes(result.stdout)
    assert_shows(output, clip, boxes.read(tmp_path / "a.csv"))
    assert beep_s(output) - frames(output)[0][0] == pytest.approx(0.7, abs=0.025)


def test_a_lost_live_source_keeps_what_was_recorded(piped, clip, tmp_path):
    data = ffmpeg("-i", clip, "-c", "copy", tmp_path / "in.mkv").read_bytes()
    result = piped(data[: len(data) * 3 // 4], "-o", "a.mp4", "--live")
    assert (result.returncode, b"truncated" in result.stderr) == (1, True)
    assert len(frames(tmp_path / "a.mp4")) >= 15


def test_live_to_a_url(server, clip, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        send = [tool("ffmpeg"), "-v", "error", "-re", "-i", clip, *"-c copy -f matroska -".split()]
        with (
            subprocess.Popen(send, stdout=subprocess.PIPE) as sender,
            subprocess.Popen(
                command("reframe", "-", "-o", url, "--live", "--server", server.address),
                stdin=sender.stdout,
            ) as process,
            listener.accept()[0] as connection,
        ):
            (tmp_path / "a.ts").write_bytes(connection.makefile("rb").read())
    assert process.returncode == 0
    assert [picture.shape for _, picture in frames(tmp_path / "a.ts")] == [(270, 152)] * 45


def pixels(path):
    return np.array([picture for _, picture in frames(path)])


@pytest.mark.parametrize("flags", ["", "--zoom 1.5 --size 320", "--live --aspect 1:1 --pad"])
def test_a_plan_rendered_again_gives_the_same_video(reframe, clip, tmp_path, flags):
    uneven = "-vf select='mod(n,5)+not(n)' -fps_mode vfr -preset ultrafast".split()
    source = ffmpeg("-r", "30000/1001", "-i", clip, *uneven, tmp_path / "in.ts")
    reframe(source, "-o", "a.mp4", "--plan", "a.json", "--crf", 0, *flags.split())
    reframe(source, "-o", "b.mp4", "--from-plan", "a.json", "--plan", "b.json", "--crf", 0)
    assert np.array_equal(pixels("a.mp4"), pixels("b.mp4"))
    assert len(json.loads((tmp_path / "a.json").read_text())["shots"]) >= 3


def write_plan(folder, *shots, picture=(480, 270), end=1.5):
    starts = [number / 2 for number in range(len(shots))]
    timed = [
        {"start": start, "end": until} | shot
        for shot, start, until in zip(shots, starts, [*starts[1:], end], strict=True)
    ]
    plan = {"version": 1, "picture": picture, "aspect": "9:16", "size": [152, 270], "shots": timed}
    (folder / "plan.json").write_text(json.dumps(plan))
    return folder / "plan.json"


def scaled(picture, box, size):
    part = Image.fromarray(picture.astype(np.uint8)).crop(
        (*box[:2], *np.add(box[:2], box[2:]).tolist())
    )
    return np.asarray(part.resize(size, Image.Resampling.BICUBIC), float)


def test_each_layout_is_drawn_and_a_caption_leaves_no_copy_behind(reframe, clip, tmp_path):
    letters = "geq=lum='if(between(Y,222,245),if(mod(floor(X/12),2),235,16),p(X,Y))':cb=128:cr=128"
    source = ffmpeg("-i", clip, "-vf", letters, "-c:v", "ffv1", tmp_path / "in.mkv")
    window, top, bottom = [160, 0, 152, 270], [0, 0, 226, 200], [240, 10, 226, 200]
    caption = {"start": 1, "end": 1.5, "box": [12, 220, 456, 30]}
    plan = write_plan(
        tmp_path,
        {"layout": "fit"},
        {
            "layout": "stack",
            "keyframes": [{"time": 0.5, "box": window, "top": top, "bottom": bottom}],
        },
        {"layout": "crop", "keyframes": [{"time": 1, "box": window}], "captions": [caption]},
    )
    with pytest.warns(UserWarning, match="The shot at 0.00 s .*cannot be one box.*--plan"):
        reframe(source, "-o", "a.mp4", "--from-plan", plan, "--crf", 0, "--boxes", "a.csv")
    got, whole = pixels("a.mp4"), pixels(source)
    for drawn, wanted in [
        (got[14, 92:178], scaled(whole[14], (0, 0, 480, 270), (152, 86))),
        (got[15, :134], scaled(whole[15], top, (152, 134))),
        (got[29, 134:], scaled(whole[29], bottom, (152, 136))),
        (got[30, :220], whole[30, :220, 160:312]),
        (got[30, 230:240], scaled(whole[30], caption["box"], (152, 10))),
    ]:
        assert abs(drawn - wanted).mean() < 4
    assert abs(np.diff(got[30, np.r_[220:230, 240:250]])).max() < 10


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"end": 1}, "shot 1: it ends at 1.0 s, and the video goes on"),
        ({"end": 60}, "shot 1: it ends at 60.0 s, and the video at 1.5 s"),
        (
            {"picture": (640, 360)},
            "shot 1: it is for a 640x360 picture, and the video's is 480x270",
        ),
    ],
)
def test_a_plan_for_another_video_is_refused(reframe, clip, tmp_path, change, cause):
    plan = write_plan(tmp_path, {"layout": "fit"}, **change)
    with pytest.raises(gazecast.InvalidInput, match=cause):
        reframe(clip, "-o", "a.mp4", "--from-plan", plan)
    assert list(tmp_path.iterdir()) == [plan]


def test_a_boxes_file_of_version_0_1_opens_and_gives_the_size_of_a_direct_run(reframe, tmp_path):
    (tmp_path / "a.csv").write_text(
        "frame,time,x,y,width,height\n0,0.000000,656,0,608,1080\n1,0.040000,0,0,1920,1080\n"
    )
    source = ffmpeg(*"-f lavfi -i testsrc2=1920x1080:d=0.08 -preset ultrafast".split(), "in.mp4")
    reframe(source, *"-o a.mp4 --from-boxes a.csv --size 1920 --preset ultrafast".split())
    assert pixels("a.mp4").shape == (2, 1920, 1080)


def test_a_timeline_has_the_sources_timecode_rate_and_sound(reframe, clip, tmp_path):
    coded = "-preset ultrafast -ac 2 -timecode 01:00:00;00".split()
    source = ffmpeg("-r", "30000/1001", "-i", clip, *BEEP, *coded, tmp_path / "in.mov")
    reframe(source, "--timeline", "a.fcpxml", "--plan", "a.json")
    reframe(source, "--timeline", "a.xml", "--from-plan", "a.json")
    asset = ElementTree.parse("a.fcpxml").find("resources/asset").attrib
    assert (asset["src"], asset["audioChannels"]) == (source.resolve().as_uri(), "2")
    assert (asset["start"], asset["duration"]) == (f"{107892 * 1001}/30000s", "45045/30000s")
    sequence = ElementTree.parse("a.xml").find("sequence")
    assert [sequence.findtext(f"rate/{tag}") for tag in ("timebase", "ntsc")] == ["30", "TRUE"]
    assert [e.text for e in sequence.findall("media/video/track[1]/clipitem/end")][-1] == "45"
    assert sequence.findtext("media/audio/track/clipitem/end") == "45"


def test_a_photo_keeps_its_pixels_and_profile_and_loses_its_rotation_and_place(
    reframe, pictures, tmp_path
):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[0x0112], exif[0x8825] = 6, {1: "N", 2: (52.0, 1.0, 2.0)}
    Image.fromarray(pictures[5]).rotate(90, expand=True).save(
        "in.png", exif=exif, icc_profile=profile
    )
    reframe("in.png", *"-o a.png --aspect 1:1 --boxes a.csv --no-pad".split())
    reframe("in.png", *"-o a.jpg --size 301x169".split())
    (box,) = boxes.read(tmp_path / "a.csv")
    with Image.open("a.png") as png, Image.open("a.jpg") as jpeg:
        assert np.array_equal(ImageOps.exif_transpose(png), pictures[5][:, box.x : box.x + 270])
        assert (jpeg.size, dict(png.getexif()), dict(jpeg.getexif())) == ((301, 169), {}, {})
        assert png.info["icc_profile"] == jpeg.info["icc_profile"] == profile
        assert np.mean(jpeg, (0, 1)) == pytest.approx(pictures[5].mean((0, 1)), abs=3)


def test_a_transparent_photo_stays_so_or_goes_over_black(reframe):
    Image.new("RGBA", (64, 48), (200, 100, 0, 128)).save("in.png")
    for name, colour in ("a.png", (200, 100, 0, 128)), ("a.jpg", (100, 50, 0)):
        reframe("in.png", "-o", name)
        with Image.open(name) as image:
            assert image.getpixel((9, 9)) == pytest.approx(colour, abs=3)


def test_a_thumbnail_is_from_a_frame_that_is_sharp_and_lit(reframe, clip, tmp_path):
    spoiled = "trim=end_frame=1,loop=44:1,setpts=N/30/TB,fade=in:0:15,gblur=4:enable='gte(n,27)'"
    source = ffmpeg("-i", clip, "-vf", spoiled, "-c:v", "ffv1", tmp_path / "in.mkv")
    reframe(source, *"-o a.png --aspect 4:5 --boxes a.csv --no-pad".split())
    frame, _, x, *_ = (tmp_path / "a.csv").read_text().split()[1].split(",")
    assert 15 <= int(frame) < 27
    with av.open(source) as video, Image.open("a.png") as image:
        whole = list(video.decode())[int(frame)].to_ndarray(format="rgb24").astype(float)
        assert abs(image - whole[:, int(x) : int(x) + 216]).mean() < 3


def test_many_files_give_photos_for_photos_and_videos_for_videos(reframe, clip, pictures, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/talk.mp4").write_bytes(clip.read_bytes())
    for name in ("a.png", "b.jpg", "c.bmp"):
        Image.fromarray(pictures[0]).save(f"in/{name}")
    reframe("in", "-o", "out", "--aspect", "1:1")
    shapes = {path.name: pixels(path).shape for path in (tmp_path / "out").glob("[!.]*")}
    assert shapes == dict.fromkeys(("a.png", "b.jpg", "c.jpg"), (1, 270, 270)) | {
        "talk.mp4": (45, 270, 270)
    }


def test_the_encoder_takes_the_settings_of_encode(reframe, clip):
    reframe(clip, *"-o a.mp4 --codec hevc --keyint 0.4 --maxrate 300k --preset ultrafast".split())
    with av.open("a.mp4") as video:
        keys = [number for number, frame in enumerate(video.decode()) if frame.key_frame]
        assert (video.streams.video[0].codec_context.name, keys) == ("hevc", [0, 12, 24, 36])


def first_frame(path):
    with av.open(path) as video:
        return next(video.decode(video=0))


def test_interlaced_video_comes_out_without_combing(reframe):
    fields = "-f lavfi -i testsrc2=320x180:r=50:d=0.4,scroll=h=0.02,interlace=lowpass=0"
    source = ffmpeg(*fields.split(), *"-flags +ildct+ilme -c:v mpeg2video -q:v 2".split(), "in.ts")
    reframe(source, *"-o a.mp4 --aspect 16:9 --crf 10".split())
    before, after = (abs(np.diff(pixels(path), 2, 1)).mean() for path in (source, "a.mp4"))
    assert after < before / 3


def test_hdr10_keeps_its_mastering_data(reframe):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    tags = "colorprim=bt2020:transfer=smpte2084:colormatrix=bt2020nc:log-level=none"
    coded = "-f lavfi -i testsrc2=128x72:d=0.2 -pix_fmt yuv420p10le -c:v libx265 -x265-params"
    source = ffmpeg(*coded.split(), f"{tags}:master-display={display}:max-cll=1000,400", "in.mkv")
    reframe(source, "-o", "a.mp4")
    before, after = first_frame(source), first_frame("a.mp4")
    assert (after.format.name, after.color_trc) == ("yuv420p10le", 16)
    for kind in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(side_data(after, kind)) == bytes(side_data(before, kind))


def test_untagged_sd_keeps_its_colours_at_an_hd_size(reframe):
    source = ffmpeg(*"-f lavfi -i color=0x20c040:720x576:d=0.08".split(), "in.mp4")
    reframe(source, *"-o a.mp4 --size 1920 --preset ultrafast".split())
    shown = first_frame("a.mp4")
    assert (shown.height, shown.colorspace) == (1920, 6)
    assert shown.to_ndarray(format="rgb24")[900, 500] == pytest.approx((32, 192, 64), abs=4)


def test_closed_captions_in_the_video_are_kept(reframe, tmp_path):
    coded = "-f lavfi -i testsrc2=128x72:d=0.2 -bf 0 -x264-params aud=1:slices=1"
    stream, delimiter = (
        ffmpeg(*coded.split(), tmp_path / "plain.h264").read_bytes(),
        b"\0\0\0\1\x09",
    )
    texts, data = [b"\xfc\xc1" + bytes([0xC2 + n]) for n in range(5)], b""
    for text, unit in zip(texts, stream.split(delimiter)[1:], strict=True):
        payload = b"\xb5\0\x31GA94\3\xc1\xff" + text + b"\xff"
        sei, at = b"\0\0\1\6\4" + bytes([len(payload)]) + payload + b"\x80", unit.rindex(b"\0\0\1")
        data += delimiter + unit[:at] + sei + unit[at:]
    (tmp_path / "in.h264").write_bytes(data)
    reframe("in.h264", *"-o a.mp4 --boxes a.csv --no-pad --crf 5".split())
    with av.open("a.mp4") as video:
        assert [bytes(side_data(frame, "A53_CC")) for frame in video.decode()] == texts
    assert_shows("a.mp4", "in.h264", boxes.read(tmp_path / "a.csv"))


def test_a_render_may_be_slower_than_the_servers_idle_timeout(clip, tmp_path, monkeypatch):
    write = VideoWriter.write

    def slowly(self, *frame):
        time.sleep(3 * (self.count == 1))
        write(self, *frame)

    monkeypatch.setattr(VideoWriter, "write", slowly)
    with Server("--idle-timeout-s", 2) as server, gazecast.Client(server.address) as client:
        for live in (False, True):
            gazecast.reframe(clip, output := tmp_path / f"{live}.mp4", client=client, live=live)
            assert len(frames(output)) == 45
