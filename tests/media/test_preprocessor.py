from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazecast_media.analysis.cuts import Change, CutDetector
from gazecast_media.analysis.preprocessor import Preprocessor
from gazecast_media.analysis.shrink import Shrinker
from gazecast_media.geometry import Geometry, Orientation
from gazecast_media.reading.clock import Clock

SIZES = [(320, 192), (384, 160), (192, 320)]


def watch(pictures):
    preprocessor = Preprocessor(SIZES)
    frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(p, np.uint8)) for p in pictures]
    return [
        preprocessor.process(f, Geometry((f.width, f.height)), i / 30) for i, f in enumerate(frames)
    ]


def where(sights, change):
    return [index for index, sight in enumerate(sights) if sight.change is change]


def test_cuts_are_found(pictures):
    assert where(watch(pictures), Change.CUT) == [15, 30]


@pytest.mark.parametrize("speed", [8, 24, 48])
def test_a_sudden_fast_pan_is_no_cut(pictures, speed):
    wide = np.hstack([pictures[0], pictures[20], pictures[40]])
    lefts = [0] * 4 + list(range(0, 900, speed))
    assert where(watch(wide[:, left : left + 480] for left in lefts), Change.CUT) == []


@pytest.mark.parametrize("gain", [90, 255])
def test_a_flash_is_no_cut(pictures, gain):
    shot = [(p + float(gain * (i in (5, 6)))).clip(0, 255) for i, p in enumerate(pictures[:15])]
    sights = watch(shot)
    assert where(sights, Change.FLASH) == [5, 6]
    assert where(sights, Change.CUT) == []


def test_light_that_stays_on_is_seen_again(pictures):
    sights = watch([(p + 90.0 * (i >= 3)).clip(0, 255) for i, p in enumerate(pictures[:15])])
    assert len(where(sights, Change.FLASH)) <= 4


def test_bars_are_left_out_and_the_inside_gets_its_own_shape(pictures):
    (sight,) = watch([np.pad(pictures[20][:, 160:320], [(0, 0), (160, 160), (0, 0)])])
    assert sight.bars == pytest.approx((1 / 3, 0), abs=0.006)
    assert sight.picture.luma.shape == (320, 192)


def test_bars_are_found_after_a_black_start_and_go_when_the_picture_fills_them(pictures):
    boxed = [np.pad(p[35:-35], [(35, 35), (0, 0), (0, 0)]) for p in pictures[15:20]]
    sights = watch([0 * pictures[0], *boxed, *pictures[30:]])
    assert sights[3].bars == pytest.approx((0, 35 / 270), abs=0.006)
    assert sights[-1].bars == (0, 0)


def test_a_lit_thing_on_a_black_ground_has_no_bars(pictures):
    y, x = np.ogrid[:270, :480]
    (sight,) = watch([pictures[0] * (np.hypot(x - 240, y - 135) < 100)[..., None]])
    assert sight.bars == (0, 0)


@given(st.lists(st.none() | st.floats(-1e5, 1e5) | st.sampled_from([0.0, 0.04, 0.08]), min_size=1))
def test_time_starts_at_zero_and_rises_whatever_the_timestamps(stamps):
    clock = Clock()
    times = [clock.tick(stamp) for stamp in stamps]
    assert times[0] == 0
    assert all(before < after for before, after in pairwise(times))


def test_one_repeated_timestamp_shifts_no_later_frame():
    clock = Clock(0.04)
    times = [clock.tick(7 + 0.04 * step) for step in (0, 1, 1, 2, 3)]
    assert times[-2:] == pytest.approx([0.08, 0.12])


@given(st.builds(Orientation, st.booleans(), st.booleans(), st.booleans()))
def test_an_orientation_can_be_undone(orientation):
    coded = np.arange(6).reshape(2, 3)
    assert (orientation.to_coded(orientation.to_displayed(coded)) == coded).all()
    assert Orientation.from_matrix(orientation.matrix) == orientation


@pytest.mark.parametrize("matrix", [0, 3, 4, 7, 8, 10, 14])
def test_a_rare_colour_matrix_is_shrunk_and_left_on_the_frame(pictures, matrix):
    video = av.VideoFrame.from_ndarray(pictures[0]).reformat(format="yuv420p")
    usual = Shrinker().shrink(video, Orientation(), 64, 32)
    video.colorspace = matrix
    assert (Shrinker().shrink(video, Orientation(), 64, 32).luma == usual.luma).all()
    assert video.colorspace == matrix


@pytest.mark.parametrize("stride", [2, 3, 4])
def test_frames_that_are_left_out_do_not_make_a_fast_pan_seem_calm(pictures, stride):
    """Or the pan's next surge would be taken for a cut."""
    usual = []
    for frames in (1, stride):
        detector = CutDetector()
        for n in range(0, 60, frames):
            luma = np.roll(pictures[0][40:232, 80:400, 1], 12 * n, 1)
            detector.update(luma, n / 25, frames, steady=True)
        usual.append(detector.usual)
    assert usual[1] == pytest.approx(usual[0], rel=0.15)


def test_a_surge_that_the_caller_saw_is_judged_though_the_gaps_hide_it(pictures):
    def verdict(picture, surged):
        detector = CutDetector(usual=60)
        detector.update(pictures[0][40:232, 80:400, 1], 0)
        return detector.update(picture[40:232, 80:400, 1], 0.04, surged=surged)

    other, panned = pictures[20], np.roll(pictures[0], 24, 1)
    verdicts = verdict(other, False), verdict(other, True), verdict(panned, True)
    assert verdicts == (Change.NONE, Change.CUT, Change.NONE)
