"""From the coded picture to the displayed one: rotation, mirroring and the shape of a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Orientation:
    """A player transposes the coded picture, and then mirrors it."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_matrix(cls, matrix: Sequence[int]) -> Self:
        """The nearest quarter turn to an ISO BMFF display matrix. An empty one is upright."""
        if not matrix:
            return cls()
        a, b, _, c, d = matrix[:5]
        return cls(False, a < 0, d < 0) if abs(a) >= abs(b) else cls(True, c < 0, b < 0)

    @property
    def matrix(self) -> tuple[int, ...]:
        x, y = (-65536 if flip else 65536 for flip in (self.flip_x, self.flip_y))
        a, b, c, d = (0, y, x, 0) if self.transpose else (x, 0, 0, y)
        return (a, b, 0, c, d, 0, 0, 0, 1 << 30)

    def to_displayed(self, coded: NDArray[Any]) -> NDArray[Any]:
        """A view of [..., height, width], turned upright."""
        return self._mirror(coded.swapaxes(-1, -2) if self.transpose else coded)

    def to_coded(self, displayed: NDArray[Any]) -> NDArray[Any]:
        mirrored = self._mirror(displayed)
        return mirrored.swapaxes(-1, -2) if self.transpose else mirrored

    def swap(self, width: int, height: int) -> tuple[int, int]:
        """A displayed size as a coded one, or the reverse."""
        return (height, width) if self.transpose else (width, height)

    def _mirror(self, array: NDArray[Any]) -> NDArray[Any]:
        return array[..., :: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]


@dataclass(frozen=True, slots=True)
class Geometry:
    """display_size: width and height, upright and with square pixels."""

    display_size: tuple[int, int]
    orientation: Orientation = Orientation()
    pixel_aspect: Fraction = Fraction(1)

    @classmethod
    def of(
        cls, width: int, height: int, matrix: Sequence[int], pixel_aspect: Fraction | None
    ) -> Self:
        orientation = Orientation.from_matrix(matrix)
        if not pixel_aspect or not 1 / 16 <= pixel_aspect <= 16:
            pixel_aspect = Fraction(1)
        size = orientation.swap(max(1, round(width * pixel_aspect)), height)
        return cls(size, orientation, pixel_aspect)

    @property
    def aspect(self) -> float:
        return self.display_size[0] / self.display_size[1]
