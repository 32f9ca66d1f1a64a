"""How well a model finds overlaid text and heads, through the server.

    python -m experiments.regions DATA/val --faces faces --fonts FONTS -o runs/regions

--faces is what judge_faces.py wrote. --fonts holds fonts that training did not use, for Latin,
Thai, Hebrew, Tamil and Georgian. The output folder gets the clips with captions, and a sheet of the
heads that the judge did not match: those are false only if they hold no head, so look at it.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import av
import numpy as np
from fontTools.ttLib import TTFont
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

import gazecast
from gazecast_bench import served
from gazecast_models import datasets
from gazecast_models.catalog import DEFAULT_MODEL
from gazecast_models.lookahead import LOOKAHEAD_S

SENTENCES = (
    "We will be back after the break",
    "UNITED 2 : 1 CITY 78:14",
    "Dr Ana Silva, geologist",
    "LIVE",
    "พรุ่งนี้จะมีฝนตกหนักในภาคเหนือ",
    "מחר צפוי גשם כבד בצפון",
    "நாளை வடக்கில் கனமழை",
    "ხვალ ძლიერი წვიმაა მოსალოდნელი",
)
STYLES: tuple[dict[str, Any], ...] = (
    {"fill": "white", "stroke_fill": "black"},
    {"fill": "yellow", "stroke_fill": "black"},
    {"fill": "white", "back": (0, 0, 0, 160)},
    {"fill": "white", "back": (170, 20, 30, 255)},
    {"fill": "navy", "back": (240, 240, 240, 235)},
)
FRAMES, SHOWN_FRAMES, WITHIN_FRAMES = 120, 24, 3
SURE_FACE, SMALLEST_FACE, PROFILE = 0.8, 1 / 27, 0.5
GRID = 360

Boxes = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Caption:
    """first: the frame on which it appears. box: of its letters, in fractions."""

    first: int
    layer: Image.Image
    box: tuple[float, ...]


def captions(
    size: tuple[int, int], fonts: dict[Path, set[int]], random: Random
) -> Iterator[Caption]:
    """In each third of the picture one after another, half of them just 1/30 of it high."""
    width, height = size
    for band in range(3):
        for first in range(random.randint(2, 12), FRAMES - SHOWN_FRAMES, SHOWN_FRAMES + 13):
            text, style = random.choice(SENTENCES), random.choice(STYLES)
            able = [path for path, has in fonts.items() if set(map(ord, text)) <= has]
            em = height / random.choice([30, random.uniform(16, 30)])
            font = ImageFont.truetype(random.choice(able), em)
            xy = (
                random.uniform(0.02, 0.98) * max(0, width - font.getlength(text)),
                (band + random.uniform(0.1, 0.7)) * height / 3,
            )
            draw = ImageDraw.Draw(layer := Image.new("RGBA", size))
            box = np.array(draw.textbbox(xy, text, font))
            if back := style.get("back"):
                draw.rectangle((box + em * np.array([-0.4, -0.25, 0.4, 0.25])).tolist(), back)
            outline = "stroke_fill" in style and max(1, round(em / 14))
            draw.text(xy, text, style["fill"], font, stroke_width=outline, stroke_fill="black")
            yield Caption(first, layer, tuple(box / (size * 2)))


def with_captions(video: Path, path: Path, fonts: dict[Path, set[int]]) -> list[Caption]:
    with av.open(video) as source:
        stream = source.streams.video[0]
        size = stream.codec_context.width, stream.codec_context.height
        drawn = list(captions(size, fonts, Random(video.stem)))
        if path.exists():
            return drawn
        with av.open(path, "w") as output:
            options = {"crf": "28", "preset": "veryfast"}
            coded = output.add_stream("libx264", stream.average_rate, options)
            coded.codec_context.width, coded.codec_context.height = size
            for number, frame in enumerate(islice(source.decode(stream), FRAMES)):
                picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
                for caption in drawn:
                    if 0 <= number - caption.first < SHOWN_FRAMES:
                        picture.paste(caption.layer, mask=caption.layer)
                output.mux(coded.encode(av.VideoFrame.from_ndarray(np.asarray(picture))))
            output.mux(coded.encode())
    return drawn


def edges(boxes: Any) -> Boxes:
    return np.array([(b.left, b.top, b.right, b.bottom) for b in boxes]).reshape(-1, 4)


def mask(boxes: Any) -> NDArray[np.bool_]:
    cells = np.zeros((GRID, GRID), bool)
    for left, top, right, bottom in np.rint(np.multiply(boxes, GRID)).astype(int).clip(0):
        cells[top:bottom, left:right] = True
    return cells


def holds(heads: Boxes, faces: Boxes) -> NDArray[np.bool_]:
    """[head, face]: whether it has most of the face, and is not far larger."""
    sides = np.minimum(heads[:, None, 2:], faces[:, 2:]) - np.maximum(
        heads[:, None, :2], faces[:, :2]
    )
    head, face = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (heads, faces))
    held: NDArray[np.bool_] = (sides.clip(0).prod(2) > 0.7 * face) & (head[:, None] < 8 * face)
    return held


def lightness(picture: Image.Image, face: Boxes) -> float:
    """The median luma of a face's middle, which tells of the light as much as of the skin."""
    corners = face.reshape(2, 2) * picture.size
    middle = corners * 0.7 + corners[::-1] * 0.3
    return float(np.median(np.asarray(_cropped(picture, middle).convert("L"))))


