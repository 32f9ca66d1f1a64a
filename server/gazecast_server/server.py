"""Starting and stopping one serving process: a whole server, or a shard of one."""

import asyncio
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

import grpc

from gazecast_media import memory
from gazecast_server import models
from gazecast_server.decoding.decoders import Decoders
from gazecast_server.decoding.pool import Pool
from gazecast_server.operations import lifetime, metrics_port, security
from gazecast_server.operations.board import Others, Seat
from gazecast_server.operations.health import Health
from gazecast_server.operations.metrics import Metrics
from gazecast_server.rpc import ports
from gazecast_server.rpc.call import Shared
from gazecast_server.rpc.host import Host, LocalHost
from gazecast_server.rpc.relay import Dispatcher
from gazecast_server.rpc.service import Service
from gazecast_server.rpc.waker import Waker
from gazecast_server.settings import Settings, split_address
from gazecast_server.streams.admission import Admission
from gazecast_server.streams.runner import Runner

_UPKEEP_EVERY_S = 1.0
_TIDY_EVERY_S = 2.0
_STOP_S = 1.0
"""For gRPC's last messages, and again for the work in hand."""


@dataclass(frozen=True, slots=True)
class Running:
    """The addresses are the real ones, where the settings asked for any free port."""

    address: str
    metrics_address: str | None
    models: dict[str, models.Model]
    host: LocalHost
    metrics: Metrics
    token: str | None = None


async def serve_until_stopped(
    settings: Settings, on_start: Callable[[Running], object], seat: Seat | None = None
) -> None:
    """Serve until SIGTERM, SIGHUP or Ctrl-C, and then drain. The process is the server's alone."""
    async with running(settings, standalone=True, seat=seat) as server:
        stop = lifetime.stop_signal()
        memory.freeze()
        on_start(server)
        tidying = asyncio.create_task(_tidy(server.host))
        await stop.wait()
        tidying.cancel()
        await server.host.drain(lambda: seat.board.streams if seat else 0)
        lifetime.end_soon()


@contextmanager
def local_server(settings: Settings) -> Iterator[Running]:
    """A server on a thread of this process, with a free port and a token of its own.

    It decodes on its own threads, and refuses no stream for its cost.
    """
    token = secrets.token_hex(16)
    settings = replace(settings, listen="127.0.0.1:0", tokens=(token,), max_load=0)
    started: Future[Running] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        try:
            async with running(settings, standalone=False) as server:
                started.set_result(replace(server, token=token))
                await asyncio.wrap_future(stop)
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="gazecast", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join()


@asynccontextmanager
async def running(
    settings: Settings, *, standalone: bool, seat: Seat | None = None
) -> AsyncIterator[Running]:
    """Serves until the block ends. seat: if this is one shard of several.

    standalone: decode in worker processes, and prepare every input shape before the first stream.
    """
    name, _ = split_address(settings.listen)
    credentials, tokens = security.credentials(settings), security.Tokens(settings)
    others = Others()
    status = ports.Status(lambda: health.is_serving and not others.failing)
    health = Health(status.changed)
    async with AsyncExitStack() as stack:
        loaded = models.load(settings, warm=standalone)
        shared = _start_work(stack, settings, loaded, health, others, standalone)
        metrics_address = stack.enter_context(
            metrics_port.serving(
                settings.metrics, shared.metrics.registry, shared.admission, health
            )
        )

        def compare_notes() -> None:
            if seat:
                _report(seat, shared.admission, health)
                was_failing = others.failing
                seat.board.read(seat.shard, others)
                if others.failing != was_failing:
                    status.changed()

        local, servers = LocalHost(shared, loaded, health, compare_notes), list[grpc.aio.Server]()
        host: Host = local
        if seat:
            host = dispatcher = Dispatcher(seat, local, health, settings.idle_timeout_s)
            stack.push_async_callback(dispatcher.close)
            # What it relays has passed the limit on size once.
            servers.append(ports.server_for(Service(local, shared, loaded, None), status, -1))
            ports.bind(servers[-1], seat.board.layout.address(seat.shard), None)
        service, most_bytes = Service(host, shared, loaded, tokens), settings.max_message_bytes
        servers.append(ports.server_for(service, status, most_bytes, shares_port=bool(seat)))
        port = ports.bind(servers[-1], settings.listen, credentials)
        await status.publish()
        await stack.enter_async_context(ports.for_probes(settings.health, status))
        for server in servers:
            await server.start()
        compare_notes()
        upkeep = asyncio.create_task(_keep_up(shared, health, loaded, compare_notes))
        try:
            yield Running(f"{name}:{port}", metrics_address, loaded, local, shared.metrics)
        finally:
            upkeep.cancel()
            local.end_calls()
            await asyncio.gather(*(each.stop(_STOP_S if standalone else None) for each in servers))
            # gRPC prints a traceback for each of its tasks that the loop's end has to cancel.
            if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(tasks, timeout=_STOP_S)


def _start_work(
    stack: AsyncExitStack,
    settings: Settings,
    loaded: dict[str, models.Model],
    health: Health,
    others: Others,
    with_workers: bool,
) -> Shared:
    admission = Admission(settings, {name: m.frame_s for name, m in loaded.items()}, others)
    metrics, pool = Metrics(loaded), None
    runner = Runner(settings, loaded.values(), admission, health, metrics, others)
    stack.callback(_stop_work, runner, loaded)
    if with_workers:
        # With one to spare, a thread is seldom idle because two streams share a worker.
        workers = settings.worker_threads + (settings.worker_threads > 1)
        pool = Pool(workers, settings.decode_timeout_s, metrics.workers_lost.inc)
        stack.callback(pool.close)
        pool.wait_until_started()
        metrics.worker_pids = pool.pids
    return Shared(settings, admission, runner, Decoders(pool, settings), metrics, Waker())


def _stop_work(runner: Runner, loaded: dict[str, models.Model]) -> None:
    if runner.shut_down(_STOP_S):
        for model in loaded.values():
            model.backend.close()


def _report(seat: Seat, admission: Admission, health: Health) -> None:
    seat.board.report(
        seat.shard,
        fullness=admission.fullness,
        megapixels=admission.megapixels,
        has_room=admission.has_room and health.is_serving,
        failing=bool(health.failing),
    )


async def _keep_up(
    shared: Shared,
    health: Health,
    loaded: dict[str, models.Model],
    compare_notes: Callable[[], None],
) -> None:
    """Tests the backends that have failed, and tells admission what the event loop spends."""
    cpu_s, messages = time.thread_time(), shared.metrics.messages
    while True:
        await asyncio.sleep(_UPKEEP_EVERY_S)
        for name in health.failing & loaded.keys():
            shared.runner.test(loaded[name])
        spent_s = -cpu_s + (cpu_s := time.thread_time())
        if (count := -messages + (messages := shared.metrics.messages)) >= 100:
            shared.admission.note_loop(spent_s / count)
        compare_notes()


async def _tidy(host: LocalHost) -> None:
    """Its ticks also let Python run a signal's handler, should another thread have caught it."""
    seen, tidied_s = host.ended, time.monotonic()
    while True:
        await asyncio.sleep(0.25)
        if seen != host.ended and time.monotonic() > tidied_s + _TIDY_EVERY_S:
            seen, tidied_s = host.ended, time.monotonic()
            await asyncio.to_thread(memory.give_back)
