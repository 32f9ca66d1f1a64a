"""What the sync and the async client have in common: all but their I/O."""

import os
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from gazecast import inputs, viewers
from gazecast.connection import (
    DEFAULT_RESUME_S,
    DEFAULT_SERVER,
    DEFAULT_TIMEOUT_S,
    Channels,
    Connection,
    Tls,
)
from gazecast.errors import Error, InvalidInput
from gazecast.feeding import Feed, Video
from gazecast.inputs import CodedVideo, Messages, ShrunkPicture
from gazecast.local import DEFAULT_MAX_STREAMS, LocalServer, ModelName
from gazecast.options import Options
from gazecast.pictures import PictureLike
from gazecast.protocol import StreamState
from gazecast.results import Model
from gazecast.retries import ShortRetries
from gazecast_media.reading.urls import CaFile
from gazecast_proto import saliency_pb2 as pb


@dataclass(frozen=True, slots=True)
class Request:
    """A call with one request and one response, which is made again if it is refused."""

    channels: Channels
    method: str
    message: Any
    stream_id: str | None = None
    _retries: ShortRetries = field(default_factory=ShortRetries)

    def send(self) -> Any:
        link, method = self.channels.connection, getattr(self.channels.stub(), self.method)
        return method(self.message, timeout=link.timeout_s, metadata=link.metadata(self.stream_id))

    def wait_s(self, fault: Exception) -> float:
        """The seconds until the next try. With none left, it raises the SDK's error."""
        error = self.channels.error(fault)
        if (wait_s := self._retries.wait_s(error)) is None:
            raise error from fault
        return wait_s


class BaseClient:
    """A connection to a server. One client serves any number of streams.

    timeout_s: for a stream to be accepted, and for each other call.
    resume_s: how long a stream whose server has gone looks for another at the same address.
    plaintext_token: send the token to another machine even without TLS.
    """

    _library: Any

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        plaintext_token: bool = False,
        timeout_s: float | None = DEFAULT_TIMEOUT_S,
        resume_s: float = DEFAULT_RESUME_S,
    ) -> None:
        connection = Connection(server, token, tls, plaintext_token, timeout_s, resume_s)
        self._channels, self._resume_s = Channels(connection, self._library), resume_s

    @classmethod
    def local(
        cls,
        *,
        model: ModelName | None = None,
        threads: int | None = None,
        max_streams: int = DEFAULT_MAX_STREAMS,
    ) -> Self:
        """A client of a server inside this process, which stops when the client is closed.

        model: a name from `gazecast models`, or an exported folder. threads: default, one a core.
        """
        server = LocalServer(model, threads, max_streams)
        # A large model may take minutes to compile, and this server cannot go missing.
        client = cls(server.address, token=server.token, timeout_s=None, resume_s=0)
        client._channels.local = server
        if cls._library is grpc:  # An asyncio channel can be closed only in its loop.
            server.before_stopping(client._channels.close)
        return client

    def _feed(self, video: Video, options: Options, bgr: bool, ca_file: CaFile) -> Feed:
        return Feed(video, self._named(options), self._resume_s, bgr, ca_file)

    def _stream_state(
        self,
        frame_rate: float | Fraction | None,
        still: bool,
        packets_of: CodedVideo | None,
        options: Options,
    ) -> StreamState:
        if packets_of is None:
            video = inputs.open_raw(frame_rate, still)
        elif isinstance(packets_of, CodedVideo):
            video = inputs.open_packets(packets_of)
        else:
            raise InvalidInput(f"packets_of is a `Source`, not {type(packets_of).__name__}.")
        return StreamState(video, self._named(options), resume_s=self._resume_s)

    def _named(self, options: Options) -> Options:
        """The options, with their model as the server knows it."""
        model, local = options.get("model"), self._channels.local
        if not (model and isinstance(model, str | os.PathLike)):
            return options
        return options | Options(model=local.model_name(model) if local else os.fspath(model))

    def _add_cursors(self, stream_id: str, key: str, cursors: viewers.CursorsLike) -> Request:
        message = pb.AddCursorsRequest(cursor_key=key, cursors=viewers.cursors_message(cursors))
        return Request(self._channels, "AddCursors", message, stream_id)

    def _list_models(self) -> Request:
        return Request(self._channels, "ListModels", pb.ListModelsRequest())


class BaseStream:
    """What a caller can see of a stream that a server has accepted."""

    _state: StreamState | None = None

    @property
    def id(self) -> str:
        return self._accepted.id

    @property
    def model(self) -> Model:
        assert self._accepted.model
        return self._accepted.model

    @property
    def regions(self) -> bool:
        """Whether the server looks for heads and text."""
        return self._accepted.regions

    @property
    def lookahead_s(self) -> float:
        """How much later video the server may use for a map."""
        return self._accepted.lookahead_s

    @property
    def damaged_packets(self) -> int:
        return self._state.damaged if self._state else 0

    @property
    def _accepted(self) -> StreamState:
        if not (self._state and self._state.model):
            raise Error("The stream is not open yet: await it, or enter it with `async with`.")
        return self._state

    @staticmethod
    def _cursors(cursors: viewers.CursorsLike) -> pb.PredictRequest:
        return pb.PredictRequest(cursors=viewers.cursors_message(cursors))

    @staticmethod
    def _prior(cells: ArrayLike, time_s: float, viewers_worth: float) -> pb.PredictRequest:
        return pb.PredictRequest(priors=[viewers.prior_message(cells, time_s, viewers_worth)])


class BaseSender(BaseStream):
    """A stream whose caller sends the video."""

    _pixel_aspect: Fraction | None
    _bgr: bool

    def shrink(self, picture: PictureLike) -> ShrunkPicture:
        """The work that `send` does on a picture, for one that will be sent many times."""
        return self._messages.shrunk(picture)

    @cached_property
    def _messages(self) -> Messages:
        sizes = None if self._accepted.takes_packets else self.model.input_sizes
        return Messages(sizes, self._pixel_aspect, self._bgr)
