"""The HTTP port: Prometheus metrics, and a page for proxies."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, Gauge, make_wsgi_app, start_http_server
from prometheus_client.registry import Collector

from gazecast_server.operations.health import Health
from gazecast_server.settings import ServerError, split_address


class Occupancy(Protocol):
    slots: int

    @property
    def streams(self) -> int: ...
    @property
    def fullness(self) -> float: ...
    @property
    def has_room(self) -> bool: ...


@contextmanager
def serving(
    address: str | None, counts: Collector, occupancy: Occupancy, health: Health
) -> Iterator[str | None]:
    """Gives the address, with its real port. With no address, it serves nothing."""
    if not address:
        yield None
        return
    (host, port), registry = split_address(address), _gauges(occupancy, health)
    registry.register(counts)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise ServerError(f"Cannot serve metrics on {address}: {error.strerror}.") from error
    scrape = make_wsgi_app(registry)

    def route(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if request["PATH_INFO"] != "/room":
            return scrape(request, respond)
        respond(status := _room(occupancy, health), [("Content-Type", "text/plain")])
        return [status.encode()]

    server.set_app(route)
    try:
        yield f"{host}:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def _gauges(occupancy: Occupancy, health: Health) -> CollectorRegistry:
    registry = CollectorRegistry()

    def gauge(name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(name, text, (), "gazecast", registry=registry).set_function(read)

    gauge("streams", "Slots in use.", lambda: occupancy.streams)
    gauge("slots", "Streams that the server takes at once.", lambda: occupancy.slots)
    gauge("slots_used_ratio", "Their ratio.", lambda: occupancy.streams / occupancy.slots)
    gauge("load_ratio", "1 when it is full, by slots or by cost.", lambda: occupancy.fullness)
    gauge("serving", "1 while health says SERVING.", lambda: health.is_serving)
    return registry


def _room(occupancy: Occupancy, health: Health) -> str:
    """404 is how HAProxy is told to send no new streams, and to leave the others alone."""
    if health.failing:
        return "503 Failing"
    if health.draining:
        return "404 Draining"
    return "200 OK" if occupancy.has_room else "404 Full"
