"""What the rest of the server asks of a backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gazecast_media.analysis.picture import Picture
from gazecast_media.errors import Error
from gazecast_models.manifest import Shape


class BackendError(Error):
    """A backend cannot run here. The message is one sentence that names the cause."""


@dataclass(frozen=True, slots=True)
class Step:
    """One frame of one stream.

    slot: the stream's row of state, below the number of slots that the backend was opened with.
    dt_s: media time since the slot's last step. 0 clears the slot first, and needs new features.
    look: run the backbone on this picture; otherwise the slot's last features are used.
    prior: [map height, map width], or None with no viewers.
    features: from a `Looker`, which take the place of the slot's last ones.
    features_out: an array of the shape's `features`, which a step with `look` fills with its own.
    """

    slot: int
    picture: Picture
    dt_s: float
    look: bool
    prior: NDArray[np.float32] | None = None
    viewers: float = 0.0
    features: NDArray[np.float32] | None = None
    features_out: NDArray[np.float32] | None = None


@dataclass(frozen=True, slots=True)
class SlotState:
    """All that a backend remembers of a stream, in the sizes that its `Shape` gives."""

    features: NDArray[np.float32]
    state: NDArray[np.float32]

    @classmethod
    def blank(cls, shape: Shape) -> Self:
        return cls(np.zeros(shape.features, np.float32), np.zeros(shape.state, np.float32))


class Backend(Protocol):
    """One model on one device. State stays in the backend, in slots."""

    description: str
    """The engine, device and precision, for logs and `doctor`."""

    max_batch: int
    """The most steps that one call takes."""

    lanes: int
    """How many calls may run at once, from different threads, on different slots."""

    on_device: bool
    """Whether a call mostly waits for a device, and so should not take a thread from decoding."""

    def prepare(self, shape: Shape) -> None:
        """Block until this shape can run without delay. Other shapes keep running meanwhile."""
        ...

    def step(self, shape: Shape, steps: Sequence[Step]) -> NDArray[np.float32]:
        """Advance each slot by one frame. Blocks. Returns densities, [step, height, width]."""
        ...

    def save(self, shape: Shape, slot: int) -> SlotState:
        """A copy of a slot that has been stepped and is not being stepped now."""
        ...

    def restore(self, shape: Shape, slot: int, saved: SlotState) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Looker(Protocol):
    """A backend whose backbone is slow enough to be worth running ahead of its step."""

    def look(self, shape: Shape, picture: Picture) -> NDArray[np.float32]:
        """A picture's features, with no cursors. Blocks, takes a lane, and touches no slot."""
        ...
