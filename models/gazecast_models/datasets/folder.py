"""Finding the clips and stills of a data folder, whichever layout it has."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from gazecast_media.files import IMAGES, VIDEOS
from gazecast_models.datasets import archives, dhf1k, gaze_csv
from gazecast_models.datasets.records import Clip, DatasetError, Still


def clips(folder: Path) -> list[Clip]:
    """The videos that have gaze, by name: in the folder's `video/`, or else in the folder itself.

    The gaze is CLIP.npz or CLIP.csv beside the video, or DHF1K's `annotation/`.
    """
    home = folder / "video" if (folder / "video").is_dir() else folder
    videos, arrays, tables = (_by_name(home, kinds) for kinds in (VIDEOS, {".npz"}, {".csv"}))
    if lost := sorted(arrays.keys() - videos.keys()):
        raise DatasetError(f"{arrays[lost[0]]} has no video of the same name beside it.")
    found = []
    for name, video in videos.items():
        if name in arrays and name in tables:
            raise DatasetError(f"{video} has gaze in both {name}.npz and {name}.csv: keep one.")
        if name in arrays:
            second_panel = partial(archives.read_panel, arrays[name], "second_panel")
            found.append(
                Clip(name, video, partial(archives.read_tracks, arrays[name]), second_panel)
            )
        elif name in tables:
            found.append(Clip(name, video, partial(gaze_csv.read_tracks, tables[name], video)))
        elif marks := dhf1k.fixation_folder(folder, video):
            found.append(Clip(name, video, partial(dhf1k.read_points, marks), tracked=False))
        elif not (folder / "annotation").is_dir():  # DHF1K withholds the gaze of 300 videos.
            raise DatasetError(
                f"{video} has no gaze: put {name}.csv or {name}.npz beside it, or move it away."
            )
    return found


def stills(folder: Path) -> list[Still]:
    """The pictures in `images/SET/` that `images/SET.npz` has gaze for, by set and name."""
    home = folder / "images"
    found = []
    archives_by_set = _by_name(home, {".npz"}) if home.is_dir() else {}
    for set_name, path in archives_by_set.items():
        if set_name.endswith(".mouse"):
            continue
        images = _by_name(home / set_name, IMAGES)
        traces = archives_by_set.get(f"{set_name}.mouse")
        mice = archives.read_rows(traces, ("x", "y", "viewer", "sample")) if traces else {}
        for name, gaze in sorted(archives.read_rows(path, ("x", "y", "viewer")).items()):
            if name not in images:
                raise DatasetError(
                    f"{path} has gaze for {name}, but {home / set_name} has no such picture."
                )
            found.append(Still(name, set_name, images[name], gaze, mice.get(name)))
    return found


def _by_name(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    try:
        paths = sorted(folder.iterdir(), key=lambda path: (path.stem, path.suffix))
    except OSError as error:
        raise DatasetError(f"Cannot read the data folder {folder}: {error.strerror}.") from error
    files: dict[str, Path] = {}
    for path in paths:
        hidden = path.name.startswith(".")
        if (
            path.suffix.lower() in suffixes
            and not hidden
            and files.setdefault(path.stem, path) != path
        ):
            raise DatasetError(f"{files[path.stem]} and {path.name} share a name: keep one.")
    return files
