"""One frame's QP offsets, as each encoder that reads them from a file wants them."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazecast.compress.offsets import few_levels

_Q_INDICES_A_QP = 6
"""AV1's quantiser step doubles in about 36 indices, as H.264's does in 6 QP."""


def svt_av1(index: int, offsets: NDArray[Any]) -> bytes:
    """A line for --roi-map-file, from offsets on blocks of 64."""
    indices = (few_levels(offsets) * _Q_INDICES_A_QP).clip(-255, 255)
    return _line([index, *indices.ravel().tolist()])


def kvazaar_text(index: int, offsets: NDArray[Any]) -> bytes:
    return b"".join(map(_line, [offsets.shape[::-1], *_whole(offsets).tolist()]))


def kvazaar_binary(index: int, offsets: NDArray[Any]) -> bytes:
    return struct.pack("<2i", *offsets.shape[::-1]) + _whole(offsets).tobytes()


def nvenc(index: int, offsets: NDArray[Any]) -> bytes:
    """NV_ENC_PIC_PARAMS.qpDeltaMap: a signed byte for each block, in raster order."""
    return _whole(offsets).tobytes()


def _whole(offsets: NDArray[Any]) -> NDArray[np.int8]:
    # HEVC can code a difference of QP from -26 to 25.
    return np.rint(offsets).clip(-25, 25).astype(np.int8)


def _line(numbers: Any) -> bytes:
    return " ".join(map(str, numbers)).encode() + b"\n"
