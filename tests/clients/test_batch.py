import shutil

import av
import numpy as np
import pytest

from cli import assert_one_sentence, gazecast
from gazecast_bench.processes import free_port
from servers import Server


@pytest.fixture
def footage(clip, tmp_path):
    (tmp_path / "in/day 2").mkdir(parents=True)
    for name in ("a.mp4", "b.MOV", "day 2/a.mp4", ".hidden.mp4", "notes.txt"):
        shutil.copy(clip, tmp_path / "in" / name)
    return tmp_path / "in"


def test_a_folder_is_spread_over_servers_and_one_summary_says_what_failed(
    footage, server, tmp_path
):
    (footage / "broken.mp4").write_text("not a video")
    with Server("--max-streams", 1) as other:
        servers = f"{other.address},127.0.0.1:{free_port()},{server.address}"
        before = server.metric("gazecast_frames_total")
        result = gazecast("predict", footage, "-o", tmp_path / "out", "--server", servers)
        done = (
            other.metric("gazecast_frames_total"),
            server.metric("gazecast_frames_total") - before,
        )
    assert (result.returncode, sum(done), all(done)) == (1, 3 * 45, True)
    assert "3 written, 0 already done, 1 failed" in result.stderr
    assert "broken.mp4 is not a video" in result.stderr
    for name in ("a", "b", "day 2/a"):
        assert np.load(tmp_path / "out" / f"{name}.npz")["maps"].shape == (45, 90, 160)


def test_only_what_has_changed_is_done_again(footage, server):
    def run(*flags):
        common = "--preset", "ultrafast", "--server", server.address
        return gazecast("encode", footage, "-o", footage / "small", *common, *flags).stderr

    assert "3 written, 0 already" in run()
    (footage / "a.mp4").touch()
    (footage / "small/b.mp4").unlink()
    assert "2 written, 1 already" in run()
    assert "3 written, 0 already" in run("--crf", 30)
    with av.open(footage / "small/day 2/a.mp4") as video:
        assert video.streams.video[0].frames == 45


def test_no_output_takes_the_place_of_an_input_or_of_another(footage, clip, tmp_path):
    shutil.copy(clip, footage / "b.mkv")
    result = gazecast("encode", footage, "-o", footage, "--strength", 0)
    assert "0 written, 0 already done, 4 failed" in result.stderr
    assert (footage / "a.mp4").read_bytes() == clip.read_bytes()
    assert_one_sentence(gazecast("predict", clip, clip, "-o", tmp_path / "a.npz"), "a folder")
