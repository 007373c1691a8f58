"""Runs pipelines as a process's whole purpose, until a signal or the end of their inputs."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

import cv2

from streamgpu.engine.engine import Engine
from streamgpu.engine.ledger import summary
from streamgpu.engine.pipeline import Pipeline
from streamgpu.model.errors import ConfigError
from streamgpu.service.allocator import keep_large_blocks

log = logging.getLogger("streamgpu")


async def serve(pipelines: Sequence[Pipeline], device: str | None, http: str | None) -> None:
    """Returns after a drain. Raises what kept a pipeline from starting, or what ended one."""
    if len({pipeline.name for pipeline in pipelines}) < len(pipelines):
        raise ConfigError("two pipelines have the same name; give each its own `name`")
    keep_large_blocks()
    cv2.setNumThreads(1)  # the workers already keep every core busy
    engines = [Engine(pipeline, device=device) for pipeline in pipelines]
    signalled = _on_signal()
    started: list[Engine] = []
    async with AsyncExitStack() as stack:
        if http:
            from streamgpu.service.http import serving  # aiohttp takes long to import

            await stack.enter_async_context(serving(engines, http))
        stack.push_async_callback(_drain, started)
        for engine in engines:
            started.append(await engine.__aenter__())
        gc.freeze()  # or each full collection would stall every thread to look at the imports
        log.info("ready")
        ended: asyncio.Future[Any] = asyncio.gather(*(engine.wait() for engine in engines))
        await asyncio.wait([ended, signalled], return_when=asyncio.FIRST_COMPLETED)
        log.info("draining")
    await ended


async def _drain(engines: Sequence[Engine]) -> None:
    """Side by side, so that each has its whole `drain_timeout`."""
    await asyncio.gather(*(engine.__aexit__() for engine in engines))
    for engine in engines:
        name, stats = engine.pipeline.name, engine.stats()
        log.info("%s: %s", name, summary(stats))
        for output, totals in stats["outputs"].items():
            log.info("%s: %s: %s", name, output, summary(totals))


def _on_signal() -> asyncio.Future[None]:
    """Done at the first SIGTERM or SIGINT. A later Ctrl-C ends the process at once."""
    loop = asyncio.get_running_loop()
    signalled: asyncio.Future[None] = loop.create_future()
    first = 0.0

    def handle(number: int) -> None:
        nonlocal first
        if not signalled.done():
            first = loop.time()
            signalled.set_result(None)
        # One Ctrl-C can arrive twice, from the terminal and from a parent that passes it on.
        elif number == signal.SIGINT and loop.time() - first > 0.5:
            log.warning("interrupted again: leaving without the drain")
            os._exit(128 + number)

    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, handle, number)
    return signalled
