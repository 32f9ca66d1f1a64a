"""The gRPC methods: who may call, and how a failure is told."""

import asyncio
import logging
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import grpc

from gazecast_proto import IN_BAND, REASON_KEY, STREAM_ID_KEY
from gazecast_proto import saliency_pb2 as pb
from gazecast_server import errors
from gazecast_server.errors import CallError, invalid
from gazecast_server.models import Model
from gazecast_server.operations.security import Tokens
from gazecast_server.rpc.call import Context, Shared
from gazecast_server.rpc.host import FEATURES, Host, Opening
from gazecast_server.rpc.relay import PEER_KEY

log = logging.getLogger(__name__)

_STREAM_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_OPEN_TIMEOUT_S = 30.0
_FAILURE_WAIT_S = 2.0


class Service:
    """tokens: None for the calls that another shard relays, which it has checked and counts."""

    def __init__(
        self, host: Host, shared: Shared, models: dict[str, Model], tokens: Tokens | None
    ) -> None:
        self._host, self._settings, self._metrics = host, shared.settings, shared.metrics
        self._models, self._tokens = models, tokens

    async def Predict(self, _: Any, context: Context) -> None:
        async with self._answering(context, streaming=True) as name:
            first = await self._first_message(context)
            peer = context.peer() if self._tokens else _metadata(context)[PEER_KEY]
            run = await self._host.open(Opening(name or secrets.token_hex(8), first, context, peer))
            await run()

    async def AddCursors(self, request: pb.AddCursorsRequest, context: Context) -> Any:
        async with self._answering(context) as name:
            return pb.AddCursorsResponse(time_s=await self._host.add_cursors(name, request))

    async def ListModels(self, _: pb.ListModelsRequest, context: Context) -> Any:
        async with self._answering(context):
            try:
                release = version("gazecast")
            except PackageNotFoundError:
                release = "not installed"
            models = [model.describe() for model in self._models.values()]
            return pb.ListModelsResponse(models=models, server_version=release, features=FEATURES)

    @asynccontextmanager
    async def _answering(self, context: Context, streaming: bool = False) -> AsyncIterator[str]:
        """Checks the caller, gives the stream id that it named, and turns errors into statuses."""
        metadata, name = _metadata(context), ""
        try:
            if self._tokens:
                self._tokens.check(str(metadata.get("authorization", "")))
            given = str(metadata.get(STREAM_ID_KEY, ""))
            if given and not _STREAM_ID.fullmatch(given):
                raise invalid("A stream id is 1 to 128 letters, digits and ._:- characters.")
            yield (name := given)
        except Exception as fault:
            if context.cancelled() or context.done():
                return
            error = errors.as_status(fault, name)
            if self._tokens:
                self._metrics.errors.labels(error.code.name).inc()
                log.info(str(error), extra={"stream": name, "status": error.code.name})
            if streaming and IN_BAND in metadata.items():
                failure = pb.Failure(
                    code=error.code.value[0], message=str(error), reason=error.reason
                )
                with suppress(TimeoutError, grpc.aio.BaseError):
                    async with asyncio.timeout(_FAILURE_WAIT_S):
                        await context.write(pb.PredictResponse(failure=failure))
                        await asyncio.Future()  # Until the client cancels.
            await context.abort(error.code, str(error), ((REASON_KEY, error.reason),))

    async def _first_message(self, context: Context) -> pb.PredictRequest:
        try:
            async with asyncio.timeout(min(_OPEN_TIMEOUT_S, self._settings.idle_timeout_s)):
                first = await context.read()
        except TimeoutError:
            raise CallError("idle", "No `open` message came.") from None
        if not isinstance(first, pb.PredictRequest) or not first.HasField("open"):
            raise invalid("A stream's first message must have `open`.")
        return first


def _metadata(context: Context) -> dict[str, Any]:
    return dict(tuple(context.invocation_metadata() or ()))
