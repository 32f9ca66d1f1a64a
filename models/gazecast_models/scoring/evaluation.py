"""Every score of one clip or one still, with the centre prior's beside it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazecast_models.datasets import Clip, DatasetError, Still
from gazecast_models.scoring import congruency, grid, rules


@dataclass(frozen=True, slots=True)
class Answer:
    """A model's map of one frame, at any size and scale. aspect: the picture's width / height."""

    map: NDArray[Any]
    time_s: float
    cut: bool
    aspect: float


@dataclass(frozen=True, slots=True)
class Settings:
    """viewers: how many stand in for cursors, by the prior's rule; None for no such rule.

    every: score one in so many of the frames that count. windows: of the congruency, in frames.
    """

    viewers: int | None = None
    every: int = 1
    windows: Sequence[int] = congruency.WINDOWS


@dataclass(frozen=True, slots=True)
class Result:
    """A value for each scored frame of a clip, or the one of a still.

    scores: by (who, what), where who is "model", "centre_prior" or "congruency".
    cuts_s: where the shots after the first begin.
    """

    name: str
    frames: NDArray[np.intp]
    times_s: NDArray[np.float64]
    cuts_s: NDArray[np.float64]
    scores: dict[tuple[str, str], NDArray[np.float64]]


def clip_gaze(clip: Clip, viewers: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """The cursors and the truth, each [frame, viewer, 2]."""
    return _split(clip.xy, viewers, clip.name, clip.tracked)


def still_gaze(still: Still, viewers: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """The cursors and the truth, each [sample, viewer, 2]."""
    return _split(rules.as_tracks(still.gaze), viewers, str(still.image), _is_tracked(still))


def score_clip(clip: Clip, answers: Iterable[Answer], settings: Settings) -> Result:
    """Score the answers as they come, holding only a few maps at a time."""
    _, truth = clip_gaze(clip, settings.viewers)
    frames = np.flatnonzero(rules.scored_frames(truth, settings.every))
    if not len(frames):
        raise DatasetError(
            f"{clip.name} has nothing to score: no frame after the first {rules.SKIPPED_FRAMES} "
            f"has gaze from {rules.MIN_VIEWERS} viewers"
            + ("." if settings.viewers is None else " who are odd-numbered.")
        )
    wanted = set(frames.tolist())
    times_s, cuts_s = [], []

    def scored() -> Iterable[tuple[int, Answer]]:
        for index, answer in enumerate(answers):
            times_s.append(answer.time_s)
            if answer.cut:
                cuts_s.append(answer.time_s)
            if index in wanted:
                yield index, answer

    parts, aspect, waiting = [], 0.0, iter(scored())
    while some := list(islice(waiting, rules.FRAMES_AT_ONCE)):
        aspect = aspect or some[0][1].aspect
        maps = np.stack([answer.map for _, answer in some])
        parts.append(_beside_centre_prior(maps, truth[[index for index, _ in some]], aspect))
    if len(times_s) != len(truth):
        raise DatasetError(
            f"{clip.video} has {len(times_s)} frames and its gaze has {len(truth)}: "
            "they must match one to one."
        )
    scores = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    for window in settings.windows if clip.tracked else ():
        values = [congruency.around(truth, frame, window, aspect) for frame in frames.tolist()]
        scores["congruency", str(window)] = np.array(values)
    return Result(clip.name, frames, np.array(times_s)[frames], np.array(cuts_s), scores)


def score_still(still: Still, answer: Answer, settings: Settings) -> Result:
    _, truth = still_gaze(still, settings.viewers)
    if not grid.inside(truth).any():
        raise DatasetError(f"{still.image} has no gaze inside the picture to score against.")
    scores = _beside_centre_prior(answer.map[None], truth.reshape(1, -1, 2), answer.aspect)
    if _is_tracked(still):
        scores["congruency", "all"] = np.array([congruency.leave_one_out_nss(truth, answer.aspect)])
    return Result(still.name, np.zeros(1, np.intp), np.zeros(1), np.zeros(0), scores)


def _split(
    xy: NDArray[Any], viewers: int | None, name: str, tracked: bool
) -> tuple[NDArray[Any], NDArray[Any]]:
    if viewers is None:
        return xy[:, :0], xy
    if not tracked:
        raise DatasetError(
            f"The gaze of {name} does not say which viewer looked where, "
            "so no viewer can stand in for a cursor."
        )
    return rules.split_viewers(xy, viewers)


def _is_tracked(still: Still) -> bool:
    return bool((still.gaze[:, 2] >= 0).all())


def _beside_centre_prior(
    maps: NDArray[Any], xy: NDArray[Any], aspect: float
) -> dict[tuple[str, str], NDArray[np.float64]]:
    shape = grid.grid_shape(aspect)
    counts = grid.count(xy, shape)
    truth = grid.blur(counts)
    rivals = {
        "model": grid.resize(maps.astype(np.float32, copy=False), shape),
        "centre_prior": grid.centre_prior(shape),
    }
    return {
        (who, metric): rules.measure(metric, on_grid, counts, truth).astype(np.float64)
        for who, on_grid in rivals.items()
        for metric in rules.METRICS
    }
