"""DHF1K's gaze: for video/001.AVI, one picture a frame in annotation/0001/fixation/."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gazecast_models.datasets.records import DatasetError

_MAX_POINTS = 1000


def fixation_folder(root: Path, video: Path) -> Path | None:
    folder = root / "annotation" / video.stem.zfill(4) / "fixation"
    return folder if folder.is_dir() else None


def read_points(folder: Path) -> NDArray[np.float32]:
    """[frame, point, 2], padded with NaN. The files are numbered from 1."""
    files = {int(path.stem): path for path in folder.glob("*.png") if path.stem.isdecimal()}
    if not files or sorted(files) != list(range(1, len(files) + 1)):
        raise DatasetError(f"{folder} must hold 0001.png, 0002.png and so on, with none missing.")
    frames = [_marked(files[number]) for number in sorted(files)]
    xy = np.full((len(frames), max(map(len, frames)), 2), np.nan, np.float32)
    # The marks come in reading order, in which the first few would all be near the top.
    random = np.random.default_rng(0)
    for row, points in zip(xy, frames, strict=True):
        row[: len(points)] = random.permutation(points)
    return xy


def _marked(path: Path) -> NDArray[np.float64]:
    import av

    try:
        (frame,) = av.CodecContext.create("png", "r").decode(av.Packet(path.read_bytes()))
    except (OSError, ValueError, av.FFmpegError) as error:
        raise DatasetError(f"Cannot read {path} as a PNG picture.") from error
    down, across = np.divmod(np.flatnonzero(frame.to_ndarray(format="gray") > 0), frame.width)
    if len(down) > _MAX_POINTS:
        raise DatasetError(
            f"{path} has {len(down)} marked pixels; mark one for each gaze point, unblurred."
        )
    return np.stack([(across + 0.5) / frame.width, (down + 0.5) / frame.height], -1)
