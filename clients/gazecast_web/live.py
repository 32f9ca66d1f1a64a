"""Viewers of a running stream: its video goes out to them, and their cursors come in.

A socket's messages are bytes. To the browser: V and a piece of the video, or, for the owner, M
and a map after its time, width, height and viewers. From it: a cursor's time, x and y.
"""

import asyncio
import secrets
import struct
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

import gazecast
from gazecast_web import site

MAX_VIEWERS = 1000
_MOST_MESSAGES_A_SECOND = 250
_BACKLOG = 150
"""Messages that may wait for one viewer, who then skips to a keyframe."""
_CURSOR, _MAP = struct.Struct("<3d"), struct.Struct("<d2HI")


@dataclass(slots=True, eq=False)
class _Viewer:
    owner: bool
    outbox: asyncio.Queue[bytes | None] = field(default_factory=asyncio.Queue)
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    behind: bool = False


class Audience:
    """All of it runs on the event loop."""

    def __init__(self, where: site.Site) -> None:
        self._site = where
        self._viewers: set[_Viewer] = set()
        self._header = b""
        self._since_keyframe: list[bytes] = []
        self._cursors: dict[str, tuple[float, float, float]] = {}
        self.newest_s = 0.0

    def routes(self) -> list[web.RouteDef]:
        pages = [site.page(path, "live.html") for path in ("/", "/owner")]
        return [*pages, web.get("/socket", self._socket)]

    def show(self, header: bytes, fragment: bytes, keyframe: bool, time_s: float) -> None:
        if not self._header:
            self._header = b"V" + header
            for viewer in self._viewers:
                viewer.outbox.put_nowait(self._header)
        message, self.newest_s = b"V" + fragment, time_s
        self._since_keyframe = [*self._since_keyframe * (not keyframe), message]
        for viewer in self._viewers:
            viewer.behind = viewer.outbox.qsize() > _BACKLOG or (viewer.behind and not keyframe)
            if not viewer.behind:
                viewer.outbox.put_nowait(message)

    def show_map(self, saliency: gazecast.Saliency) -> None:
        head = _MAP.pack(saliency.time, *saliency.map.shape[::-1], saliency.viewers)
        for viewer in self._viewers:
            if viewer.owner and viewer.outbox.qsize() <= _BACKLOG:
                viewer.outbox.put_nowait(b"M" + head + saliency.map.tobytes())

    def take_cursors(self) -> gazecast.Cursors:
        """Each viewer's newest since the last call."""
        taken, self._cursors = self._cursors, {}
        rows = list(taken.values())
        return gazecast.Cursors([row[0] for row in rows], list(taken), [row[1:] for row in rows])

    def end(self) -> None:
        for viewer in self._viewers:
            viewer.outbox.put_nowait(None)

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(heartbeat=20, max_msg_size=1024, compress=False)
        await socket.prepare(request)
        try:
            key = await socket.receive_str(timeout=10)
        except (TypeError, TimeoutError):
            return socket
        viewer = _Viewer(owner=bool(key))
        if key and not self._site.is_owner(key):
            await socket.close(code=4001, message=b"This needs the owner's key.")
        elif len(self._viewers) >= MAX_VIEWERS and not viewer.owner:
            await socket.close(code=4002, message=b"The stream has all the viewers that it takes.")
        else:
            for message in filter(None, (self._header, *self._since_keyframe)):
                viewer.outbox.put_nowait(message)
            self._viewers.add(viewer)
            sending = asyncio.create_task(_send(socket, viewer))
            try:
                await self._listen(socket, viewer)
            finally:
                self._viewers.remove(viewer)
                sending.cancel()
        return socket

    async def _listen(self, socket: web.WebSocketResponse, viewer: _Viewer) -> None:
        clock, since_s, count = asyncio.get_running_loop().time, 0.0, 0
        async for message in socket:
            if (count := count + 1) > _MOST_MESSAGES_A_SECOND:
                # Not reading slows a flooding sender down, and costs the others nothing.
                await asyncio.sleep(since_s + 1 - clock())
                since_s, count = clock(), 0
            if message.type is not WSMsgType.BINARY or len(message.data) != _CURSOR.size:
                await socket.close(code=4003, message=b"A cursor is three doubles.")
                return
            time_s, x, y = _CURSOR.unpack(message.data)
            if time_s >= 0 and 0 <= x <= 1 and 0 <= y <= 1:
                self._cursors[viewer.name] = min(time_s, self.newest_s), x, y


async def _send(socket: web.WebSocketResponse, viewer: _Viewer) -> None:
    with suppress(ConnectionError):
        while message := await viewer.outbox.get():
            await socket.send_bytes(message)
        await socket.close(code=4000, message=b"The stream has ended.")
