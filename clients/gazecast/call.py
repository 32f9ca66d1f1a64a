"""One stream's calls on sync gRPC. Any threads may send and receive."""

import threading
from collections.abc import Iterator
from typing import Any

import grpc

from gazecast import errors
from gazecast.connection import Channels
from gazecast.feeding import Batch
from gazecast.inputs import Input
from gazecast.protocol import READ_AHEAD, StreamState
from gazecast.results import Saliency
from gazecast_proto import saliency_pb2 as pb

_READ_EVERY_S = 0.25


class Call:
    """Whoever waits for an answer reads the next message, which saves a change of threads."""

    def __init__(self, channels: Channels, state: StreamState) -> None:
        self.state, self._channels = state, channels
        self.lock = threading.RLock()
        """Guards `state`."""
        self._changed, self._sendable, self._hungry, self._unread = (
            threading.Condition(self.lock) for _ in range(4)
        )
        self._reading = self._read_always = False
        self._dialled = 0
        self._own_channel: Any = None
        self._dial(channels.stub(state))
        try:
            with self.lock:
                while not (state.model or state.over):
                    self._read_once()
            if state.model is None:
                raise state.error or channels.connection.ended_at_once()
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._read_unasked, name="gazecast-read", daemon=True).start()

    def send(self, item: Input | pb.PredictRequest) -> None:
        """It makes room by reading answers, so sending far ahead never blocks for good."""
        state = self.state
        with self.lock:
            while not (state.has_room or isinstance(item, pb.PredictRequest)):
                # While a request can go, sending it is what makes room, unless the call has broken.
                if not (state.has_request and (self._changed.wait(0.2) or state.has_room)):
                    self._read_once()
            state.push(item)
            self._offer()

    def feed(self, batch: Batch) -> bool:
        """Wait until the receiver has made room. Returns whether the stream takes more."""
        with self.lock:
            self._hungry.wait_for(lambda: self.state.is_hungry)
            return self.push(batch)

    def push(self, batch: Batch) -> bool:
        with self.lock:
            more = batch.push_to(self.state)
            self._offer()
            return more

    def receive(self) -> Saliency | None:
        """None after the last."""
        state = self.state
        with self.lock:
            while not (state.answers or state.over):
                self._read_once()
            if len(state.answers) == READ_AHEAD:
                self._hungry.notify()
            return state.take()

    def read_always(self) -> None:
        """For a caller who works between answers, and should find them ready."""
        with self.lock:
            self._read_always = True
            self._unread.notify()

    def close(self, error: BaseException | None = None) -> None:
        with self.lock:
            self.state.end(error or errors.closed("stream"))
            self._hang_up()

    def _offer(self) -> None:
        if self.state.has_request:
            self._sendable.notify()

    def _dial(self, stub: Any) -> None:
        link = self._channels.connection
        requests = self._requests(self._dialled)
        self._responses = stub.Predict(requests, metadata=link.metadata(self.state.id))
        self._timer = threading.Timer(link.timeout_s or 0, self._responses.cancel)
        self._timer.daemon = True
        if link.timeout_s:
            self._timer.start()

    def _hang_up(self) -> None:
        self._dialled += 1
        self._timer.cancel()
        self._responses.cancel()
        if self._own_channel:
            self._own_channel.close()
        for condition in (self._changed, self._sendable, self._hungry, self._unread):
            condition.notify_all()

    def _requests(self, call: int) -> Iterator[pb.PredictRequest]:
        """gRPC runs this on a thread of its own."""
        state = self.state
        request: pb.PredictRequest | None = state.first_request
        while request is not None:
            yield request
            with self.lock:
                while call == self._dialled and not state.has_request:
                    if not self._sendable.wait(state.tick_s):
                        state.tick()
                was_full = not state.has_room
                request = state.next_request() if call == self._dialled else None
                if was_full and state.has_room:
                    self._changed.notify_all()
                    self._hungry.notify()

    def _read_unasked(self) -> None:
        """Reads now and then, so that a stream whose caller is idle can still move."""
        state = self.state
        with self.lock:
            while not state.over:
                self._unread.wait(_READ_EVERY_S)
                while state.wants_response and not (self._reading or state.over):
                    self._read()
                    if not self._read_always:
                        break

    def _read_once(self) -> None:
        """Read a message, or wait for the thread that is reading one."""
        if self._reading:
            self._changed.wait()
        elif not self.state.over:
            self._read()

    def _read(self) -> None:
        self._reading = True
        try:
            if (response := self._next_response()) is None:
                return self._ended(None)
            was_accepted = self.state.accepted
            self.state.absorb(response)
            if was_accepted:
                self._offer()
            else:
                self._timer.cancel()
                self._sendable.notify()  # Even with nothing to send, since `tick_s` is now known.
        except (grpc.RpcError, errors.Error) as fault:
            self._ended(self._channels.error(fault, accepted=self.state.accepted))
        finally:
            self._reading = False
            self._changed.notify_all()
            if self._read_always:
                self._unread.notify()

    def _next_response(self) -> pb.PredictResponse | None:
        self.lock.release()
        try:
            return next(self._responses, None)
        finally:
            self.lock.acquire()

    def _ended(self, error: BaseException | None) -> None:
        if self._timer.finished.is_set() and not (self.state.accepted or self.state.over):
            error = self._channels.connection.too_slow()
        wait_s = self.state.interrupted(error)
        self._hang_up()
        if wait_s is not None and not self._changed.wait_for(lambda: self.state.over, wait_s):
            try:
                self._own_channel, stub = self._channels.another()
                self._dial(stub)
            except errors.Error as refusal:
                self.close(refusal)
