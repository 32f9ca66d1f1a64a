"""Keeping a port for the shards. They allow each other to share it, and so any other server too."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gazecast_server import errors
from gazecast_server.settings import split_address


@contextmanager
def reserved(address: str) -> Iterator[str]:
    """Gives the address, with its real port. Raises if it is in use."""
    host, port = split_address(address)
    with ExitStack() as stack:
        try:
            bound = _bind_one(stack, host.strip("[]"), port)
            # Two servers may both bind a port on which neither listens yet, but not this name.
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0gazecast {bound[:2]}")
        except OSError as error:
            raise errors.cannot_listen(address) from error
        yield f"{host}:{bound[1]}"


def _bind_one(stack: ExitStack, host: str, port: int) -> tuple[str, int]:
    """Like gRPC, it takes IPv4 where there is no IPv6."""
    found = socket.getaddrinfo("0.0.0.0" if host == "::" else host, port, type=socket.SOCK_STREAM)
    family, *_, place = min(found, key=lambda each: each[0])
    holder = stack.enter_context(socket.socket(family))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(place)
    bound: tuple[str, int] = holder.getsockname()
    return bound
