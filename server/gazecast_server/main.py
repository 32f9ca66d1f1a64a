"""What `gazecast serve` runs: one serving process, or a supervisor of several."""

import asyncio
import logging
import sys

from gazecast_models import catalog
from gazecast_server import backends
from gazecast_server.backends.graphs import is_large
from gazecast_server.server import serve_until_stopped
from gazecast_server.settings import ServerError, Settings
from gazecast_server.supervision.supervisor import supervise

log = logging.getLogger(__name__)

_THREADS_A_PROCESS = 4
"""Python's lock lets one process do the bookkeeping for about twice as many."""


def serve(settings: Settings) -> None:
    """Serve until SIGTERM, SIGHUP or Ctrl-C, and then drain."""
    count = processes(settings)

    def announce(address: str, metrics: str | None) -> None:
        log.info("Serving.", extra={"listen": address, "metrics": metrics, "processes": count})

    if count > 1:
        asyncio.run(supervise(settings, count, announce))
    else:
        asyncio.run(serve_until_stopped(settings, lambda s: announce(s.address, s.metrics_address)))


def processes(settings: Settings) -> int:
    asked, threads = settings.processes, settings.worker_threads
    if asked is None:
        if sys.platform != "linux" or threads < 2 * _THREADS_A_PROCESS:
            return 1
        # A large model spreads each step over all threads, and its time dwarfs Python's.
        large = any(is_large(catalog.find(name)) for name in settings.model)
        alone = large or settings.hardware_decoder or backends.may_use_gpu(settings.backend)
        return 1 if alone else threads // _THREADS_A_PROCESS
    if asked > 1 and sys.platform != "linux":
        raise ServerError("Only Linux shares a port's connections out: leave out --processes.")
    if asked > threads:
        raise ServerError(
            f"{asked} processes need a thread each, and there are {threads}: "
            "lower --processes or raise --threads."
        )
    return asked
