import numpy as np
import pytest

from videos import ffmpeg


@pytest.fixture(scope="session")
def gaze():
    """[frame, viewer, 2]: eight viewers on the face, the rocket and the cat's eye."""
    spots = np.repeat([[0.43, 0.33], [0.55, 0.5], [0.4, 0.4]], 15, 0)[:, None]
    return (spots + np.random.default_rng(0).normal(0, 0.03, (45, 8, 2))).astype(np.float32)


@pytest.fixture(scope="session")
def folder(tmp_path_factory, clip, gaze):
    """A data folder with a clip and one set of two stills."""
    root = tmp_path_factory.mktemp("data")
    (root / "video").mkdir()
    (root / "images/set").mkdir(parents=True)
    (root / "video/demo.mp4").write_bytes(clip.read_bytes())
    np.savez(root / "video/demo.npz", xy=gaze)
    for frame in (0, 20):
        ffmpeg(
            "-i",
            clip,
            "-vf",
            f"trim=start_frame={frame}",
            "-frames:v",
            1,
            root / f"images/set/{frame}.png",
        )
    viewers = np.tile(np.arange(8), 4)[:, None]
    rows = {str(f): np.hstack([gaze[f : f + 4].reshape(-1, 2), viewers]) for f in (0, 20)}
    np.savez(root / "images/set.npz", **rows)
    return root
