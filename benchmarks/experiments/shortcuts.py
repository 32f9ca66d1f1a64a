"""What the default's shortcuts cost against people's gaze, beside `exact=True`."""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gazecast
from gazecast_bench import served
from gazecast_models import catalog, datasets
from gazecast_models.datasets import Clip
from gazecast_models.scoring import evaluation

_LOW_BITRATE = "-c:v libx264 -preset superfast -crf 35 -g 300 -fps_mode passthrough".split()


def at_a_low_bitrate(clip: Clip, folder: Path) -> Clip:
    path = folder / clip.video.name
    subprocess.run(["ffmpeg", "-v", "error", "-i", clip.video, *_LOW_BITRATE, path], check=True)
    return replace(clip, video=path)


def scores(client: gazecast.Client, clips: list[Clip], every: int, **options: Any) -> list[float]:
    """CC and SIM, as means over the clips."""
    predict: Any = partial(served.for_clip, client, viewers=None, **options)
    results = evaluation.score_all(clips, predict, None, evaluation.Settings(every=every), iter)
    return [float(np.mean([r.scores["model", k].mean() for r in results])) for k in ("cc", "sim")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=5, help="score one frame in so many")
    args = parser.parse_args()
    clips = datasets.clips(args.data)
    with tempfile.TemporaryDirectory() as scratch, served.serving(catalog.DEFAULT_MODEL) as client:
        low = [at_a_low_bitrate(clip, Path(scratch)) for clip in clips]
        for name, some in (("as they are", clips), ("at a low bitrate", low)):
            for mode, options in (("lookahead", {}), ("no lookahead", {"lookahead_s": 0})):
                pairs = (
                    scores(client, some, args.every, exact=e, **options) for e in (True, False)
                )
                exact, default = (f"{cc:.4f} / {sim:.4f}" for cc, sim in pairs)
                print(f"{name}, {mode}: exact {exact}, default {default}", flush=True)


if __name__ == "__main__":
    main()
