"""What a changing caption, a moving ticker and a logo lose against the plain encode at one CRF."""

import argparse
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import ImageDraw, ImageFont

import gazecast
from gazecast.compress import quality
from gazecast.jobs.sampling import pictures
from gazecast_media.writing.encoding import Encoding
from gazecast_media.writing.writer import VideoWriter

_RATE = 30
_CAPTIONS = (
    "We expect the first results early next week.",
    "Nobody had told them about the change.",
    "It was the coldest spring in forty years,",
    "and the harvest came in a month late.",
)
_TICKER = "Markets close higher as rates hold  |  Storm warning for the north coast  |  " * 6
Rectangles = dict[str, tuple[float, float, float, float]]


def overlaid(video: Path, count: int) -> Iterator[tuple[av.VideoFrame, Rectangles]]:
    for index, frame in enumerate(islice(pictures(video), count)):
        image, (width, height) = frame.to_image(), (frame.width, frame.height)  # type: ignore[no-untyped-call, unused-ignore]
        draw, unit = ImageDraw.Draw(image), height / 100
        large, small = (ImageFont.load_default(size * unit) for size in (4.6, 3.4))
        ticker = 0, 93 * unit, width, height
        draw.rectangle(ticker, "#10305a")
        draw.text((-index * round(0.55 * unit), 96.5 * unit), _TICKER, "white", small, "lm")
        place, line = (width / 2, 85 * unit), _CAPTIONS[index // 40 % len(_CAPTIONS)]
        draw.text(place, line, "white", large, "mm", stroke_width=2, stroke_fill="black")
        logo = width - 26 * unit, 4 * unit, width - 4 * unit, 11 * unit
        draw.rounded_rectangle(logo, unit, "#c01818")
        draw.text((width - 15 * unit, 7.5 * unit), "NEWS 24", "white", large, "mm")
        places = {
            "caption": draw.textbbox(place, line, large, "mm"),
            "ticker": ticker,
            "logo": logo,
        }
        painted = av.VideoFrame.from_ndarray(np.asarray(image))
        yield painted.reformat(format="yuv420p", dst_colorspace="ITU709"), places


def psnr(path: Path, original: Path, places: list[Rectangles]) -> dict[str, float]:
    errors: dict[str, list[float]] = {name: [] for name in places[0]}
    for *pair, rectangles in zip(pictures(path), pictures(original), places, strict=True):
        for name, edges in rectangles.items():
            left, top, right, bottom = map(round, edges)
            a, b = (quality.luma(each)[top:bottom, left:right].astype(np.float32) for each in pair)
            errors[name].append(float(np.square(a - b).mean()))
    return {name: quality.decibels(float(np.mean(each))) for name, each in errors.items()}


def measure(client: gazecast.Client, video: Path, folder: Path, args: argparse.Namespace) -> None:
    original, places = folder / f"{video.stem}.mp4", []
    with VideoWriter(original, Fraction(_RATE), Encoding("h264", "ultrafast", 6)) as output:
        for index, (picture, rectangles) in enumerate(overlaid(video, args.frames)):
            output.write(picture, index / _RATE)
            places.append(rectangles)
    for crf in args.crf:
        paths = [original.with_stem(f"{video.stem}-{crf}-{name}") for name in ("plain", "ours")]
        for strength, path in enumerate(paths):
            settings = {"crf": crf, "preset": args.preset, "client": client, "force": True}
            gazecast.encode(original, path, strength=strength, **settings)
        plain, ours = (psnr(path, original, places) for path in paths)
        changes = (f"{name} {ours[name] - plain[name]:+.2f} dB" for name in plain)
        size = paths[1].stat().st_size / paths[0].stat().st_size - 1
        print(video.stem, f"CRF {crf}", f"size {size:+.1%}", *changes, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("videos", type=Path, nargs="+", metavar="VIDEO")
    add("--frames", type=int, default=120)
    add("--crf", type=int, nargs="+", default=[23, 30])
    add("--preset", default="veryfast")
    add("--keep", type=Path, metavar="FOLDER", help="leaves the videos there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, gazecast.Client.local() as client:
        for video in args.videos:
            measure(client, video, args.keep or Path(scratch), args)


if __name__ == "__main__":
    main()
