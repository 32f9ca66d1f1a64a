"""How often `reframe` cuts a line of text, on slides, title cards and captions that this draws.

    python -m experiments.reframed_text DATA/val --fonts FONTS -o runs/text

--fonts holds Latin fonts that the model's training did not use. The rules for text were chosen
with `--tuning` on DATA/train, whose layouts are other than those that are reported.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from random import Random

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from experiments.retargeting import MODES, SQUARE, TALL, framed
from gazecast.retarget.framing import Framing
from gazecast.retarget.rectangles import Edges, edges_of, holds, overlap, touches
from gazecast_bench.served import serving
from gazecast_models.catalog import DEFAULT_MODEL

SIZE, RATE, FRAMES, CLIPS = (960, 540), 25, 100, 3
WORDS = (
    "quarterly results and outlook for the northern region show that rain will return before "
    "Friday while engineers repair 14 bridges along coastal roads says minister"
).split()
GROUNDS = (("white", "black"), ("#14213d", "white"), ("#f4ecd8", "#5b2c1d"), ("black", "#ffd166"))


class Page:
    """What is drawn over the footage for a while. lines: their edges, and which are logos."""

    def __init__(self, font: Path, look: Random, random: Random) -> None:
        self.layer, self.lines = Image.new("RGBA", SIZE), list[tuple[Edges, bool]]()
        self._font, self._random = font, random
        self.paper, self.ink = look.choice(GROUNDS)

    def fill(self, box: Edges, colour: str) -> None:
        ImageDraw.Draw(self.layer).rectangle(np.multiply(box, SIZE * 2).tolist(), colour)

    def write(
        self,
        xy: tuple[float, float],
        em: float,
        width: float,
        anchor: str = "lm",
        ink: str | None = None,
        *,
        outline: bool = False,
        logo: bool = False,
    ) -> None:
        """Sizes are fractions of the picture. It writes as many words as fit in `width`."""
        font, draw = ImageFont.truetype(self._font, em * SIZE[1]), ImageDraw.Draw(self.layer)
        words = self._random.choices(WORDS, k=40)
        while font.getlength(text := " ".join(words).capitalize()) > width * SIZE[0] and words[1:]:
            words.pop()
        at = xy[0] * SIZE[0], xy[1] * SIZE[1]
        draw.text(
            at,
            text,
            ink or self.ink,
            font,
            anchor,
            stroke_width=2 * outline,
            stroke_fill=0xFF000000,
        )
        left, top, right, bottom = draw.textbbox(at, text, font, anchor)
        self.lines.append(((max(left, 0), top, min(right, SIZE[0]), bottom), logo))


def bullets(page: Page) -> None:
    page.fill((0, 0, 1, 1), page.paper)
    page.write((0.07, 0.13), 0.085, 0.8)
    for row in range(4):
        page.write((0.1, 0.33 + 0.13 * row), 0.05, 0.7)


def centred_title(page: Page) -> None:
    page.fill((0, 0, 1, 1), page.paper)
    page.write((0.5, 0.45), 0.11, 0.8, "mm")


def subtitles(page: Page) -> None:
    page.write((0.5, 0.9), 0.055, 0.75, "mm", "white", outline=True)


def name_strap(page: Page) -> None:
    page.fill((0.05, 0.76, 0.6, 0.92), page.paper)
    page.write((0.07, 0.805), 0.06, 0.5)
    page.write((0.07, 0.88), 0.04, 0.4)


def two_columns(page: Page) -> None:
    page.fill((0, 0, 1, 1), page.paper)
    page.write((0.5, 0.1), 0.07, 0.7, "mm")
    for row in range(10):
        page.write((0.05 + 0.48 * (row % 2), 0.28 + 0.11 * (row // 2)), 0.042, 0.42)


def chart(page: Page) -> None:
    page.fill((0, 0, 1, 1), page.paper)
    page.write((0.04, 0.09), 0.075, 0.75)
    for bar in range(5):
        page.fill((0.1 + 0.17 * bar, 0.7 - 0.1 * bar, 0.2 + 0.17 * bar, 0.82), "#2a9d8f")
    page.write((0.96, 0.93), 0.036, 0.4, "rm")


def slide_beside_footage(page: Page) -> None:
    page.fill((0.62, 0, 1, 1), page.paper)
    for row in range(6):
        page.write((0.64, 0.16 + 0.13 * row), 0.05, 0.33)


def corner_title(page: Page) -> None:
    page.fill((0, 0, 1, 1), page.paper)
    page.write((0.06, 0.66), 0.1, 0.65)
    page.write((0.06, 0.8), 0.05, 0.5)


def title_over_footage(page: Page) -> None:
    page.write((0.5, 0.62), 0.1, 0.7, "mm", "white", outline=True)


def two_line_subtitles(page: Page) -> None:
    page.write((0.5, 0.83), 0.05, 0.6, "mm", "yellow", outline=True)
    page.write((0.5, 0.9), 0.05, 0.45, "mm", "yellow", outline=True)


def news(page: Page) -> None:
    page.fill((0.08, 0.77, 0.92, 0.87), "#b3121d")
    page.write((0.1, 0.82), 0.06, 0.78, ink="white")
    page.fill((0, 0.92, 1, 0.99), page.paper)
    page.write((0.01, 0.955), 0.04, 1.2)
    page.write((0.96, 0.07), 0.05, 0.1, "rm", "white", outline=True, logo=True)


def top_banner(page: Page) -> None:
    page.fill((0.15, 0.02, 0.85, 0.11), "#000000c0")
    page.write((0.5, 0.065), 0.052, 0.66, "mm", "white")


Layout = Callable[[Page], None]
TUNING: tuple[Layout, ...] = (bullets, centred_title, subtitles, name_strap)
REPORTED: tuple[Layout, ...] = (
    *(two_columns, chart, slide_beside_footage, corner_title),
    *(title_over_footage, two_line_subtitles, news, top_banner),
)


def pages_for(layout: Layout, fonts: list[Path], seed: str) -> list[Page]:
    """One for each frame. The words change half way."""
    random = Random(seed)
    font = random.choice(fonts)
    pages = [Page(font, Random(seed), random) for _ in range(2)]
    for page in pages:
        layout(page)
    return [pages[2 * frame // FRAMES] for frame in range(FRAMES)]


def write(path: Path, footage: Path, pages: list[Page]) -> None:
    with av.open(footage) as source, av.open(path, "w") as output:
        coded = output.add_stream("libx264", RATE, {"crf": "23", "preset": "ultrafast"})
        coded.codec_context.width, coded.codec_context.height = SIZE
        for frame, page in zip(islice(source.decode(video=0), FRAMES), pages, strict=False):
            picture = Image.fromarray(frame.reformat(*SIZE, "rgb24").to_ndarray())
            picture.paste(page.layer, mask=page.layer)
            output.mux(coded.encode(av.VideoFrame.from_ndarray(np.asarray(picture))))
        output.mux(coded.encode())


def is_whole(line: Edges, logo: bool, framing: Framing) -> bool:
    """A line that is left out counts as cut, unless it is a logo."""
    window, captions = edges_of(framing.shown[0]), list(map(edges_of, framing.captions))
    if any(holds(caption, line) for caption in captions):
        return True
    hidden = any(overlap(caption, line, 1) > 0 for caption in captions)
    return (holds(window, line) and not hidden) or (logo and not touches(window, line))


def clips(args: argparse.Namespace) -> Iterator[tuple[str, Path, list[Page]]]:
    fonts = sorted(args.fonts.glob("*.[ot]tf"))
    footage = sorted(args.data.glob("video/*.mp4"))
    args.output.mkdir(parents=True, exist_ok=True)
    for layout in TUNING if args.tuning else REPORTED:
        for under in Random(layout.__name__).sample(footage, CLIPS):
            path = args.output / f"{layout.__name__}-{under.name}"
            pages = pages_for(layout, fonts, path.stem)
            if not path.exists():
                write(path, under, pages)
            yield layout.__name__, path, pages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="FOLDER")
    parser.add_argument("--fonts", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    args = parser.parse_args()
    whole = defaultdict[str, dict[str, list[bool]]](lambda: defaultdict(list))
    with serving(args.model) as client:
        for layout, path, pages in clips(args):
            for mode, lookahead_s in MODES.items():
                ahead = 0 if lookahead_s else None
                frames = list(client.predict(path, map_size=80, regions=True, lookahead_s=ahead))
                for style in (TALL, SQUARE):
                    for framing, page in zip(
                        framed(frames, style, lookahead_s), pages, strict=False
                    ):
                        verdict = all(is_whole(*line, framing) for line in page.lines)
                        for name in (layout, "all"):
                            whole[name][f"{mode} {style.aspect}"].append(verdict)
    for name, columns in sorted(whole.items()):
        print(name, *(f"{key}: {np.mean(each):.1%}" for key, each in columns.items()), sep=" | ")


if __name__ == "__main__":
    main()
