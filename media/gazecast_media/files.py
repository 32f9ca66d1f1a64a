"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gazecast_media.errors import MediaError


@contextmanager
def atomic(path: Path, *inputs: object) -> Iterator[Path]:
    """A hidden file beside `path` to write, which takes its place unless the block fails.

    inputs: what is being read, which the output must not replace.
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
    try:
        yield partial
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
