from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazecast import InvalidInput, Saliency
from gazecast.retarget import Planner, crop_path, parse_aspect

HD = (1920, 1080)


def saliency(index, cells, size=HD, cut=False, time=None):
    time = index / 30 if time is None else time
    return Saliency(
        index, time, cells, 1, None, Fraction(1), size, (0, 0, 1, 1), cut, False, 0, 0, 0, 0
    )


def spots(*places):
    y, x = (np.mgrid[:45, :80] + 0.5) / [[[45]], [[80]]]
    return sum(np.exp(-((x - a) ** 2 + (y - b) ** 2 / 3) / 0.002) for a, b in places)


def middles(boxes):
    return np.array([(box.x + box.width / 2) / HD[0] for box in boxes])


modes = pytest.mark.parametrize("lookahead_s", [None, 0.5])


@given(
    size=st.tuples(st.integers(1, 4000), st.integers(1, 4000)),
    aspect=st.floats(0.05, 20),
    shape=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    zoom=st.sampled_from([1, 1, 1.5, 8]),
    lookahead_s=st.sampled_from([None, 0, 0.5]),
    steps=st.lists(
        st.tuples(st.sampled_from([0.01, 0.04, 9]), st.integers(0, 3), st.booleans()),
        min_size=1,
        max_size=12,
    ),
)
def test_boxes_are_inside_have_the_ratio_and_come_one_a_frame(
    size, aspect, shape, zoom, lookahead_s, steps
):
    random, times = np.random.default_rng(0), np.cumsum([step[0] for step in steps])
    maps = [np.zeros(shape), np.ones(shape), random.random(shape) ** 99, random.random(shape)]
    frames = [
        saliency(i, maps[kind], size, cut, times[i]) for i, (_, kind, cut) in enumerate(steps)
    ]
    boxes = list(crop_path(frames, aspect, zoom=zoom, lookahead_s=lookahead_s))
    assert [(box.frame, box.time) for box in boxes] == [(f.index, f.time) for f in frames]
    for box in boxes:
        assert 0 <= box.x <= size[0] - box.width and 0 <= box.y <= size[1] - box.height
        assert box.x % 2 == box.y % 2 == 0
        if min(box.width, box.height) > 2:
            assert box.width % 2 == box.height % 2 == 0
            assert abs(box.width - box.height * aspect) <= 1.001 * (1 + aspect)
            assert zoom > 1 or box.width >= size[0] - 1 or box.height >= size[1] - 1


@modes
def test_a_subject_that_fidgets_gets_a_still_window(lookahead_s):
    frames = [saliency(i, spots((0.7 + 0.02 * np.sin(i / 9), 0.4))) for i in range(300)]
    (middle,) = set(middles(crop_path(frames, "9:16", lookahead_s=lookahead_s)))
    assert middle == pytest.approx(0.7, abs=0.06)


@modes
def test_a_walker_is_followed_smoothly(lookahead_s):
    walk = np.linspace(0.15, 0.85, 180)
    path = middles(
        crop_path(
            [saliency(i, spots((x, 0.5))) for i, x in enumerate(walk)],
            "9:16",
            lookahead_s=lookahead_s,
        )
    )
    assert abs(path - walk).max() < 608 / 1920 / 2 - 0.01
    assert np.diff(path).min() >= 0
    assert abs(np.diff(path, 2)).max() * HD[0] <= 8


@modes
def test_the_window_jumps_at_a_cut_and_pans_without_one(lookahead_s):
    def path(cut):
        frames = [
            saliency(i, spots((0.2 if i < 90 else 0.8, 0.5)), cut=cut and i == 90)
            for i in range(270)
        ]
        return middles(crop_path(frames, "9:16", lookahead_s=lookahead_s))

    assert np.flatnonzero(np.diff(path(True))).tolist() == [89]
    assert path(False)[-1] > 0.7
    assert abs(np.diff(path(False))).max() * 30 < 0.5


@pytest.mark.parametrize("zoom", [1, 3])
def test_of_two_subjects_far_apart_one_is_chosen(zoom):
    two = (0.15, 0.2), (0.85, 0.8)
    for box in crop_path([saliency(i, spots(*two)) for i in range(30)], "9:16", zoom=zoom):
        held = [
            box.x < x * HD[0] < box.x + box.width and box.y < y * HD[1] < box.y + box.height
            for x, y in two
        ]
        assert held.count(True) == 1


def test_a_tall_video_is_cut_to_a_wide_one():
    (box,) = crop_path([saliency(0, spots((0.2, 0.5)).T, (1080, 1920))], "16:9")
    assert (box.x, box.width, box.height) == (0, 1080, 608)
    assert box.y + 304 == pytest.approx(0.2 * 1920, abs=608 / 4)


def test_only_a_shot_that_no_window_holds_is_padded():
    crowd, one = spots((0.1, 0.5), (0.5, 0.5), (0.9, 0.5)), spots((0.3, 0.5))
    frames = [saliency(i, crowd if i < 9 else one, cut=i == 9) for i in range(18)]
    assert [box.width for box in crop_path(frames, "9:16", pad=True)] == [1920] * 9 + [608] * 9


@pytest.mark.parametrize("lookahead_s", [0, 0.2, 0.5])
def test_live_boxes_trail_by_no_more_than_the_look_ahead(lookahead_s):
    planner = Planner("1:1", lookahead_s=lookahead_s)
    for index in range(60):
        for box in planner.push(saliency(index, spots((0.5, 0.5)))):
            assert index / 30 - box.time <= lookahead_s + 1e-9
    assert len(planner.finish()) <= lookahead_s * 30


def test_one_long_shot_is_settled_as_it_goes_and_never_jumps():
    planner, sides = Planner("9:16"), [spots((0.2, 0.5)), spots((0.8, 0.5))]
    boxes = [
        box
        for i in range(1500)
        for box in planner.push(saliency(i, sides[i // 110 % 2], time=i / 10))
    ]
    assert len(boxes) >= 900
    assert 0 < max(abs(b.x - a.x) for a, b in pairwise(boxes)) < 0.05 * HD[0]


@pytest.mark.parametrize(
    "text", ["9:16", "9x16", "9/16", " 9 : 16 ", "0.5625", "0,5625", "1080:1920"]
)
def test_a_ratio_may_be_written_many_ways(text):
    assert parse_aspect(text) == Fraction(9, 16)


@pytest.mark.parametrize(
    "text", ["0:16", "9:0", "-9:-16", "tall", "", "nan", "inf:inf", "1:2:3", "916"]
)
def test_a_ratio_that_makes_no_sense_is_refused(text):
    with pytest.raises(InvalidInput, match="not an aspect ratio"):
        parse_aspect(text)
