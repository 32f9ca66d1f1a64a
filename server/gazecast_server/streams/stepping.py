"""The calls into a backend, and what its faults mean. No lock is held."""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazecast_models.manifest import Shape
from gazecast_proto import saliency_pb2 as pb
from gazecast_server import errors
from gazecast_server.backends.base import Step
from gazecast_server.errors import CallError
from gazecast_server.models import Model, is_density
from gazecast_server.operations.health import Health
from gazecast_server.streams.answers import Prediction
from gazecast_server.streams.queues import AnswerJob, EarlyLook
from gazecast_server.streams.stream import Stream

log = logging.getLogger(__name__)

Density = NDArray[np.float32]


class Answered(NamedTuple):
    answers: list[pb.Saliency]
    error: CallError | None = None


class Stepper:
    """A fault ends a stream. It is the server's only if the model then fails its own test too."""

    def __init__(self, health: Health) -> None:
        self._health = health

    def answer(self, stream: Stream, job: AnswerJob, made: Prediction | None = None) -> Answered:
        try:
            answers = stream.answers.add(job, made)
            # The frames that a moving stream holds go along in its handover.
            if job.last and not stream.queues.is_moving:
                answers += stream.answers.flush()
        except Exception as fault:
            return Answered([], error=errors.as_status(fault, stream.name))
        return Answered(answers)

    def step(
        self, model: Model, size: int, work: Sequence[tuple[Stream, AnswerJob]]
    ) -> list[Answered]:
        """One batch."""
        shape, results, planned = model.manifest.shapes[size], {}, []
        for stream, job in work:
            try:
                head = job.frames[0]
                assert head.seen
                sigma = model.manifest.prior_sigma
                prior = stream.cursors.at(head.frame.time_s, shape.map, head.seen.bars, sigma)
                planned.append((stream, job, stream.state.plan(head, prior), prior.count))
            except Exception as fault:
                results[stream] = Answered([], error=self._failed(stream, fault))
        start_s = time.monotonic()
        maps = _maps(model, shape, [step for _, _, step, _ in planned])
        model_s = time.monotonic() - start_s
        for (stream, job, step, viewers), density in zip(planned, maps, strict=True):
            if isinstance(density, Exception):
                results[stream] = Answered([], error=self._failed(stream, density))
                continue
            self._health.report(model.manifest.name, True)
            made = Prediction(density, stream.state.new_features(step), viewers, model_s)
            results[stream] = self.answer(stream, job, made)
        return [results[stream] for stream, _ in work]

    def look(self, stream: Stream, look: EarlyLook) -> Density | None:
        """None after a fault: the step then runs the backbone itself, and meets it if it lasts."""
        model = stream.model
        assert model.looker
        try:
            shape = model.manifest.shapes[look.seen.size]
            return model.looker.look(shape, look.seen.picture)
        except Exception:
            log.exception("The backbone failed.", extra={"stream": stream.name})
            return None

    def test(self, model: Model, slot: int) -> bool:
        """slot: one whose state nobody needs."""
        try:
            model.test(slot)
        except Exception as fault:
            log.error("The model fails its test: %s", fault, extra={"model": model.manifest.name})
            works = False
        else:
            works = True
        self._health.report(model.manifest.name, works)
        return works

    def _failed(self, stream: Stream, fault: Exception) -> CallError:
        if self.test(stream.model, stream.ticket.slot) and stream.state.was_handed_over:
            return CallError(
                "bad_handover", "The handover's state is not one that this model makes."
            )
        log.error("The backend failed.", exc_info=fault, extra={"stream": stream.name})
        cause = " ".join(str(fault).split())[:300].rstrip(".")
        return CallError("fault", f"The backend failed ({cause}).")


def _maps(model: Model, shape: Shape, steps: list[Step]) -> list[Density | Exception]:
    """A batch that fails is run again one stream at a time, so that only the cause of it ends."""
    try:
        maps = model.backend.step(shape, steps) if steps else np.empty((0, 1), np.float32)
    except Exception as fault:
        if len(steps) == 1:
            return [fault]
        return [each for step in steps for each in _maps(model, shape, [step])]
    return [m if is_density(m) else ArithmeticError("its map is not a density") for m in maps]
