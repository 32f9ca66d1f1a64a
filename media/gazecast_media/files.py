"""Which files are pictures, and output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gazecast_media.errors import MediaError

VIDEOS = frozenset(
    ".3gp .avi .flv .gif .h264 .h265 .hevc .ivf .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf "
    ".ts .webm .wmv .y4m".split()
)
IMAGES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def within(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """At any depth, in order, without those that are hidden."""
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes)
    shown = (p for p in paths if not any(n.startswith(".") for n in p.relative_to(folder).parts))
    return sorted(path for path in shown if path.is_file())


@contextmanager
def atomic(path: Path, *inputs: object, recording: bool = False) -> Iterator[Path]:
    """A hidden file beside `path` to write, which takes its place unless the block fails.

    inputs: what is being read, which the output must not replace.
    recording: it cannot be made again, so whatever was written is kept, as on a full disk.
    """
    if path.is_dir():
        raise MediaError(f"Cannot write {path}: it is a folder.")
    for each in inputs:
        is_file = isinstance(each, str | Path) and os.path.exists(each)  # noqa: PTH110
        if is_file and path.exists() and path.samefile(str(each)):
            raise MediaError(f"The output {path} is also an input: choose another name.")
    if path.exists() and not path.is_file():
        yield path  # A device or a pipe cannot be replaced.
        return
    target = path.resolve()
    partial = target.with_name(f".gazecast-{secrets.token_hex(4)}{path.suffix}")
    try:
        partial.touch(exist_ok=False)
    except OSError as error:
        raise MediaError(f"Cannot write {path}: {error.strerror}.") from error
    whole = False
    try:
        yield partial
        whole = True
    finally:
        try:
            if whole or (recording and partial.stat().st_size):
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
