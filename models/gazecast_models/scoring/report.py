"""Results gathered into tables. A row is the mean over frames, and then over clips or stills."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazecast_models.scoring import rules
from gazecast_models.scoring.evaluation import Result
from gazecast_models.scoring.shots import Shot, label_frames

SINCE_CUT = "seconds since a cut"
MEAN = "mean"
_EDGES_S = (0, 0.25, 0.5, 1, 2, 4, 8, np.inf)
_HEADINGS = {"auc_judd": "AUC-J", "auc_borji": "AUC-B"}

Row = dict[str, Any]
"""`frames`, and for "model", "centre_prior" and "congruency" a score by name."""
Report = dict[str, dict[str, Row]]
"""Rows by name, in tables by name."""


def gather(
    clips: Sequence[Result],
    stills: Mapping[str, Sequence[Result]],
    shots: Mapping[str, list[Shot]],
) -> Report:
    report: Report = {}
    if clips:
        report["video"] = {clip.name: _row([clip]) for clip in clips} | {MEAN: _row(clips)}
        names = [
            f"{a:g} to {b:g}" if b < np.inf else f"{a:g} or more" for a, b in pairwise(_EDGES_S)
        ]
        bins = [np.array(names)[np.digitize(_since_cut_s(clip), _EDGES_S) - 1] for clip in clips]
        report[SINCE_CUT] = _grouped(clips, bins, names)
    for kind in dict.fromkeys(k for each in shots.values() for shot in each for k in shot.labels):
        labels = [label_frames(shots.get(clip.name, []), kind, clip.times_s) for clip in clips]
        found = sorted({str(label) for each in labels for label in each} - {""})
        report[f"shots by {kind}"] = _grouped(clips, labels, found)
    if stills:
        report["stills"] = {name: _row(results) for name, results in stills.items()}
    return report


def as_text(report: Report) -> str:
    """Each score is followed by the centre prior's, in brackets."""
    lines = []
    for title, rows in report.items():
        windows = list(dict.fromkeys(w for row in rows.values() for w in row.get("congruency", {})))
        headings = [_HEADINGS.get(metric, metric.upper()) for metric in rules.METRICS]
        cells = [[title, "frames", *headings, *(f"IOC {window}" for window in windows)]]
        for name, row in rows.items():
            pairs = [f"{row['model'][m]:.3f} ({row['centre_prior'][m]:.3f})" for m in rules.METRICS]
            agreement = [row.get("congruency", {}).get(window) for window in windows]
            cells.append(
                [name, str(row["frames"]), *pairs, *(f"{a:.2f}" if a else "-" for a in agreement)]
            )
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines += ["  ".join([r[0].ljust(first), *map(str.rjust, r[1:], widths)]) for r in cells] + [
            ""
        ]
    legend = (
        "In brackets: the centre prior. IOC: how well viewers predict each other (NSS), by window."
    )
    return "\n".join([*lines, legend])


def _since_cut_s(clip: Result) -> NDArray[np.float64]:
    starts_s = np.append(0, clip.cuts_s)
    return np.asarray(clip.times_s - starts_s[np.searchsorted(starts_s, clip.times_s, "right") - 1])


def _grouped(
    clips: Sequence[Result], labels: Sequence[NDArray[Any]], names: Sequence[str]
) -> dict[str, Row]:
    rows = {name: _row(clips, [each == name for each in labels]) for name in names}
    return {name: row for name, row in rows.items() if row["frames"]}


def _row(results: Sequence[Result], chosen: Sequence[NDArray[np.bool_]] | None = None) -> Row:
    masks = chosen or [np.ones(len(result.frames), bool) for result in results]
    means: dict[tuple[str, str], list[float]] = {}
    for result, mask in zip(results, masks, strict=True):
        for key, values in result.scores.items():
            if len(known := values[mask & np.isfinite(values)]):
                means.setdefault(key, []).append(known.mean())
    row: Row = {"frames": int(sum(mask.sum() for mask in masks))}
    for (who, what), each in means.items():
        row.setdefault(who, {})[what] = float(np.mean(each))
    return row
