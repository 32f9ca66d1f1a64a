"""From the model's densities to the messages that a client asked for."""

import time
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazecast_media.analysis.bars import NO_BARS, Bars
from gazecast_media.analysis.cuts import Change
from gazecast_models.lookahead import Lookahead
from gazecast_proto import saliency_pb2 as pb
from gazecast_server.decoding.state import LATEST_S, to_bytes, to_floats
from gazecast_server.errors import CallError
from gazecast_server.models import is_density
from gazecast_server.settings import Settings
from gazecast_server.streams import resample
from gazecast_server.streams.boxes import Boxes
from gazecast_server.streams.offsets import Offsets
from gazecast_server.streams.options import Options
from gazecast_server.streams.queues import AnswerJob, Pending

_MOST_MAPS, _SMALL_CELLS = 4096, 256 * 256
_RELEASED_AT_ONCE = 24
_DRAWN_AT_ONCE = 4
"""More would gain little, and a map may have millions of cells."""


class Prediction(NamedTuple):
    """The model's output for one frame. features: set if they are new and regions are wanted."""

    density: NDArray[np.float32]
    features: NDArray[np.float32] | None
    viewers: int
    model_s: float


class Answers:
    """One stream's, in order. Used by one thread at a time.

    With lookahead, a frame is held until the model's maps reach far enough past it.
    """

    def __init__(self, options: Options, settings: Settings) -> None:
        self._options, self._settings = options, settings
        numerator, denominator = options.presentation.time_base.as_integer_ratio()
        self._time_base = pb.Rational(numerator=numerator, denominator=denominator)
        self._most_held = options.frames_in(options.lookahead_s)
        self._size: resample.Size | None = None
        self._count, self._viewers, self._is_small = 0, 0, False
        self._bars = NO_BARS
        self._last: pb.Saliency | None = None
        self._boxes = Boxes()
        self._offsets = Offsets(options.qp_offsets) if options.qp_offsets else None
        self._shot = Lookahead(options.lookahead_s)
        self._held: list[tuple[pb.Saliency, float]] = []
        """Each with the time at which its input arrived."""
        self._handed: deque[pb.Saliency] = deque()
        """Frames that an earlier server held, and whose inputs have yet to come again."""

    @property
    def repeats_cheaply(self) -> bool:
        """Whether a frame that the model leaves out needs no more than a copy of a small map."""
        return self._is_small and not (self._options.lookahead_s or self._offsets)

    def add(self, job: AnswerJob, made: Prediction | None) -> list[pb.Saliency]:
        """The answers that are now complete. made: for the first of the frames."""
        frames = job.frames
        done = self._note(frames[0], made) if made else []
        for pending in frames:
            if self._options.lookahead_s:
                self._held.append((self._describe(pb.Saliency(), pending, made), pending.arrived_s))
            else:
                done.append(self._at_once(pending, made))
            made = None
        if job.more and self._may_gather():
            return done
        ready = 0
        while ready < len(self._held) and self._shot.ready(self._held[ready][0].time_s):
            ready += 1
        return done + self._release(max(ready, len(self._held) - self._most_held))

    def flush(self) -> list[pb.Saliency]:
        return self._release(len(self._held))

    def save(self, message: pb.Handover) -> list[float]:
        """Returns the times of the frames that are held."""
        if self._last:
            message.last.CopyFrom(self._last)
            message.last.ClearField("qp_offsets")
        message.held.extend([*(answer for answer, _ in self._held), *self._handed])
        for time_s, density in zip(self._shot.times_s, self._shot.maps, strict=True):
            message.recent_maps.add(time_s=time_s, map=to_bytes(density))
        self._boxes.save(message)
        return [answer.time_s for answer, _ in self._held]

    def restore(self, message: pb.Handover, grid: resample.Size, bars: Bars) -> None:
        """Raises ValueError if it is not as `save` writes it. grid: the model's map."""
        if message.HasField("last"):
            last = message.last
            self._settings.check_cells(last.width, last.height)
            if last.ByteSize() > 4 * last.width * last.height + 16384:
                raise ValueError("its last answer is larger than its map")
            self._last, self._viewers = _copy(last), last.viewers
        times_s = [each.time_s for each in message.recent_maps]
        if times_s != sorted(times_s) or not all(abs(t) < LATEST_S for t in times_s):
            raise ValueError("its maps are not in order")
        if max(len(times_s), len(message.held)) > _MOST_MAPS:
            raise ValueError("it holds too many frames")
        if (message.held or times_s) and not self._options.lookahead_s:
            raise ValueError("it is of a stream with lookahead")
        for each in message.recent_maps:
            density = to_floats(each.map, grid)
            if not is_density(density):
                raise ValueError("a map is not a density")
            self._shot.add(each.time_s, density)
        self._handed.extend(map(_copy, message.held))
        self._viewers = self._handed[-1].viewers if self._handed else self._viewers
        self._bars = bars
        self._boxes.restore(message)

    def _note(self, pending: Pending, made: Prediction) -> list[pb.Saliency]:
        """Take in a step's output. Returns the last shot's held frames, if this begins another."""
        assert pending.seen
        done, time_s = [], pending.frame.time_s
        if pending.fresh:
            done, self._shot = self.flush(), Lookahead(self._options.lookahead_s)
            self._boxes = Boxes()
        self._bars, self._viewers = pending.seen.bars, made.viewers
        if made.features is not None:
            self._boxes.update(time_s, made.features)
        if self._options.lookahead_s:
            self._shot.add(time_s, made.density)
        return done

    def _at_once(self, pending: Pending, made: Prediction | None) -> pb.Saliency:
        if made:
            answer = self._describe(pb.Saliency(), pending, made)
            self._draw([answer], made.density[None])
        elif self._last:
            answer = self._describe(_copy(self._last), pending, None)
        else:
            raise _no_map()
        return self._send(answer, pending.arrived_s)

    def _may_gather(self) -> bool:
        """Maps cost less when many are made at once, but the wait must change none of them."""
        held, most = self._held, self._most_held
        if len(held) <= most:
            return False
        reach_s = held[-1][0].time_s - held[-1 - most][0].time_s
        unchanging = reach_s > self._options.lookahead_s - 1e-6
        return unchanging and self._is_small and len(held) < most + _RELEASED_AT_ONCE

    def _release(self, count: int) -> list[pb.Saliency]:
        if count <= 0:
            return []
        if not self._shot.maps:
            raise _no_map()
        ready, self._held = self._held[:count], self._held[count:]
        answers = [answer for answer, _ in ready]
        densities = self._shot.at([answer.time_s for answer in answers])
        for start in range(0, len(answers), _DRAWN_AT_ONCE):
            some = slice(start, start + _DRAWN_AT_ONCE)
            self._draw(answers[some], densities[some])
        return [self._send(*each) for each in ready]

    def _describe(
        self, answer: pb.Saliency, pending: Pending, made: Prediction | None
    ) -> pb.Saliency:
        frame = pending.frame
        answer.input, answer.time_s, answer.decode_s = frame.number, frame.time_s, pending.decode_s
        if frame.pts is None:
            answer.ClearField("pts")
        else:
            answer.pts = frame.pts
        answer.display_size.width, answer.display_size.height = frame.display_size
        answer.skipped, answer.model_s = pending.skipped, made.model_s if made else 0
        if self._handed and not made:
            held = self._handed.popleft()
            answer.cut, answer.looked, answer.viewers = held.cut, held.looked, held.viewers
        else:
            answer.cut = frame.seen is not None and frame.seen.change is Change.CUT
            answer.looked, answer.viewers = bool(made) and pending.look, self._viewers
        return answer

    def _draw(self, answers: list[pb.Saliency], densities: NDArray[np.float32]) -> None:
        self._size = size = self._size or self._settle(answers[0].display_size, densities[0])
        self._is_small = size[0] * size[1] <= _SMALL_CELLS
        floats, (x, y) = self._options.map.type == pb.MAP_TYPE_FLOAT32, self._bars
        maps = resample.to_whole(densities, size, self._bars).reshape(len(answers), -1)
        if not floats:
            scaled = maps * (255 / maps.max(1, keepdims=True))
            scaled += 0.5
            maps = scaled.astype(np.uint8)
        sums = maps.sum(1, dtype=np.float32 if floats else np.uint32).tolist()
        for answer, cells, total in zip(answers, maps, sums, strict=True):
            answer.map, (answer.height, answer.width) = cells.tobytes(), size
            answer.type = pb.MAP_TYPE_FLOAT32 if floats else pb.MAP_TYPE_UINT8
            answer.scale = 1 / total
            answer.time_base.CopyFrom(self._time_base)
            if x or y:
                answer.content.CopyFrom(pb.Region(left=x, top=y, right=1 - x, bottom=1 - y))
            self._boxes.put(answer, self._bars)

    def _send(self, answer: pb.Saliency, arrived_s: float) -> pb.Saliency:
        if self._offsets:
            self._offsets.put(answer)
        answer.index, answer.server_s = self._count, time.monotonic() - arrived_s
        self._count, self._last = self._count + 1, answer
        return answer

    def _settle(self, shown: pb.Size, density: NDArray[np.float32]) -> resample.Size:
        wanted, aspect = self._options.map, shown.width / shown.height
        width, height = wanted.width, wanted.height
        if wanted.long_side:
            width, height = (wanted.long_side, 0) if aspect >= 1 else (0, wanted.long_side)
        if not (width or height):
            return density.shape[0], density.shape[1]
        size = height or max(1, round(width / aspect)), width or max(1, round(height * aspect))
        self._settings.check_cells(size[1], size[0])
        return size


def _copy(answer: pb.Saliency) -> pb.Saliency:
    copy = pb.Saliency()
    copy.CopyFrom(answer)
    return copy


def _no_map() -> CallError:
    return CallError("bad_handover", "The handover has no map to go on from: resume without it.")
