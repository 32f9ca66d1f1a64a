"""One stream's decoding, on the thread and in the process that calls it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gazecast_media.analysis.preprocessor import Preprocessor
from gazecast_media.analysis.shrink import Shrinker
from gazecast_media.reading.coded import Packet
from gazecast_media.reading.decoder import Decoder, Frame, Presenter
from gazecast_models.schedule import ModelSchedule
from gazecast_proto import saliency_pb2 as pb
from gazecast_server.decoding import raw, state
from gazecast_server.decoding.history import History
from gazecast_server.decoding.interface import Content, Decoded, DecodedFrame, Pace, Setup
from gazecast_server.decoding.selection import AnyFrame, Selected, Selector

_LEAST_PIXELS = 640 * 360
"""Without the loop filter, the model would see the blocks of a smaller picture."""
_MOST_REDECODED_PIXELS, _MOST_REDECODED_BYTES = 2e9, 64 << 20


class StreamDecoder:
    """Making one does not block or fail: FFmpeg's decoder is opened with the first packet."""

    shrinker = Shrinker

    def __init__(self, setup: Setup) -> None:
        self._setup, self.place, self.threads = setup, object(), setup.threads
        self._pixels = setup.coding.width * setup.coding.height if setup.coding else 0
        self._rough = not setup.exact and self._pixels >= _LEAST_PIXELS
        # Only lookahead makes up for the frames that are left out, and allows their delay.
        thin = setup.lookahead and self._pixels and not setup.exact
        self._history = History(_MOST_REDECODED_BYTES) if thin else None
        self._redecoded_from = -1
        self._preprocessor = Preprocessor(setup.sizes, self.shrinker(rough=self._rough))
        self._schedule = ModelSchedule(
            setup.look_every_s, setup.exact, setup.lookahead, setup.prompt
        )
        self._selector = Selector(self._preprocessor, self._schedule, self._redecode)
        self._decoder: Decoder | None = None
        self._presenter = Presenter(setup.presentation)
        self._taken, self._keyframes = 0, set[int]()
        self._known_until_s, self._saved_look_s = -math.inf, math.nan
        self._saved_analysis: object = None
        given = pb.DecodingState.FromString(setup.state)
        if given.clock.HasField("time_s"):
            self._presenter.clock = state.restore_clock(given)
            self._known_until_s = given.clock.time_s
        else:
            self._presenter.clock.start_s = given.clock.start_s
        state.restore_analysis(given, setup.sizes, self._preprocessor, self._schedule)

    def decode(self, inputs: Sequence[Content], pace: Pace) -> Decoded:
        frames: list[DecodedFrame] = []
        error, self._schedule.every_frame = None, pace is Pace.EVERY_FRAME
        try:
            for content in inputs:
                frames += self._take(content, pace)
        except Exception as fault:
            error = fault
        first = self._setup.first_input
        shown = [
            frame.number - first for frame in frames if frame.number - first in self._keyframes
        ]
        if shown:
            self._keyframes = {number for number in self._keyframes if number > shown[-1]}
        damaged = self._decoder.damaged if self._decoder else 0
        return Decoded(frames, self._presenter.clock.frame_s, damaged, bool(shown), error)

    def rearrange(self, threads: int) -> None:
        pass

    def state(self) -> bytes:
        analysis = state.save_analysis(self._preprocessor, self._schedule)
        return state.save_clock(self._presenter.clock) + analysis + state.save_look(self._schedule)

    def changes(self) -> dict[str, bytes]:
        """The parts of `state` that have changed since the last call. Most frames change one."""
        cuts, plan = self._preprocessor.cuts, self._schedule
        parts = {"clock": state.save_clock(self._presenter.clock)}
        if self._saved_analysis != (stamp := (cuts.last_s, cuts.flash_s, plan.stepped_s)):
            self._saved_analysis = stamp
            parts["analysis"] = state.save_analysis(self._preprocessor, plan)
        if self._saved_look_s != plan.looked_s:
            self._saved_look_s, parts["look"] = plan.looked_s, state.save_look(plan)
        return parts

    def close(self) -> None:
        self._decoder = None

    def _take(self, content: Content, pace: Pace) -> list[DecodedFrame]:
        number, self._taken = self._taken, self._taken + 1
        if not isinstance(content, Packet) or (content.keyframe and not content.discard):
            self._keyframes.add(number)
        if isinstance(content, pb.RawFrame):
            return self._examined([self._raw(content, number)], pace)
        if content is None:
            return self._examined(self._decoder.flush() if self._decoder else [], pace)
        if self._decoder is None:
            self._decoder = self._open(self._setup.threads)
            self._decoder.presenter = self._presenter
        if (history := self._history) is None:
            return self._examined(self._decoder.decode(content, hurry=pace is Pace.BEHIND), pace)
        history.add([content], ())
        frames = self._decoder.decode(content, keep_spare=not self._may_redecode(history))
        examined = self._examined(frames, pace)
        history.add((), [frame.number for frame in frames])
        return examined

    def _open(self, threads: int) -> Decoder:
        setup = self._setup
        assert setup.coding
        return Decoder(
            setup.coding,
            setup.presentation,
            threads=threads,
            max_pixels=setup.max_pixels,
            hardware=setup.hardware,
            live=setup.live,
            rough=self._rough,
            thin=self._history is not None,
        )

    def _raw(self, message: pb.RawFrame, number: int) -> AnyFrame:
        setup, pts = self._setup, message.pts if message.HasField("pts") else None
        if not message.HasField("display_size"):
            return self._presenter.present(raw.frame(message, setup.max_pixels), pts, 0, number)
        geometry = raw.shown_at(message.display_size.width, message.display_size.height)
        video = raw.picture(message, setup.sizes) or raw.frame(message, setup.max_pixels)
        return raw.Shrunk(video, geometry, self._presenter.tick(pts), pts, number)

    def _examined(self, frames: Sequence[AnyFrame], pace: Pace) -> list[DecodedFrame]:
        examined, spare = [], list[Frame]()
        for frame in frames:
            if frame.time_s <= self._known_until_s:
                examined.append(self._described(frame))
            elif isinstance(frame, Frame) and frame.spare:
                spare.append(frame)
            elif pace >= Pace.LATE or frame.video is None:
                examined.append(self._described(frame)._replace(late=True))
            else:
                selected = self._selector.select(spare, frame)
                examined += map(self._described, [*spare, frame], selected)
                spare = []
        return examined + [self._described(frame) for frame in spare]

    def _described(self, frame: AnyFrame, selected: Selected = Selected()) -> DecodedFrame:  # noqa: B008
        number, size = self._setup.first_input + frame.number, frame.geometry.display_size
        return DecodedFrame(number, frame.time_s, frame.pts, size, *selected)

    def _may_redecode(self, history: History) -> bool:
        """Going back to the keyframe is dear, so it is done once for each, and not from far."""
        near = len(history) * self._pixels < _MOST_REDECODED_PIXELS and history.is_under_half
        return near and history.first != self._redecoded_from

    def _redecode(self, spare: Sequence[Frame]) -> Sequence[Frame]:
        """For a cut among spare frames, where the encoder did not put a keyframe on it."""
        history, lacking = self._history, {frame.number for frame in spare if frame.video is None}
        if not (lacking and history and history.is_whole):
            return spare
        self._redecoded_from, decoder, again = history.first, self._open(1), []
        for number, packet in enumerate(history.replay()[: max(lacking) + 1 - history.first]):
            wanted = replace(packet, discard=history.first + number not in lacking)
            again += decoder.decode(wanted, keep_spare=True)
        pictures = {history.first + frame.number: frame.video for frame in again + decoder.flush()}
        return [replace(frame, video=frame.video or pictures.get(frame.number)) for frame in spare]