def thumbnail(picture: Image.Image, box: Boxes) -> Image.Image:
    """The box is its middle half."""
    corners = box.reshape(2, 2) * picture.size
    return _cropped(picture, 1.5 * corners - 0.5 * corners[::-1]).resize((64, 64))


def _cropped(picture: Image.Image, corners: Boxes) -> Image.Image:
    left, top, right, bottom = corners.ravel().tolist()
    return picture.crop((left, top, right, bottom))


def save_sheet(thumbnails: list[Image.Image], path: Path) -> None:
    sheet = Image.new("RGB", (24 * 64, 64 * max(1, math.ceil(len(thumbnails) / 24))))
    for place, each in enumerate(thumbnails):
        sheet.paste(each, (place % 24 * 64, place // 24 * 64))
    sheet.save(path)


def report_text(client: gazecast.Client, videos: list[Path], fonts: Path, output: Path) -> None:
    paths = sorted(fonts.rglob("*.[ot]tf"))
    letters = {path: set(TTFont(path).getBestCmap()) for path in paths}
    for ahead_s in (LOOKAHEAD_S, 0):
        shares = []
        for video in videos:
            drawn = with_captions(video, path := output / video.name, letters)
            frames = list(client.predict(path, regions=True, lookahead_s=ahead_s))
            for caption in drawn:
                shown = frames[caption.first + WITHIN_FRAMES : caption.first + SHOWN_FRAMES]
                line = mask([caption.box])
                shares.append([mask(edges(frame.text))[line].mean() for frame in shown])
        covered = np.array(shares) >= 0.9
        print(
            f"text {'with' if ahead_s else 'without'} lookahead: {covered[:, 0].mean():.1%} of "
            f"{len(covered)} lines covered within {WITHIN_FRAMES} frames, "
            f"and on {covered.mean():.1%} of their frames from then on"
        )


def report_heads(client: gazecast.Client, videos: list[Path], judged: Path, output: Path) -> None:
    rows, areas, count = [], [], 0
    unmatched: list[Image.Image] = []
    missed: list[Image.Image] = []
    for video in videos:
        frames = list(client.predict(video, regions=True))
        areas.append(np.mean([mask(edges(frame.text)).mean() for frame in frames]))
        judge, before = dict(np.load(judged / f"{video.stem}.npz")), (len(missed), len(unmatched))
        with av.open(video) as source:
            for number, frame in enumerate(source.decode(video=0)):
                if number not in judge["frames"]:
                    continue
                picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
                faces = judge["faces"][judge["faces"][:, 0] == number, 1:]
                held = holds(heads := edges(frames[number].heads), faces[:, :4])
                unmatched += [thumbnail(picture, head) for head in heads[~held.any(1)]]
                for face, found in zip(faces, held.sum(0) > 0, strict=True):
                    if face[4] >= SURE_FACE and face[2] - face[0] >= SMALLEST_FACE:
                        rows.append((found, face[5], lightness(picture, face[:4])))
                        missed += [] if found else [thumbnail(picture, face[:4])]
                count += 1
        print(
            f"{video.stem}: {len(missed) - before[0]} faces missed, {len(unmatched) - before[1]} "
            f"heads unmatched, {areas[-1]:.1%} of the area called text"
        )
    print(f"plain clips: {np.mean(areas):.2%} of the area called text")
    print(f"heads that the judge did not match: {len(unmatched)} in {count} frames")
    found, turn, light = np.array(rows).T
    dark, fair = np.quantile(light, [1 / 3, 2 / 3])
    groups = {
        "all faces": found >= 0,
        "frontal": turn < PROFILE,
        "profiles": turn >= PROFILE,
        f"darkest third (luma under {dark:.0f})": light < dark,
        f"lightest third (luma over {fair:.0f})": light > fair,
    }
    for name, among in groups.items():
        print(f"{name}: {found[among].mean():.1%} of {among.sum()} found")
    save_sheet(unmatched, output / "unmatched.png")
    save_sheet(missed, output / "missed.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="FOLDER")
    add("--faces", type=Path, required=True, metavar="FOLDER")
    add("--fonts", type=Path, required=True, metavar="FOLDER")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER")
    add("--model", default=DEFAULT_MODEL)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    videos = [clip.video for clip in datasets.clips(args.data)]
    with served.serving(args.model) as client:
        report_heads(client, videos, args.faces, args.output)
        report_text(client, videos, args.fonts, args.output)


if __name__ == "__main__":
    main()
