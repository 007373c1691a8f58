"""The process that runs the pipelines, until SIGTERM, a failure or the end of their inputs."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from streamgpu.engine.assembly import Assembly
from streamgpu.engine.config.outline import files_of, named_outputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sharding import addresses
from streamgpu.engine.engine import Engine
from streamgpu.engine.surroundings import Surroundings
from streamgpu.engine.watching import reports
from streamgpu.engine.watching.counters import Counters
from streamgpu.engine.watching.ledger import log_totals
from streamgpu.model.errors import ConfigError, Error
from streamgpu.service.allocator import keep_large_blocks
from streamgpu.service.bottleneck import Watch
from streamgpu.service.configs import Variables
from streamgpu.service.link import Link
from streamgpu.service.live import Live
from streamgpu.service.loader import Loader, set_variables
from streamgpu.transport.relay import open_through

log = logging.getLogger("streamgpu")


class _Served(Engine):
    def __init__(self, path: Path, pipeline: Pipeline, device: str, around: Surroundings) -> None:
        super().__init__(pipeline, device=device)
        self.path, self._surroundings = path, around

    @property
    def parts(self) -> Assembly:
        return self._assembly


class Worker:
    def __init__(self) -> None:
        self._engines: list[_Served] = []  # those that have started
        self._live: dict[str, Live] = {}
        self._watches: dict[str, Watch] = {}

    async def serve(self, link_descriptor: int, counters_descriptor: int, hatch: int = 0) -> None:
        """Returns after a drain. Raises what kept a pipeline from starting."""
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        methods = self.stuck_for, self.stats, self.measures, self.reload, self.live, self.picture
        end = socket.socket(fileno=link_descriptor)
        link = await Link.open(end, {method.__name__: method for method in methods})
        if not (orders := await link.call("orders")):
            return
        self._loader = loader = await Loader.of(orders, link)
        if title := loader.post.title:
            log.addFilter(partial(_mark, title))
        around = Surroundings(
            counters=Counters(counters_descriptor),
            after_crash=orders["after_crash"],
            is_shard=loader.is_shard,
        )
        if hatch and title:
            opener = partial(open_through, socket.socket(fileno=hatch))
            around = replace(around, open_outlet=opener)
        engines = [
            _Served(path, pipeline, device, replace(around, claim=claim))
            for path, pipeline, device, claim in loader.first()
        ]
        if len({engine.pipeline.name for engine in engines}) < len(engines):
            raise ConfigError("two pipelines have the same name; give each its own `name`")
        keep_large_blocks()
        cv2.setNumThreads(1)  # the workers already keep every core busy
        watching: list[asyncio.Task[None]] = []
        try:
            for engine in engines:
                self._engines.append(await engine.__aenter__())
                self._live[engine.pipeline.name] = Live(engine.parts)
                watch = self._watches[engine.pipeline.name] = Watch(engine.parts)
                watching.append(asyncio.create_task(watch.run()))
            gc.freeze()  # or each full collection would stall every thread to look at the imports
            link.tell("ready", self._describe())
            await self._until_over(asyncio.ensure_future(stopping.wait()), link.reading)
            link.tell(*["failed"] if self._has_failed else ["draining", stopping.is_set()])
        finally:
            for task in watching:
                task.cancel()
            # Side by side, so that each has its whole `drain_timeout`.
            await asyncio.gather(*(engine.__aexit__() for engine in self._engines))
        if self._has_failed:
            os._exit(1)  # after a fatal CUDA error, destructors may abort the process
        for name, stats in self.stats().items():
            log_totals(name, stats)

    def stuck_for(self) -> float:
        return max((reports.stuck_for(engine.parts) for engine in self._engines), default=0)

    def stats(self) -> dict[str, Any]:
        each = {engine.pipeline.name: engine.stats() for engine in self._engines}
        for name, watch in self._watches.items():
            each[name]["bottleneck"] = watch.found and watch.found._asdict()
        for engine in self._engines if self._loader.is_shard else ():
            each[engine.pipeline.name]["addresses"] = len(addresses(engine.pipeline))
        return each

    def measures(self) -> dict[str, Any]:
        return {engine.pipeline.name: reports.measures(engine.parts) for engine in self._engines}

    def live(self) -> dict[str, Any]:
        return {name: live.look() for name, live in self._live.items()}

    async def picture(self, pipeline: str, stream: str, column: str) -> bytes | None:
        live = self._live.get(pipeline)
        return await asyncio.to_thread(live.picture, stream, column) if live else None

    async def reload(
        self, contents: Sequence[bytes | None], variables: Variables
    ) -> dict[str, Any]:
        """For each config that is given, why it was refused, if it was."""
        set_variables(variables)
        pairs = zip(self._engines, contents, strict=True)
        errors = await asyncio.gather(*(self._reload(*pair) for pair in pairs))
        return {"errors": errors, "pipelines": self._describe()}

    @property
    def _has_failed(self) -> bool:
        return any(engine.parts.error for engine in self._engines)

    async def _until_over(self, *others: asyncio.Future[Any]) -> None:
        ended: asyncio.Future[Any] = asyncio.gather(*(engine.wait() for engine in self._engines))
        ended.add_done_callback(lambda _: ended.exception())  # which its engine has logged
        await asyncio.wait([ended, *others], return_when=asyncio.FIRST_COMPLETED)

    def _describe(self) -> list[dict[str, Any]]:
        return [
            {
                "name": (pipeline := engine.pipeline).name,
                "device": engine.device,
                "outputs": list(named_outputs(pipeline)),
                "drain_timeout": pipeline.drain_timeout,
                "files": list(map(bytes, files_of(pipeline))),
            }
            for engine in self._engines
        ]

    async def _reload(self, engine: _Served, content: bytes | None) -> str | None:
        if content is None:
            return None
        try:
            await engine.reload(await asyncio.to_thread(self._loader.load, engine.path, content))
        except Error as error:
            is_placed = str(error).startswith(str(engine.path))
            return str(error) if is_placed else f"{engine.path}: {error}"
        log.info("%s: reloaded", engine.pipeline.name)
        return None


def _mark(title: str, record: logging.LogRecord) -> bool:
    record.msg = f"{title}: {record.msg}"
    return True
