"""What a server answers."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gazecast_proto import saliency_pb2 as pb

_fraction = lru_cache(maxsize=16)(Fraction)


@dataclass(frozen=True, slots=True, eq=False)
class Saliency:
    """Where people will look in one frame."""

    index: int
    time: float
    """Seconds from the first frame."""
    map: NDArray[Any] = field(repr=False)
    """[height, width], over the whole displayed picture: uint8 with a peak of 255, or float32."""
    scale: float
    """What turns `map` into `density`."""
    pts: int | None
    time_base: Fraction
    display_size: tuple[int, int]
    """The frame's width and height, upright and with square pixels."""
    content: tuple[float, float, float, float]
    """The left, top, right and bottom of the picture inside any black bars, as fractions."""
    cut: bool
    """A new shot begins here."""
    skipped: bool
    """The frame was too late for the model, and this is the last map again. Only when live."""
    viewers: int
    server_s: float
    decode_s: float
    model_s: float

    @property
    def density(self) -> NDArray[np.float32]:
        """The map as probabilities, which sum to 1."""
        density: NDArray[np.float32] = self.map * np.float32(self.scale)
        return density

    @classmethod
    def from_message(cls, message: pb.Saliency) -> Self:
        dtype = "<f4" if message.type == pb.MAP_TYPE_FLOAT32 else "u1"
        box, size, unit = message.content, message.display_size, message.time_base
        return cls(
            message.index,
            message.time_s,
            np.frombuffer(bytearray(message.map), dtype).reshape(message.height, message.width),
            message.scale,
            message.pts if message.HasField("pts") else None,
            _fraction(unit.numerator, unit.denominator),
            (size.width, size.height),
            (box.left, box.top, box.right or 1.0, box.bottom or 1.0),
            message.cut,
            message.skipped,
            message.viewers,
            message.server_s,
            message.decode_s,
            message.model_s,
        )


@dataclass(frozen=True, slots=True)
class Model:
    """A model that a server has loaded. input_sizes: each (width, height)."""

    name: str
    description: str
    backend: str
    input_sizes: tuple[tuple[int, int], ...]

    @classmethod
    def from_message(cls, message: pb.Model) -> Self:
        sizes = tuple((size.width, size.height) for size in message.input_sizes)
        return cls(message.name, message.description, message.backend, sizes)
