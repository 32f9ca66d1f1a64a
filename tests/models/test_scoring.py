import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

from cli import assert_one_sentence, gazecast
from gazecast_models import datasets
from gazecast_models.scoring import congruency, grid, metrics, rules
from videos import ffmpeg

seeds = st.integers(0, 999).map(np.random.default_rng)


@given(seeds)
def test_the_truth_and_the_metrics_are_the_textbook_ones(random):
    xy, cells = random.random((30, 2)), random.random((90, 160)) ** 4 + 0.001
    counts = grid.count(xy, (90, 160))
    assert (counts == np.histogram2d(*xy.T[::-1], (90, 160), [(0, 1)] * 2)[0]).all()
    truth = grid.blur(counts)
    assert truth == pytest.approx(ndimage.gaussian_filter(counts, 4.8, mode="constant"), abs=1e-5)
    hits = np.repeat(np.arange(cells.size), counts.ravel().astype(int))
    assert metrics.cc(cells, truth) == pytest.approx(
        stats.pearsonr(cells.ravel(), truth.ravel())[0]
    )
    assert metrics.nss(cells, counts) == pytest.approx(stats.zscore(cells.ravel())[hits].mean())
    assert metrics.kld(cells, truth) == pytest.approx(
        stats.entropy(truth.ravel(), cells.ravel()), rel=1e-4
    )
    assert metrics.sim(cells, truth) == pytest.approx(
        np.minimum(cells / cells.sum(), truth / truth.sum()).sum()
    )


@given(seeds)
def test_congruency_is_leave_one_out_nss(random):
    xy = random.random((3, 5, 2))
    counts = grid.count(xy.swapaxes(0, 1), grid.grid_shape(1.5))
    plainly = metrics.nss(grid.blur(counts.sum(0) - counts), counts).mean()
    assert congruency.leave_one_out_nss(xy, 1.5) == pytest.approx(plainly, abs=1e-3)


def test_the_first_frames_and_those_with_few_viewers_are_not_scored():
    xy = np.full((14, 6, 2), 0.5)
    xy[12, :2] = np.nan
    assert np.flatnonzero(rules.scored_frames(xy)).tolist() == [10, 11, 13]


def evaluate(*arguments, tmp_path):
    result = gazecast("evaluate", *arguments, "--json", tmp_path / "scores.json")
    assert result.returncode == 0, result.stderr
    return json.loads((tmp_path / "scores.json").read_text())


def test_evaluate_scores_a_served_model(folder, gaze, clean, tmp_path):
    (shots := tmp_path / "shots.csv").write_text(
        "Clip;Start;Motion\ndemo;0;Zoom\ndemo.mp4;0,5;pan\ndemo;1;zoom\n"
    )
    report = evaluate(folder, "--shots", shots, "--plot", tmp_path / "a.png", tmp_path=tmp_path)
    mean = report["video"]["mean"]
    by_hand = rules.score_frames(np.stack([f.map for f in clean]), gaze, 16 / 9)
    assert mean["model"]["cc"] == pytest.approx(np.nanmean(by_hand["cc"]), abs=0.005)
    assert set(mean["model"]) == set(mean["centre_prior"]) == set(rules.METRICS)
    assert {k: row["frames"] for k, row in report["shots by motion"].items()} == {
        "pan": 15,
        "zoom": 20,
    }
    assert [row["frames"] for row in report["seconds since a cut"].values()] == [16, 19]
    assert report["stills"]["set"]["frames"] == 2
    assert Image.open(tmp_path / "a.png").width > 1000


@pytest.mark.parametrize("form", ["npz", "images", "video"])
def test_evaluate_scores_saved_maps(folder, gaze, tmp_path, form):
    truth = grid.blur(grid.count(gaze, (90, 160)))
    cells = (255 * truth / truth.max((1, 2), keepdims=True)).astype(np.uint8)
    (saved := tmp_path / "saved").mkdir()
    if form == "npz":
        np.savez(saved / "demo.npz", maps=cells)
    else:
        (images := (saved if form == "images" else tmp_path) / "demo").mkdir()
        for index, each in enumerate(cells):
            Image.fromarray(each).save(images / f"{index + 1}.png")
        if form == "video":
            ffmpeg("-i", images / "%d.png", "-pix_fmt", "yuv420p", "-crf", 5, saved / "demo.mp4")
    report = evaluate(folder, "--maps", saved, "--only", "video", tmp_path=tmp_path)
    assert report["video"]["mean"]["model"]["cc"] > 0.99


def test_too_few_saved_maps_are_refused(folder, tmp_path):
    np.savez(tmp_path / "demo.npz", maps=np.ones((40, 9, 16)))
    assert_one_sentence(gazecast("evaluate", folder, "--maps", tmp_path), "only 40 maps")


def test_dhf1ks_layout_is_read(clip, tmp_path):
    (tmp_path / "video").mkdir()
    ffmpeg("-i", clip, "-frames:v", 3, tmp_path / "video/001.AVI")
    (marks := tmp_path / "annotation/0001/fixation").mkdir(parents=True)
    for frame in range(3):
        picture = np.zeros((36, 64), np.uint8)
        picture[9, 16 * frame] = 255
        Image.fromarray(picture).save(marks / f"{frame + 1:04}.png")
    (found,) = datasets.clips(tmp_path)
    assert found.xy[:, 0] == pytest.approx(
        np.array([[0.5, 9.5], [16.5, 9.5], [32.5, 9.5]]) / [64, 36]
    )
