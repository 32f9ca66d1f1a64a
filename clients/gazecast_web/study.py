"""A study as its participants meet it: consent, checks, videos, and a code at the end."""

import asyncio
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from aiohttp import web

from gazecast_web import site
from gazecast_web.store import Store, Video

CONSENT = """This study records where you point with your mouse while you watch short videos.

We store those positions, whether your screen and browser passed our checks, and your \
participant id. We store nothing else about you, and use no camera or microphone.

You may stop at any time by closing this page, and may ask the researcher to delete your data."""
_LONGEST_ID = 200
_SHOWN_SHARE = 0.8
"""A video with fewer frames than the check asks for must have this share of them shown."""


@dataclass(frozen=True, slots=True)
class Rules:
    """return_url: may hold {code} and {participant}."""

    videos_each: int
    min_width: int
    min_fps: float
    consent: str
    code: str
    return_url: str | None


class Study:
    def __init__(self, store: Store, videos: list[Video], cache: Path, rules: Rules) -> None:
        self._store, self._videos, self._cache, self._rules = store, videos, cache, rules
        self._wanted = min(rules.videos_each, len(videos))
        self.largest_body = 4096 + 100 * max(video.frames for video in videos)

    def routes(self) -> list[web.RouteDef]:
        return [
            site.page("/", "study.html"),
            web.get("/about", self._about),
            web.post("/join", self._join),
            web.post("/next", self._next),
            web.get("/videos/{id}", self._video),
            web.put("/views/{id}", self._save),
        ]

    async def _about(self, _: web.Request) -> web.Response:
        return web.json_response({"consent": self._rules.consent, "videos": self._wanted})

    async def _join(self, request: web.Request) -> web.Response:
        body = await _body(request)
        if body.get("consent") is not True:
            raise web.HTTPBadRequest(text="Nothing is stored without consent.")
        failed = self._failed(body, _number(body, "fps"), self._rules.min_fps)
        await asyncio.to_thread(self._store.join, _participant(body), failed)
        return web.json_response({"failed": failed})

    async def _next(self, request: web.Request) -> web.Response:
        participant, rules = _participant(await _body(request)), self._rules
        if not await asyncio.to_thread(self._store.may_watch, participant):
            raise web.HTTPForbidden(
                text="This participant has not consented and passed the checks."
            )
        watched, view = await asyncio.to_thread(
            self._store.next_view, participant, self._videos, self._wanted
        )
        if view:
            return web.json_response({"watched": watched, "view": view[0], "video": view[1].id})
        link = rules.return_url
        for name, value in (("{code}", rules.code), ("{participant}", participant)):
            link = link and link.replace(name, quote(value, safe=""))
        return web.json_response({"watched": watched, "code": rules.code, "link": link})

    async def _video(self, request: web.Request) -> web.StreamResponse:
        if all(video.id != request.match_info["id"] for video in self._videos):
            raise web.HTTPNotFound(text="The study has no such video.")
        return web.FileResponse(self._cache / f"{request.match_info['id']}.mp4")

    async def _save(self, request: web.Request) -> web.Response:
        view, body = request.match_info["id"], await _body(request)
        if (video := await asyncio.to_thread(self._store.video_of, view)) is None:
            raise web.HTTPNotFound(text="There is no such view; its participant may be deleted.")
        try:
            trace = np.array(body["trace"] or np.zeros((0, 3)), float)
            valid = trace.ndim == 2 and ((trace >= 0) & (trace <= [video.duration_s, 1, 1])).all()
        except (KeyError, TypeError, ValueError, OverflowError):
            valid = False
        if not valid or trace.shape[1] != 3 or len(trace) > video.frames:
            raise web.HTTPBadRequest(
                text="A trace has at most one row a frame: its time, then x and y from 0 to 1."
            )
        needed = min(self._rules.min_fps, _SHOWN_SHARE * video.frames / video.duration_s)
        failed = self._failed(body, _number(body, "shown") / video.duration_s, needed)
        await asyncio.to_thread(self._store.save, view, trace, failed)
        return web.json_response({})

    def _failed(self, body: dict[str, Any], fps: float, needed_fps: float) -> str | None:
        if _number(body, "width") < self._rules.min_width:
            return f"the screen is less than {self._rules.min_width} pixels wide"
        if fps < needed_fps:
            return f"the browser shows fewer than {needed_fps:.0f} frames a second"
        return None


async def _body(request: web.Request) -> dict[str, Any]:
    try:
        body = await request.json()
    except (ValueError, LookupError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="The request is not a JSON object.")
    return body


def _participant(body: dict[str, Any]) -> str:
    given = body.get("participant")
    name = given.strip() if isinstance(given, str) else ""
    if not (0 < len(name) <= _LONGEST_ID and name.isprintable()):
        raise web.HTTPBadRequest(
            text=f"A participant id has 1 to {_LONGEST_ID} printable characters."
        )
    return name


def _number(body: dict[str, Any], key: str) -> float:
    value = body.get(key)
    if not (isinstance(value, int | float) and abs(value) < 1e9 and math.isfinite(value)):
        raise web.HTTPBadRequest(text=f"`{key}` must be a number.")
    return value
