"""How to reach a server, for the sync and the async client alike."""

import os
import re
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from gazecast import errors
from gazecast.errors import InvalidInput, Timeout, Unavailable
from gazecast.local import LocalServer
from gazecast.protocol import StreamState
from gazecast_proto import IN_BAND, STREAM_ID_KEY, is_local
from gazecast_proto.saliency_pb2_grpc import SaliencyServiceStub

DEFAULT_SERVER = "127.0.0.1:50051"
DEFAULT_TIMEOUT_S = DEFAULT_RESUME_S = 30.0
_STREAMS_A_CONNECTION = 8
"""A large server shares connections out among its processes, and has to relay what is uneven."""
_ADDRESS = re.compile(r"(\[[\w:.%]+\]|[\w.-]+):\d{1,5}|unix:.+")

File = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Tls:
    """PEM files. ca: who signed the server's certificate; None for the public authorities.

    cert, key: the client's own, for mutual TLS.
    """

    ca: File | None = None
    cert: File | None = None
    key: File | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if bool(self.cert) != bool(self.key):
            raise InvalidInput("Mutual TLS needs both the client's certificate and its key.")
        try:
            files = [Path(f).read_bytes() if f else None for f in (self.ca, self.key, self.cert)]
        except OSError as error:
            raise InvalidInput(f"Cannot read {error.filename}: {error.strerror}.") from error
        return grpc.ssl_channel_credentials(*files)


@dataclass(frozen=True, slots=True)
class Connection:
    server: str
    token: str | None = field(repr=False)
    tls: Tls | None
    plaintext_token: bool
    timeout_s: float | None
    resume_s: float

    def __post_init__(self) -> None:
        if not (isinstance(self.server, str) and _ADDRESS.fullmatch(self.server)):
            raise InvalidInput(f"{self.server!r} is not HOST:PORT, such as {DEFAULT_SERVER}.")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InvalidInput("A token has only printable ASCII characters.")
        if self.token and not (self.tls or is_local(self.server) or self.plaintext_token):
            raise InvalidInput(
                f"Anyone on the way to {self.server} could read the token: "
                "use TLS, or allow a plaintext token."
            )
        if self.tls:
            self.tls.credentials()

    def open(self, library: Any) -> Any:
        """A channel of `grpc` or of `grpc.aio`."""
        options = [
            ("grpc.max_receive_message_length", 256 << 20),
            ("grpc.keepalive_time_ms", 15_000),
            ("grpc.keepalive_timeout_ms", 15_000),
            ("grpc.http2.ping_timeout_ms", 15_000),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.enable_http_proxy", int(not is_local(self.server))),
            ("grpc.enable_retries", 0),
            ("grpc.service_config_disable_resolution", 1),
            # Otherwise a new client inherits an old one's wait after a failed connection.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.max_reconnect_backoff_ms", 2_000),
        ]
        if self.tls:
            return library.secure_channel(self.server, self.tls.credentials(), options)
        return library.insecure_channel(self.server, options)

    def metadata(self, stream_id: str | None = None) -> tuple[tuple[str, str], ...]:
        if stream_id and not (stream_id.isascii() and stream_id.isprintable()):
            raise InvalidInput("A stream id has only letters, digits and ._:- characters.")
        pairs = (
            ("authorization", self.token and f"Bearer {self.token}"),
            (STREAM_ID_KEY, stream_id),
            IN_BAND,
        )
        return tuple((key, value) for key, value in pairs if value)

    def ended_at_once(self) -> Unavailable:
        return Unavailable(f"{self.server} ended the call at once.")

    def too_slow(self) -> Timeout:
        return Timeout(f"{self.server} did not accept the stream within {self.timeout_s:g} s.")


class Channels:
    """A client's channels, and those of its streams that have moved. library: as in `open`."""

    def __init__(self, connection: Connection, library: Any) -> None:
        self.connection, self._library, self._closed = connection, library, False
        self.local: LocalServer | None = None
        """Streams refer to it from here, so that it runs for as long as one of them does."""
        self._all: weakref.WeakSet[Any] = weakref.WeakSet()
        self._shared: list[tuple[Any, Any, weakref.WeakSet[StreamState]]] = []
        self._lock = threading.Lock()

    def stub(self, stream: StreamState | None = None) -> Any:
        """Channels are made on first use, since asyncio's belong to the loop that makes them."""
        with self._lock:
            usable = (each for each in self._shared if not stream or _has_room(each[2]))
            if self._closed or (shared := next(usable, None)) is None:
                self._shared.append(shared := (*self.another(), weakref.WeakSet()))
            _, stub, streams = shared
            if stream:
                streams.add(stream)
            return stub

    def another(self) -> tuple[Any, Any]:
        """A new connection, which a balancer of connections can send to another server."""
        if self._closed:
            raise errors.closed("client")
        channel = self.connection.open(self._library)
        self._all.add(channel)
        return channel, SaliencyServiceStub(channel)

    def error(self, fault: Exception, *, accepted: bool = False) -> Exception:
        """Why a call failed. One that its own client closed must not look for another server."""
        if self._closed:
            return errors.closed("client")
        if isinstance(fault, grpc.RpcError):
            return errors.from_status(fault, self.connection.server, accepted=accepted)
        return fault

    def close(self) -> list[Any]:
        """Returns what each channel's `close` does, which asyncio's callers await."""
        self._closed = True
        return [channel.close() for channel in list(self._all)]


def _has_room(streams: Iterable[StreamState]) -> bool:
    return sum(not each.over for each in streams) < _STREAMS_A_CONNECTION
