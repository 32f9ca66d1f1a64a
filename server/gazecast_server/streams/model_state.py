"""What the model remembers of a stream, and the backend's work for each of its frames."""

import math

import numpy as np
from numpy.typing import NDArray

from gazecast_proto import saliency_pb2 as pb
from gazecast_server.backends.base import SlotState, Step
from gazecast_server.decoding.state import LATEST_S, to_bytes, to_floats
from gazecast_server.models import Model
from gazecast_server.streams.cursors import Prior
from gazecast_server.streams.options import Options
from gazecast_server.streams.queues import Pending


class ModelState:
    """The tensors stay in the backend, in the stream's slot. Used by one thread at a time."""

    def __init__(self, model: Model, slot: int, options: Options) -> None:
        self._model, self._slot, self._regions = model, slot, options.regions
        self._size: int | None = None
        self._stepped_s = -math.inf
        self._handed: SlotState | None = None
        self.was_handed_over = False

    def plan(self, pending: Pending, prior: Prior) -> Step:
        seen, time_s, early = pending.seen, pending.frame.time_s, pending.early
        assert seen
        shape, fresh = self._model.manifest.shapes[seen.size], pending.fresh
        fresh |= seen.size != self._size
        if self._handed and not fresh:
            self._model.backend.restore(shape, self._slot, self._handed)
        dt_s = 0.0 if fresh else max(time_s - self._stepped_s, 1e-3)
        self._size, self._stepped_s, self._handed = seen.size, time_s, None

        features = early.features if early and prior.cells is None else None
        look = features is None and (fresh or pending.look)
        out = np.empty(shape.features, np.float32) if look and self._regions else None
        return Step(self._slot, seen.picture, dt_s, look, prior.cells, prior.viewers, features, out)

    def new_features(self, step: Step) -> NDArray[np.float32] | None:
        """After that step, if regions are wanted."""
        if not self._regions:
            return None
        return step.features_out if step.look else step.features

    def save(self, message: pb.Handover) -> None:
        if self._size is not None:
            shape = self._model.manifest.shapes[self._size]
            slot = self._handed or self._model.backend.save(shape, self._slot)
            message.features = to_bytes(slot.features)
            message.state, message.stepped_s = to_bytes(slot.state), self._stepped_s

    def restore(self, message: pb.Handover, size: int) -> None:
        """Raises ValueError if it is not as `save` writes it. The first step fills the slot."""
        if not message.state:
            return
        if not abs(message.stepped_s) < LATEST_S:
            raise ValueError("a number is out of range")
        shape = self._model.manifest.shapes[size]
        features = to_floats(message.features, shape.features)
        self._handed = SlotState(features, to_floats(message.state, shape.state))
        self._size, self._stepped_s, self.was_handed_over = size, message.stepped_s, True
