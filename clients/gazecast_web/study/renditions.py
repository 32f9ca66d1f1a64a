"""A study's videos as every browser plays them: H.264 whose clock starts at its first frame."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from gazecast_media import files
from gazecast_media.errors import MediaError
from gazecast_media.reading.deinterlacing import deinterlaced
from gazecast_media.reading.source import Source
from gazecast_media.writing import writer
from gazecast_web.fitting import Fitter
from gazecast_web.study.store import Store, Video

_LONG_SIDE = 1920


@dataclass(frozen=True, slots=True, eq=False)
class Rendition:
    """The file that browsers get for a video. times_s: of each of its frames."""

    video: Video
    path: Path
    size: tuple[int, int]
    times_s: NDArray[Any]

    @classmethod
    def read(cls, video: Video, path: Path) -> Self:
        with av.open(f"file:{path}") as container:
            stream = container.streams.video[0]
            stamps = [packet.pts for packet in container.demux(stream) if packet.pts is not None]
            times_s = np.sort(stamps) * float(stream.time_base or 0)
            size = stream.codec_context.width, stream.codec_context.height
            return cls(video, path, size, times_s.round(6))


def prepare(paths: Iterable[Path], folder: Path, cache: Path, store: Store) -> Iterator[Rendition]:
    """Each video that can be read, kept in the cache under its id."""
    known, seen = {video.id: video for video in store.videos()}, set()
    cache.mkdir(exist_ok=True)
    for path in paths:
        # A name that is not Unicode could go neither into the database nor into a page.
        name = path.relative_to(folder).as_posix().encode(errors="replace").decode()
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest in seen:
                raise MediaError(f"{path} is a copy of another video.")
            target, old = cache / f"{digest}.mp4", known.get(digest)
            facts = (old.frames, old.duration_s) if old and target.exists() else None
            rendition = Rendition.read(
                Video(digest, name, *(facts or _render(path, target))), target
            )
        except (MediaError, OSError, av.FFmpegError) as error:
            warnings.warn(f"{error} It is left out.", stacklevel=1)
            continue
        seen.add(digest)
        store.add_video(rendition.video)
        yield rendition


def _render(path: Path, target: Path) -> tuple[int, float]:
    """Returns its frames and its seconds."""
    with Source(path) as source, files.atomic(target, force=True) as partial:
        frames = deinterlaced(source.decode())
        frame = next(frames)
        fitter, rate = Fitter(frame, _LONG_SIDE), source.frame_rate
        with writer.VideoWriter(partial, rate, colour=fitter.colour) as output:
            output.write(fitter.fit(frame), 0)
            for frame in frames:
                output.write(fitter.fit(frame), frame.time_s)
    return output.count, frame.time_s + 1 / float(rate)
