"""The process that starts the shards, replaces them, and speaks for them all. It sees no video."""

import asyncio
import logging
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from gazecast_server.operations import lifetime, metrics_port
from gazecast_server.operations.board import Board, Layout
from gazecast_server.operations.health import Health
from gazecast_server.operations.metrics import Metrics
from gazecast_server.rpc import ports
from gazecast_server.settings import ServerError, Settings
from gazecast_server.supervision import port, totals
from gazecast_server.supervision.shard import Shard

log = logging.getLogger(__name__)

_SHARED_MEMORY = "/dev/shm"
_TICK_S = 0.1
_RETRY_S = 5.0
_HUNG_AFTER = 3
"""Times --decode-timeout-s. It is counted in ticks, so a stall of the machine adds nothing."""


async def supervise(
    settings: Settings, count: int, on_start: Callable[[str, str | None], object]
) -> None:
    """on_start: is given the addresses of gRPC and of the metrics."""
    status = ports.Status(lambda: health.is_serving)
    health = Health(status.changed)
    async with AsyncExitStack() as stack:
        address = stack.enter_context(port.reserved(settings.listen))
        folder = stack.enter_context(tempfile.TemporaryDirectory("", "gazecast-", _SHARED_MEMORY))
        threads = shares(settings.worker_threads, count)
        board = Board(Layout(Path(folder), threads, settings.max_streams))
        shards = Shards(replace(settings, listen=address, metrics=None, health=None), board)
        stack.callback(shards.kill)
        await shards.start()
        metrics = stack.enter_context(metrics_port.serving(settings.metrics, shards, board, health))
        await status.publish()
        await stack.enter_async_context(ports.for_probes(settings.health, status))
        stop = lifetime.stop_signal()
        keepers = [asyncio.create_task(shards.keep_running(index)) for index in range(count)]
        on_start(address, metrics)
        while not stop.is_set():
            health.report("the serving processes", board.works)
            await asyncio.sleep(_TICK_S)
        for keeper in keepers:
            keeper.cancel()
        health.drain()
        await shards.drain()


def shares(total: int, count: int) -> tuple[int, ...]:
    return tuple((total + count - 1 - index) // count for index in range(count))


class Shards(Collector):
    """Its methods run on the event loop, but for `collect`."""

    def __init__(self, settings: Settings, board: Board) -> None:
        self._settings, self._board, self._count = settings, board, len(board.layout.threads)
        self._running: dict[int, Shard] = {}
        self._own, self._of_ended = Metrics(()), list[Metric]()
        self._scraping, self._changing = threading.Lock(), threading.Lock()

    async def start(self) -> None:
        """The first goes alone, so that the others find the models that it has compiled."""
        await self._start(0)
        await asyncio.gather(*map(self._start, range(1, self._count)))

    async def keep_running(self, index: int) -> None:
        while True:
            why, process = await self._wait_for_end(index), self._running[index].process
            log.warning("A serving process %s.", why, extra={"pid": process.pid})
            self._own.workers_lost.inc()
            while True:
                self._bury(index)
                try:
                    await self._start(index)
                    break
                except (ServerError, OSError) as error:
                    log.error("A serving process cannot start again. %s", error)
                    await asyncio.sleep(_RETRY_S)

    async def drain(self) -> None:
        until_s = time.monotonic() + self._settings.drain_s + lifetime.EXIT_S
        for shard in self._running.values():
            shard.process.terminate()
        while self._running and time.monotonic() < until_s:
            await asyncio.sleep(_TICK_S / 4)
            for index in [i for i, shard in self._running.items() if not shard.process.is_alive()]:
                self._bury(index)

    def kill(self) -> None:
        for index in list(self._running):
            self._bury(index)

    def collect(self) -> list[Metric]:
        with self._scraping:
            with self._changing:
                shards, families = list(self._running.values()), list(self._of_ended)
            for shard in shards:
                shard.ask_for_metrics()
            for shard in shards:
                shard.wait_for_metrics()
                families += shard.metrics
            return totals.added([*self._own.registry.collect(), *families])

    async def _start(self, index: int) -> None:
        layout, on_hardware = self._board.layout, self._settings.hardware_streams
        settings = replace(
            self._settings,
            threads=layout.threads[index],
            hardware_streams=shares(on_hardware, self._count)[index],
        )
        with self._changing:
            shard = self._running[index] = Shard(settings, layout, index)
        while not shard.check_start():
            await asyncio.sleep(_TICK_S / 4)

    async def _wait_for_end(self, index: int) -> str:
        process, beats, silent_s = self._running[index].process, 0, 0.0
        while process.is_alive():
            await asyncio.sleep(_TICK_S)
            silent_s = silent_s + _TICK_S if beats == (beats := self._board.beats(index)) else 0
            if silent_s > max(_HUNG_AFTER * self._settings.decode_timeout_s, _RETRY_S):
                return "hung"
        return f"ended with exit code {process.exitcode}"

    def _bury(self, index: int) -> None:
        if shard := self._running.get(index):
            shard.kill()
            self._board.forget(index)
            with self._changing:
                del self._running[index]
                self._of_ended = totals.added(self._of_ended + totals.lasting(shard.metrics))
