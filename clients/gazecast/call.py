"""One stream's call on sync gRPC. Any threads may send and receive."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from gazecast import errors
from gazecast.connection import Channels
from gazecast.conversation import UNTAKEN, Conversation
from gazecast.results import Saliency
from gazecast_proto import saliency_pb2 as pb

_MIND_EVERY_S = 0.25


class Call:
    """Whoever waits for an answer reads the next message, which saves a change of threads."""

    def __init__(self, channels: Channels, talk: Conversation) -> None:
        self.talk, self._channels = talk, channels
        self._lock = threading.RLock()
        self._changed, self._sendable = (threading.Condition(self._lock) for _ in range(2))
        self._over = threading.Event()
        self._reading, self._calls = False, 0
        self._own_channel: Any = None
        self._dial(channels.stub)
        try:
            with self._lock:
                self._wait(lambda: talk.model is not None, read=True)
            if talk.model is None:
                server = channels.connection.server
                raise talk.error or errors.Unavailable(f"{server} ended the call at once.")
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._mind, name="gazecast-mind", daemon=True).start()

    def send(self, item: pb.Packet | pb.RawFrame | pb.PredictRequest, *, read: bool = True) -> None:
        """read: make room by reading answers. Without it, only a receiver makes room."""
        with self._lock:
            if not isinstance(item, pb.PredictRequest):
                self._wait(lambda: self.talk.has_room, read)
            self.talk.push(item)
            if self.talk.has_request:
                self._sendable.notify()

    def end_inputs(self, error: BaseException | None = None) -> None:
        with self._lock:
            self.talk.end_inputs(error)
            self._sendable.notify()

    def receive(self) -> Saliency | None:
        """None after the last."""
        with self._lock:
            self._wait(lambda: bool(self.talk.answers), read=True)
            if self.talk.answers:
                return self.talk.answers.popleft()
        self.talk.conclude()
        return None

    def close(self, error: BaseException | None = None) -> None:
        with self._lock:
            self.talk.end(error or errors.Error("The stream was closed."))
            self._hang_up()

    def _dial(self, stub: Any) -> None:
        link = self._channels.connection
        requests = self._requests(self._calls)
        self._responses = stub.Predict(requests, metadata=link.metadata(self.talk.stream_id))
        self._timer = threading.Timer(link.timeout_s or 1e6, self._responses.cancel)
        self._timer.daemon = True
        self._timer.start()

    def _hang_up(self) -> None:
        self._calls += 1
        self._timer.cancel()
        self._responses.cancel()
        if self._own_channel:
            self._own_channel.close()
        self._sendable.notify_all()
        self._changed.notify_all()
        if self.talk.over:
            self._over.set()

    def _requests(self, call: int) -> Iterator[pb.PredictRequest]:
        """gRPC runs this on a thread of its own."""
        request: pb.PredictRequest | None = self.talk.first_request
        while request is not None:
            yield request
            with self._lock:
                self._sendable.wait_for(lambda: self.talk.has_request or call != self._calls)
                request = self.talk.next_request() if call == self._calls else None
                self._changed.notify_all()

    def _mind(self) -> None:
        """Reads now and then, so that a stream whose caller is idle can still move."""
        while not self._over.wait(_MIND_EVERY_S):
            with self._lock:
                if not (self._reading or self.talk.over) and len(self.talk.answers) < UNTAKEN:
                    self._read()

    def _wait(self, ready: Callable[[], bool], read: bool) -> None:
        talk = self.talk
        while not (ready() or talk.over):
            if not read or self._reading:
                self._changed.wait()
            # While a request can go, sending it is what makes room, unless the call has broken.
            elif (
                talk.has_room
                or not talk.has_request
                or not (self._changed.wait(0.2) or self._reading)
            ):
                self._read()

    def _read(self) -> None:
        self._reading = True
        try:
            if (response := self._next_response()) is None:
                return self._ended(None)
            self.talk.absorb(response)
            self._timer.cancel()
            if self.talk.has_request:
                self._sendable.notify()
        except (grpc.RpcError, errors.Error) as fault:
            self._ended(errors.convert(fault, self._channels.connection.server))
        finally:
            self._reading = False
            self._changed.notify_all()

    def _next_response(self) -> pb.PredictResponse | None:
        self._lock.release()
        try:
            return next(self._responses, None)
        finally:
            self._lock.acquire()

    def _ended(self, error: BaseException | None) -> None:
        if self._timer.finished.is_set() and not self.talk.accepted:
            error = self._channels.connection.too_slow()
        wait_s = self.talk.interrupted(self._channels.reason(error))
        self._hang_up()
        if wait_s is not None and not self._changed.wait_for(lambda: self.talk.over, wait_s):
            try:
                self._own_channel, stub = self._channels.another()
                self._dial(stub)
            except errors.Error as refusal:
                self.close(refusal)
