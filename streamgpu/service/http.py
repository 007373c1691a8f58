"""The daemon's HTTP routes, all of which only read."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from streamgpu.service import metrics
from streamgpu.service.access import Access
from streamgpu.service.daemon import Daemon, Member
from streamgpu.service.sums import Stats

_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_OPEN_TO_ALL = ("/healthz", "/readyz")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Routes:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    async def healthz(self, _: web.Request) -> web.Response:
        return self._health(self._daemon.state != "failed")

    async def readyz(self, _: web.Request) -> web.Response:
        return self._health(self._daemon.state == "running")

    async def stats(self, _: web.Request) -> web.Response:
        return _json(await self._daemon.stats())

    async def metrics(self, _: web.Request) -> web.Response:
        each = (await self._ask_all("measures"))[1]
        text = metrics.exposition(
            (own, measures, member.pid, str(member.post.share) if member.post.title else None)
            for member, own, measures in each
        )
        return web.Response(body=text, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def live(self, _: web.Request) -> web.Response:
        """Each shard of a pipeline has stages of its own, and so is shown as a pipeline."""
        stats, each = await self._ask_all("live")
        pipelines, live = Stats(), Stats()
        for member, own, looks in each:
            pipelines |= {name + _tag(member): value for name, value in own["pipelines"].items()}
            live |= {name + _tag(member): value for name, value in looks.items()}
        return _json({"stats": stats | {"pipelines": pipelines}, "live": live})

    async def picture(self, request: web.Request) -> web.Response:
        shown, *which = (request.query.get(key, "") for key in ("pipeline", "stream", "column"))
        for member in (each for each in self._daemon.members if shown.endswith(_tag(each))):
            if jpeg := await member.ask("picture", shown.removesuffix(_tag(member)), *which):
                return web.Response(body=jpeg, content_type="image/jpeg")
        return web.Response(status=404, text="there is no such picture\n")

    async def _ask_all(self, method: str) -> tuple[Stats, list[tuple[Member, Stats, Any]]]:
        """The daemon's stats, and each member with its own and its worker's answer."""
        stats = await self._daemon.stats()
        each = list(stats["shards"].values()) if "shards" in stats else [stats]
        members = self._daemon.members[: len(each)]
        answers = await asyncio.gather(*(member.ask(method) for member in members))
        return stats, list(zip(members, each, (answer or {} for answer in answers), strict=True))

    def _health(self, is_fine: bool) -> web.Response:
        return web.Response(status=200 if is_fine else 503, text=f"{self._daemon.state}\n")


def _tag(member: Member) -> str:
    return member.post.title and f", {member.post.title}"


def _json(value: object) -> web.Response:
    return web.Response(body=orjson.dumps(value), content_type="application/json")


async def _file(content: bytes, type: str, _: web.Request) -> web.Response:
    return web.Response(body=content, content_type=type, charset="utf-8")


@asynccontextmanager
async def serving(daemon: Daemon, access: Access) -> AsyncIterator[None]:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        headers = (request.headers.get(name, "") for name in ("Host", "Authorization"))
        if request.path in _OPEN_TO_ALL or not (refusal := access.refusal(*headers)):
            response = await handler(request)
        else:
            response = web.Response(status=refusal[0], text=f"{refusal[1]}\n")
            if response.status == 401:
                response.headers["WWW-Authenticate"] = 'Basic realm="streamgpu"'
        response.headers.update(_HEADERS)
        return response

    app, routes = web.Application(middlewares=[guard]), _Routes(daemon)
    for handler in routes.healthz, routes.readyz, routes.stats, routes.metrics:
        app.router.add_get(f"/{handler.__name__}", handler)
    app.router.add_get("/page/live.json", routes.live)
    app.router.add_get("/page/picture.jpg", routes.picture)
    for file in (file for file in _PAGE.iterdir() if file.suffix in _TYPES):
        route = "/" if file.suffix == ".html" else f"/page/{file.name}"
        app.router.add_get(route, partial(_file, file.read_bytes(), _TYPES[file.suffix]))
    # It would log a traceback for each request that isn't HTTP.
    logging.getLogger("aiohttp.server").addFilter(lambda record: not _is_bad_request(record))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, access.listener).start()
        yield
    finally:
        await runner.cleanup()


def _is_bad_request(record: logging.LogRecord) -> bool:
    return bool(record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
