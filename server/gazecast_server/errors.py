"""How a call fails."""

import logging

from grpc import StatusCode

from gazecast_media.errors import Error, InvalidInput
from gazecast_server.settings import ServerError

log = logging.getLogger(__name__)


_CODES = {
    "invalid_input": StatusCode.INVALID_ARGUMENT,
    "over_limit": StatusCode.OUT_OF_RANGE,
    "decoder_crashed": StatusCode.INVALID_ARGUMENT,
    "truncated": StatusCode.DATA_LOSS,
    "not_found": StatusCode.NOT_FOUND,
    "unsupported": StatusCode.FAILED_PRECONDITION,
    "bad_handover": StatusCode.FAILED_PRECONDITION,
    "unauthenticated": StatusCode.UNAUTHENTICATED,
    "id_in_use": StatusCode.ALREADY_EXISTS,
    "full": StatusCode.RESOURCE_EXHAUSTED,
    "too_fast": StatusCode.RESOURCE_EXHAUSTED,
    "draining": StatusCode.UNAVAILABLE,
    "moving": StatusCode.UNAVAILABLE,
    "unhealthy": StatusCode.UNAVAILABLE,
    "idle": StatusCode.DEADLINE_EXCEEDED,
    "fault": StatusCode.INTERNAL,
}
"""The reasons that saliency.proto lists."""


class CallError(Error):
    """Ends one call. The message is one sentence for the client."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason, self.code = reason, _CODES[reason]


class Moved(CallError):
    def __init__(self) -> None:
        super().__init__("draining", "The server shut down: resume on another.")


def invalid(message: str) -> CallError:
    return CallError("invalid_input", message)


def over_limit(message: str) -> CallError:
    """For what no retry will mend, unlike a server that is full."""
    return CallError("over_limit", message)


def no_slot(slots: int) -> CallError:
    return CallError(
        "full",
        f"All {slots} stream slots are in use: try again later or on another server, "
        "or raise --max-streams.",
    )


def id_in_use(name: str) -> CallError:
    return CallError("id_in_use", f"A stream named {name} is running.")


def draining() -> CallError:
    return CallError("draining", "The server is shutting down: use another.")


def recovering() -> CallError:
    return CallError("unhealthy", "The server is recovering from a fault: use another.")


def idle(timeout_s: float) -> CallError:
    return CallError("idle", f"Nothing was sent, or no answer was read, for {timeout_s:g} s.")


def cannot_listen(address: str) -> ServerError:
    return ServerError(f"Cannot listen on {address}: it is in use, or not this machine's address.")


def as_status(fault: Exception, stream: str) -> CallError:
    if isinstance(fault, CallError):
        return fault
    if isinstance(fault, InvalidInput):
        return CallError(fault.reason if fault.reason in _CODES else "invalid_input", str(fault))
    log.error("A fault in the server.", exc_info=fault, extra={"stream": stream})
    return CallError("fault", f"A fault in the server ({type(fault).__name__}).")
