"""The daemon's read-only HTTP routes."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from streamgpu.engine.engine import Engine
from streamgpu.engine.ledger import TOTALS
from streamgpu.model.errors import ConfigError


def stats(engines: Sequence[Engine]) -> dict[str, Any]:
    """The sums over all pipelines, and under `pipelines` each one's own."""
    each = {engine.pipeline.name: engine.stats() for engine in engines}
    return {key: sum(own[key] for own in each.values()) for key in TOTALS} | {"pipelines": each}


@asynccontextmanager
async def serving(engines: Sequence[Engine], address: str) -> AsyncIterator[None]:
    host, _, port = address.rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise ConfigError(f"--http must be like 127.0.0.1:8080, got {address!r}")

    def states() -> set[str]:
        return {engine.stats()["state"] for engine in engines}

    def answer(is_fine: bool) -> web.Response:
        return web.Response(status=200 if is_fine else 503, text=", ".join(sorted(states())) + "\n")

    async def healthz(_: web.Request) -> web.Response:
        return answer("failed" not in states())

    async def readyz(_: web.Request) -> web.Response:
        return answer(states() == {"running"})

    async def totals(_: web.Request) -> web.Response:
        return web.json_response(stats(engines))

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/stats", totals)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]") or "127.0.0.1", int(port)).start()
        except OSError as error:
            raise ConfigError(f"can't serve HTTP on {address}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()
