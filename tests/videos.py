"""Making variants of a video, and comparing maps."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from gazecast import Saliency
from gazecast_models.scoring import grid, metrics

SAME = 0.999


def tool(name):
    if not (path := shutil.which(name)):
        stop = pytest.fail if os.environ.get("GAZECAST_TEST_STRICT") else pytest.skip
        stop(f"{name} is not installed")
    return path


def ffmpeg(*arguments):
    """Returns the last argument, which is the output."""
    *rest, output = arguments
    subprocess.run(
        [tool("ffmpeg"), "-v", "error", "-y", *map(str, rest), f"file:{output}"], check=True
    )
    return output


def maps(frames):
    if isinstance(frames, np.ndarray):
        return frames.astype(np.float32)
    frames = [f if isinstance(f, Saliency) else Saliency.from_message(f) for f in frames]
    return np.stack([frame.density for frame in frames])


def likeness(frames, others):
    """Each frame's correlation."""
    ours, theirs = maps(frames), maps(others)
    assert len(ours) == len(theirs)
    return metrics.cc(grid.resize(ours, theirs.shape[1:]), theirs)


def assert_same(frames, others):
    assert likeness(frames, others).min() >= SAME


def certificate(folder):
    """A self-signed one for 127.0.0.1, and its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [tool("openssl"), *request.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key
