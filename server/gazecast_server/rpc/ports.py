"""The gRPC ports, and the health that they report."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health as grpc_health
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from gazecast_proto import SERVICE, saliency_pb2_grpc
from gazecast_server import errors
from gazecast_server.settings import split_address

_OPTIONS = {
    # With it, a second server would silently share the port.
    "grpc.so_reuseport": 0,
    # A client that vanishes without closing its connection loses its slots after 30 s.
    "grpc.keepalive_time_ms": 15_000,
    "grpc.keepalive_timeout_ms": 15_000,
    "grpc.http2.ping_timeout_ms": 15_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 5_000,
    "grpc.keepalive_permit_without_calls": 1,
}


class Status:
    """gRPC's health service. It says NOT_SERVING until it has been published."""

    def __init__(self, is_serving: Callable[[], bool]) -> None:
        self._is_serving, self._loop = is_serving, asyncio.get_running_loop()
        self._servicer = grpc_health.aio.HealthServicer()

    def add_to(self, server: grpc.aio.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    async def publish(self) -> None:
        states = health_pb2.HealthCheckResponse
        state = states.SERVING if self._is_serving() else states.NOT_SERVING
        for name in ("", SERVICE):
            await self._servicer.set(name, state)

    def changed(self) -> None:
        """From any thread."""
        asyncio.run_coroutine_threadsafe(self.publish(), self._loop)


def server_for(
    service: object, status: Status, max_message_bytes: int, *, shares_port: bool = False
) -> grpc.aio.Server:
    options = _OPTIONS | {
        "grpc.max_receive_message_length": max_message_bytes,
        "grpc.so_reuseport": int(shares_port),
    }
    server = grpc.aio.server(options=list(options.items()))
    saliency_pb2_grpc.add_SaliencyServiceServicer_to_server(service, server)  # type: ignore[arg-type]
    status.add_to(server)
    reflection.enable_server_reflection([SERVICE, grpc_health.SERVICE_NAME], server)
    return server


def bind(server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials | None) -> int:
    try:
        if credentials:
            return server.add_secure_port(address, credentials)
        return server.add_insecure_port(address)
    except RuntimeError as error:
        raise errors.cannot_listen(address) from error


@asynccontextmanager
async def for_probes(address: str | None, status: Status) -> AsyncIterator[None]:
    """Health alone, with no TLS. With no address, it serves nothing."""
    if not address:
        yield
        return
    split_address(address)
    status.add_to(server := grpc.aio.server(options=list(_OPTIONS.items())))
    bind(server, address, None)
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)
