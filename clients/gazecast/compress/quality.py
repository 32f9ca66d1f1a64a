"""How near an encode is to its original: squared error and SSIM by block, and VMAF."""

import gc
import json
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np
from numpy.typing import NDArray

from gazecast_media.analysis.shrink import plane

BLOCK = 8
Array = NDArray[np.float32]

_SSIM_C1, _SSIM_C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_BEST_DB = 99.0
_ROWS_AT_ONCE = 64
"""Few enough to stay in the processor's cache."""


def luma(video: av.VideoFrame) -> NDArray[Any]:
    """Of planar YUV, on the scale of 8 bits."""
    bits = video.format.components[0].bits
    return (
        plane(video, 0) if bits == 8 else plane(video, 0, np.uint16) * np.float32(2 ** (8 - bits))
    )


def block_errors(encoded: NDArray[Any], original: NDArray[Any]) -> Array:
    """The mean squared error, and 1 - SSIM, of each whole block of luma: [2, rows, columns]."""
    height, width = (side // BLOCK * BLOCK for side in original.shape)
    sums, ones = [], np.ones(BLOCK, np.float32)
    for top in range(0, height, _ROWS_AT_ONCE):
        rows = slice(top, min(top + _ROWS_AT_ONCE, height))
        terms = np.empty((5, rows.stop - top, width), np.float32)
        terms[0], terms[1] = encoded[rows, :width], original[rows, :width]
        np.subtract(terms[0], terms[1], out=terms[4])
        np.square(terms[:2], out=terms[2:4])
        np.square(terms[4], out=terms[4])
        down = ones @ terms.reshape(-1, BLOCK, width)
        sums.append((down.reshape(-1, BLOCK) @ ones).reshape(5, -1, width // BLOCK))
    a, b, aa, bb, squared = np.concatenate(sums, 1, dtype=np.float64) / BLOCK**2
    brightness = (2 * a * b + _SSIM_C1) / (a * a + b * b + _SSIM_C1)
    structure = 1 - (squared - (a - b) ** 2) / (aa - a * a + bb - b * b + _SSIM_C2)
    return np.array([squared, 1 - brightness * structure], np.float32)


def gaze_weights(attention: NDArray[Any]) -> NDArray[Any]:
    """From maps, [..., rows, columns]: nine tenths go by the map, and a tenth is spread evenly."""
    return 0.9 * attention / attention.mean((-2, -1), keepdims=True).clip(1e-12) + 0.1


def decibels(error: float, peak: float = 255**2) -> float:
    """PSNR from a squared error. With a peak of 1, SSIM in decibels from 1 - SSIM."""
    return min(_BEST_DB, float(10 * np.log10(peak / max(error, 1e-12))))


def vmaf(pairs: Iterable[tuple[av.VideoFrame, av.VideoFrame]], every: int) -> float:
    """pairs: each encoded frame and its original. every: scores one frame in so many."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.json")
        _run_vmaf(pairs, log_path=str(log), log_fmt="json", n_subsample=str(every))
        gc.collect()  # The filter writes its log when it is freed.
        return float(json.loads(log.read_bytes())["pooled_metrics"]["vmaf"]["mean"])


def _run_vmaf(pairs: Iterable[tuple[av.VideoFrame, av.VideoFrame]], **options: str) -> None:
    graph, inputs, unit = av.filter.Graph(), list[Any](), Fraction(1, 25)
    for index, pair in enumerate(pairs):
        if not inputs:
            like: Any = pair[1]
            inputs = [graph.add_buffer(like, time_base=unit) for _ in pair]
            scorer = graph.add("libvmaf", None, **options)
            for pad, each in enumerate(inputs):
                each.link_to(scorer, 0, pad)
            scorer.link_to(graph.add("buffersink"))
        for each, video in zip(inputs, pair, strict=True):
            # With no tags, the graph converts neither to match the other.
            video.pts, video.time_base, video.colorspace, video.color_range = index, unit, 2, 0
            each.push(video)
        with suppress(av.BlockingIOError):
            graph.vpull()
