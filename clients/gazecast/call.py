"""One stream's call on sync gRPC. Any threads may send and receive."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from gazecast import errors
from gazecast.connection import Connection
from gazecast.conversation import Conversation
from gazecast.results import Saliency
from gazecast_proto import saliency_pb2 as pb
from gazecast_proto.saliency_pb2_grpc import SaliencyServiceStub


class Call:
    """There is no thread that reads: whoever waits for an answer reads the next message."""

    def __init__(
        self, stub: SaliencyServiceStub, connection: Connection, talk: Conversation
    ) -> None:
        self.talk, self._server = talk, connection.server
        self._lock = threading.RLock()
        self._changed, self._sendable = (threading.Condition(self._lock) for _ in range(2))
        self._reading = False
        metadata = connection.metadata(talk.stream_id)
        self._responses: Any = stub.Predict(self._requests(), metadata=metadata)
        timer = threading.Timer(
            connection.timeout_s or 1e6, lambda: self.close(connection.too_slow())
        )
        timer.daemon = True
        timer.start()
        try:
            with self._lock:
                self._wait(lambda: talk.model is not None, read=True)
            if talk.model is None:
                raise talk.error or errors.Unavailable(f"{self._server} ended the call at once.")
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()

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
            self._end(error or errors.Error("The stream was closed."))
        self._responses.cancel()

    def _requests(self) -> Iterator[pb.PredictRequest]:
        """gRPC runs this on a thread of its own."""
        request: pb.PredictRequest | None = self.talk.first_request
        while request is not None:
            yield request
            with self._lock:
                self._sendable.wait_for(lambda: self.talk.has_request)
                request = self.talk.next_request()
                self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool], read: bool) -> None:
        talk = self.talk
        while not (ready() or talk.over):
            # While a request can go, sending it is what makes room.
            if not read or self._reading or (not talk.has_room and talk.has_request):
                self._changed.wait()
            else:
                self._read()

    def _read(self) -> None:
        response, error = None, None
        self._reading = True
        self._lock.release()
        try:
            response = next(self._responses, None)
        except grpc.RpcError as fault:
            error = errors.convert(fault, self._server)
        finally:
            self._lock.acquire()
            self._reading = False
            self._changed.notify_all()
        if response is None:
            self._end(error)
        else:
            self.talk.absorb(response)
            if self.talk.has_request:
                self._sendable.notify()

    def _end(self, error: BaseException | None) -> None:
        self.talk.end(error)
        self._sendable.notify()
        self._changed.notify_all()
