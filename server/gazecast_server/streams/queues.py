"""A stream's state machine: what waits at each stage, and what may be done next.

It has no clock, lock or tensor. A `can_` question changes nothing, a `take_` hands out one job,
and a `finish_` takes its result back. At most one job decodes and one answers at a time.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gazecast_media.analysis.preprocessor import ModelInput
from gazecast_media.reading.clock import DEFAULT_FRAME_S
from gazecast_models.prior import GONE_S
from gazecast_proto import saliency_pb2 as pb
from gazecast_server.decoding.interface import Content, Decoded, DecodedFrame, Pace
from gazecast_server.errors import CallError, Moved, invalid
from gazecast_server.streams.options import Options

MAX_IN_FLIGHT = 64
LATE_FRAMES = 1.5
"""A live frame that has waited for so many frame times gives way to a later one."""
BEHIND_S = 0.5
"""A live packet that has waited this long is not decoded, and nor are those that depend on it."""
NO_MODEL = -1
"""In place of an input size, for frames that are answered without the model."""
_INPUT_BYTES = 32 << 20
_DECODED_AT_ONCE, _DECODED_AHEAD, _HELD_AHEAD = 32, 24, 256
_EARLY_LOOKS_AFTER = 60
"""Frames. A shorter video would gain less than loading the model for another thread costs."""
_UNREAD, _UNREAD_CELLS = 256, 1 << 19
_GATHER, _GATHER_S = 16, 1.0
"""While more are on their way, lossless answers are sent together, which costs both ends less."""


class Input(NamedTuple):
    content: Content
    arrived_s: float
    size: int = 0


@dataclass(eq=False, slots=True)
class EarlyLook:
    """A run of the backbone before the step that will use it, by a thread with nothing to do."""

    seen: ModelInput
    running: bool = False
    features: Any = None


@dataclass(eq=False, slots=True)
class Pending:
    """A frame on its way to an answer. seen: None if the model is not to run on it.

    fresh, look: the model's state starts anew, and the backbone runs.
    """

    frame: DecodedFrame
    arrived_s: float
    decode_s: float
    seen: ModelInput | None
    fresh: bool
    look: bool
    skipped: bool
    early: EarlyLook | None = None


class DecodeJob(NamedTuple):
    inputs: list[Input]
    pace: Pace


class AnswerJob(NamedTuple):
    """Only the first of the frames can need the model. last: no more will come.

    more: further frames are ready, and nobody is waiting for each answer.
    """

    frames: list[Pending]
    last: bool
    more: bool = False


class Queues:
    """cursors_until_s: the time of the newest cursor, or -inf.

    early_looks: whether spare threads may run the backbone on a file's waiting frames.
    """

    def __init__(
        self, options: Options, cursors_until_s: Callable[[], float], *, early_looks: bool = False
    ) -> None:
        self._options, self._cursors_until_s = options, cursors_until_s
        self._early_looks = early_looks and not options.live
        self._inputs: deque[Input] = deque()
        self._pending: deque[Pending] = deque()
        self._looks: deque[EarlyLook] = deque()
        self._outbox: list[pb.Saliency] = []
        self._input_bytes = self._inputs_done = self._inputs_told = self._damaged = 0
        self._modelled = self._answered = self._looking = 0
        self._has_begun = self._decoding = self._answering = self._at_keyframe = False
        self._stopped = self._flushed = self._has_map = self._stale = False
        self._told_s, self._input_s, self._frame_s = 0.0, math.inf, DEFAULT_FRAME_S
        self._move_by_s: float | None = None
        self._error: CallError | None = None
        self._time_s: float | None = None

    @property
    def has_room(self) -> bool:
        return len(self._inputs) < MAX_IN_FLIGHT and self._input_bytes < _INPUT_BYTES

    @property
    def is_stopped(self) -> bool:
        return self._stopped

    @property
    def is_busy(self) -> bool:
        """Whether a job is out."""
        return self._decoding or self._answering or self._looking > 0

    @property
    def is_finished(self) -> bool:
        return self._flushed and not self.is_busy

    @property
    def is_moving(self) -> bool:
        return isinstance(self._error, Moved)

    @property
    def backlog(self) -> int:
        return len(self._inputs) + len(self._pending)

    @property
    def time_s(self) -> float | None:
        """The newest decoded frame's."""
        return self._time_s

    @property
    def frame_s(self) -> float:
        return self._frame_s

    @property
    def counts(self) -> tuple[int, int]:
        """The frames answered, and the packets that were damaged."""
        return self._answered, self._damaged

    def submit(self, inputs: Iterable[Input]) -> None:
        for item in () if self._stopped else inputs:
            self._inputs.append(item)
            self._input_bytes, self._has_begun = self._input_bytes + item.size, True

    def end_inputs(self, now_s: float, error: CallError | None) -> None:
        """error: how the call ends, once the frames before it have been answered."""
        self._error = self._error or error
        if self._has_begun:
            self.submit([Input(None, now_s)])
        else:
            self.stop(None)

    def count_chunk(self) -> None:
        """For a container, the client's inputs are its pieces and not its packets."""
        self._inputs_done += 1

    def stop(self, error: CallError | None) -> None:
        """Decode no more. The frames that are decoded still get their answers."""
        self._stopped, self._error, self._input_bytes = True, self._error or error, 0
        self._inputs.clear()

    def abandon(self, error: CallError | None) -> None:
        """Do no more at all."""
        self._error = error or self._error
        self.stop(None)
        self._pending.clear()
        self._looks.clear()
        self._modelled, self._flushed = 0, True

    def move(self, now_s: float, by_s: float) -> None:
        """Stop for a handover after the next keyframe, or by this time. Repeat until it has."""
        self._move_by_s = by_s
        self._stop_if_due_to_move(now_s)

    def can_decode(self) -> bool:
        ahead = _HELD_AHEAD if self._options.is_prompt else _DECODED_AHEAD
        ready = self._inputs and not self._decoding and len(self._pending) < ahead
        return bool(ready) and self._has_outbox_room()

    def take_decode(self, now_s: float, turn_s: float) -> DecodeJob:
        """turn_s: about how long the job may take."""
        waited_s, pace = now_s - self._inputs[0].arrived_s, Pace.USUAL
        if self._is_late(waited_s):
            pace = Pace.BEHIND if waited_s > BEHIND_S else Pace.LATE
        elif self._cursors_until_s() > (self._time_s or 0) - GONE_S:
            pace = Pace.EVERY_FRAME
        one_by_one = self._options.is_prompt or self._move_by_s is not None
        count = 1 if one_by_one else min(max(1, int(turn_s / self._input_s)), _DECODED_AT_ONCE)
        inputs = [self._inputs.popleft() for _ in range(min(count, len(self._inputs)))]
        self._input_bytes -= sum(item.size for item in inputs)
        self._decoding = True
        return DecodeJob(inputs, pace)

    def finish_decode(self, job: DecodeJob, decoded: Decoded, now_s: float, spent_s: float) -> None:
        """`decoded.error` is a CallError."""
        self._decoding, self._at_keyframe = False, decoded.at_keyframe
        self._frame_s, self._damaged = decoded.frame_s, max(self._damaged, decoded.damaged)
        self._input_s = max(spent_s / len(job.inputs), 1e-6)
        ended = job.inputs[-1].content is None
        if self._options.input != "container":
            self._inputs_done += len(job.inputs) - ended
        for frame in () if self._stopped else decoded.frames:
            self._add(frame, job.inputs[-1].arrived_s, spent_s / len(decoded.frames))
        if isinstance(decoded.error, CallError):
            self._error = decoded.error
        if ended or decoded.error:
            self.stop(None)
        self._stop_if_due_to_move(now_s)

    def can_answer(self, now_s: float) -> int | None:
        """The model's input size that the next job needs, or NO_MODEL, or None with no job."""
        if self._answering or not self._has_outbox_room():
            return None
        if not self._pending:
            return NO_MODEL if self._is_complete() and not self._flushed else None
        head = self._pending[0]
        if head.seen is None or self._gives_way(head, now_s):
            return NO_MODEL
        held = self._options.hold_s and self._waits_for_cursors(head, now_s)
        return None if held or (head.early and head.early.running) else head.seen.size

    def take_answer(self, now_s: float, *, with_model: bool) -> AnswerJob:
        """with_model: `can_answer` gave a size, so the first frame is stepped, however late."""
        pending, frames = self._pending, list[Pending]()
        while pending:
            head = pending[0]
            if with_model and not frames:
                self._begin_step(head)
            elif head.seen is not None:
                if not self._gives_way(head, now_s):
                    break
                self._skip(head)
            head.skipped |= self._stale
            frames.append(pending.popleft())
        self._answering = True
        more = bool(pending) and not self._options.is_prompt
        return AnswerJob(frames, not pending and self._is_complete(), more)

    def finish_answer(self, job: AnswerJob, answers: list[pb.Saliency]) -> None:
        self._answering, self._flushed = False, self._flushed or job.last
        self._outbox += answers
        self._answered += len(answers)
        self._has_map |= bool(answers)

    def can_look(self) -> bool:
        return bool(self._looks) and not self._flushed

    def take_look(self) -> EarlyLook:
        """The furthest, so that the next step does not have to wait for it."""
        look = self._looks.pop()
        look.running, self._looking = True, self._looking + 1
        return look

    def finish_look(self, look: EarlyLook, features: Any) -> None:
        look.running, look.features, self._looking = False, features, self._looking - 1

    def has_news(self, now_s: float) -> bool:
        untold = self._inputs_done - self._inputs_told
        if not (self._outbox or untold):
            return self.is_finished
        if self._outbox and (
            self._options.is_prompt
            or now_s - self._told_s > _GATHER_S
            or not self._has_outbox_room()
        ):
            return True
        working = self._inputs or self._pending or self._decoding or self._answering
        return not working or max(len(self._outbox), untold) >= _GATHER

    def collect(self, now_s: float) -> pb.PredictResponse | None:
        if not self._outbox and self._inputs_done == self._inputs_told:
            return None
        frames, self._outbox = self._outbox, []
        self._inputs_told, self._told_s = self._inputs_done, now_s
        return pb.PredictResponse(
            frames=frames, inputs_done=self._inputs_done, damaged_packets=self._damaged
        )

    def outcome(self) -> CallError | None:
        if self._inputs_done and not (self._error or self._answered or self._options.resumed):
            return invalid("The stream has no picture that can be decoded.")
        return self._error

    def _add(self, frame: DecodedFrame, arrived_s: float, decode_s: float) -> None:
        seen, self._time_s = frame.seen, frame.time_s
        fresh = seen is not None and seen.fresh
        pending = Pending(frame, arrived_s, decode_s, seen, fresh, frame.look, frame.late)
        self._pending.append(pending)
        self._modelled += seen is not None
        # A frame's cursors cannot be known so early.
        early = self._early_looks and self._cursors_until_s() == -math.inf
        if seen and frame.look and early and self._answered >= _EARLY_LOOKS_AFTER:
            pending.early = EarlyLook(seen)
            self._looks.append(pending.early)

    def _begin_step(self, head: Pending) -> None:
        self._modelled, self._stale = self._modelled - 1, False
        if self._looks and self._looks[0] is head.early:
            self._looks.popleft()

    def _skip(self, head: Pending) -> None:
        """The next frame for the model takes over what this one would have done."""
        head.seen, self._modelled, self._stale = None, self._modelled - 1, True
        heir = next(each for each in self._pending if each.seen is not None)
        heir.fresh, heir.look = heir.fresh or head.fresh, heir.look or head.look

    def _gives_way(self, head: Pending, now_s: float) -> bool:
        waited_s = now_s - head.arrived_s - self._options.hold_s
        return self._modelled > 1 and self._is_late(waited_s)

    def _is_late(self, waited_s: float) -> bool:
        late_s = LATE_FRAMES * min(max(self._frame_s, 0.01), 0.1)
        return self._options.live and self._has_map and waited_s > late_s

    def _waits_for_cursors(self, head: Pending, now_s: float) -> bool:
        in_time = now_s < head.arrived_s + self._options.hold_s
        return in_time and self._cursors_until_s() < head.frame.time_s

    def _is_complete(self) -> bool:
        """Whether every frame that will be answered has been decoded."""
        return self._stopped and not self._decoding

    def _stop_if_due_to_move(self, now_s: float) -> None:
        """Only between two jobs, where the decoder's state agrees with the frames that wait."""
        if self._move_by_s is None or self._decoding or self._stopped:
            return
        if self._at_keyframe or now_s >= self._move_by_s:
            self.stop(Moved())

    def _has_outbox_room(self) -> bool:
        """A client that does not read stops its own stream, and takes no more memory."""
        if not self._outbox:
            return True
        count, first = len(self._outbox), self._outbox[0]
        return count < _UNREAD and count * first.width * first.height < _UNREAD_CELLS
