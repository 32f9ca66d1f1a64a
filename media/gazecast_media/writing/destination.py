"""Sending an output to a URL, which may not be there yet, may stall, and may go and come back."""

import threading
from collections import deque
from typing import Any

import av

from gazecast_media.errors import MediaError, log
from gazecast_media.reading import urls
from gazecast_media.reading.side_data import PYAV_18
from gazecast_media.reconnecting import Backoff, Network
from gazecast_media.writing.muxer import Header, Muxer

_BACKLOG_S = 5.0
"""So much video may wait. Then a live output drops it, and any other slows its encoder."""
_FAREWELL_S = 2.0
_POLL_S = 0.1
_WITH_HANDSHAKE = ("https", "rtmp", "rtmps", "rtsp", "rtsps", "tls")
_NEVER_TLS = ("rtmp", "rtp", "srt", "tcp", "udp")


class Destination:
    """Like a `Muxer`, but on a thread of its own, so that a live encoder never waits for it."""

    def __init__(self, header: Header, url: str, network: Network, live: bool) -> None:
        self._header, self._url, self._network, self._live = header, url, network, live
        self._options = urls.ffmpeg_options(url, network.ca_file)
        if urls.scheme_of(url) in _NEVER_TLS:  # PyAV warns the user of options that go unused.
            self._options.pop("tls_verify")
            self._options.pop("ca_file", None)
        if PYAV_18 and urls.scheme_of(url) in _WITH_HANDSHAKE:
            # It connects with the GIL held, so until this runs out nothing else can happen.
            waits = self._options.keys() & {"rw_timeout", "timeout"}
            self._options |= dict.fromkeys(waits, "3000000")
        self._name, self._video = urls.public_name(url), header.streams[0].index
        self._backoff = Backoff(self._name, network)
        self._queue: deque[av.Packet[Any]] = deque()
        self._changed = threading.Condition()
        self._queued_s = self._taken_s = 0.0
        self._closing = self._connected = self._dropping = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="gazecast-send", daemon=True)
        self._thread.start()

    def write(self, packet: "av.Packet[Any]") -> None:
        with self._changed:
            while not self._live and self._queue and self._is_behind() and not self._is_over():
                self._changed.wait(_POLL_S)
            if self._error:
                raise self._error
            if self._live and self._is_keyframe(packet):
                self._catch_up(_time_s(packet))
            if packet.stream_index == self._video:
                self._queued_s = _time_s(packet)
            self._queue.append(packet)
            self._changed.notify_all()

    def close(self) -> None:
        """Waits until all has been sent, or for a moment if the job has been stopped."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        while self._thread.is_alive() and not self._network.stop.is_set():
            self._thread.join(_POLL_S)
        self._thread.join(_FAREWELL_S)
        if self._error and not self._network.stop.is_set():
            raise self._error

    def abandon(self) -> None:
        with self._changed:
            self._closing = True
            self._queue.clear()
            self._changed.notify_all()

    def _catch_up(self, now_s: float) -> None:
        behind = bool(self._queue) and self._is_behind()
        if behind and self._connected and not self._dropping:
            log.warning("%s does not keep up, so parts of the video are dropped.", self._name)
        self._dropping = behind or (self._dropping and bool(self._queue))
        if behind:
            self._queue.clear()
            self._taken_s = now_s

    def _run(self) -> None:
        try:
            resumed = False
            while error := self._one_connection(resumed):
                passing = isinstance(error, urls.Unreachable) and not (self._live and self._closing)
                if not (passing and self._backoff.wait(error, self._live)):
                    raise error
                resumed = True
        except Exception as error:
            self._error = error

    def _one_connection(self, resumed: bool) -> MediaError | None:
        """Returns why it ended early."""
        try:
            muxer = Muxer(self._header, self._url, self._options)
        except av.FFmpegError as error:
            return urls.open_error(self._url, error, self._network.ca_file)
        try:
            self._connected = True
            self._send(muxer, resumed)
            muxer.close()
        except av.FFmpegError as error:
            muxer.abandon()
            return urls.Unreachable(f"Cannot write {self._name}: {urls.cause_of(error)}.")
        finally:
            self._connected = False
        return None

    def _send(self, muxer: Muxer, resumed: bool) -> None:
        """A later connection begins with a keyframe, and with times that count from it."""
        start_s = None if resumed else 0.0
        while (packet := self._take()) is not None:
            time_s, unit = _time_s(packet), packet.time_base
            if start_s is None and self._is_keyframe(packet):
                start_s = time_s
            if start_s is None or (resumed and time_s < start_s):
                continue
            assert packet.pts is not None and packet.dts is not None and unit
            shift = round(start_s / float(unit))
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            muxer.write(packet)
            if time_s > start_s + 1:
                self._backoff.succeeded()

    def _take(self) -> "av.Packet[Any] | None":
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
            packet = self._queue.popleft() if self._queue else None
            if packet is not None and packet.stream_index == self._video:
                self._taken_s = _time_s(packet)
            self._changed.notify_all()
        return packet

    def _is_keyframe(self, packet: "av.Packet[Any]") -> bool:
        return packet.stream_index == self._video and packet.is_keyframe

    def _is_behind(self) -> bool:
        return self._queued_s - self._taken_s > _BACKLOG_S

    def _is_over(self) -> bool:
        return bool(self._error) or self._network.stop.is_set()


def _time_s(packet: "av.Packet[Any]") -> float:
    return (packet.dts or 0) * float(packet.time_base or 0)
