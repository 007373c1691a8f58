"""A shard's supervisor, on whichever node Ray has put it."""

import asyncio
import logging
import os
import secrets
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from streamgpu.model.errors import Error
from streamgpu.service.child import Launch
from streamgpu.service.configs import Configs, Variables
from streamgpu.service.post import Post
from streamgpu.service.sums import Stats
from streamgpu.service.supervisor import Supervisor

_SHORTEST_LEASE = 10
_MOST_LINES = 10_000

Files = dict[Path, bytes]


@dataclass
class Orders:
    files: Files
    variables: Variables
    device: str
    post: Post
    watchdog: float
    log_format: str
    pipelines: list[dict[str, Any]]
    """As an earlier life described them."""


@dataclass
class Offer:
    """Configs to reload."""

    number: int
    files: Files
    variables: Variables


@dataclass
class Report:
    node: str
    stats: Stats
    is_reloading: bool
    texts: list[bytes]
    pipelines: list[dict[str, Any]]
    status: int | None
    """Once it has ended."""
    lines: list[tuple[int, str]]
    """Of the log, each with its level; or with 0, as the worker wrote it."""


class Actor:
    """Ray starts it again without its state, and repeats calls, which so must all bear that."""

    def __init__(self) -> None:
        self._life = secrets.token_hex(8)
        self._supervisor: Supervisor | None = None
        self._lines: deque[tuple[int, str]] = deque(maxlen=_MOST_LINES)
        self._heard_at, self._offered, self._is_stopping = 0.0, 0, False

    async def serve(self, life: str, orders: Orders) -> None:
        """The orders' claims are for one life alone."""
        if life != self._life or self._supervisor:
            return
        self._files, self._heard_at = orders.files, time.monotonic()
        configs = Configs(list(orders.files), orders.device, lambda path: self._files[path])
        configs.variables, configs.pipelines = orders.variables, orders.pipelines
        options = "--device", orders.device, "--log", orders.log_format
        arguments = "-m", "streamgpu", "run", *map(str, orders.files), *options
        launch = Launch(arguments, log=self._keep_log())
        self._supervisor = supervisor = Supervisor(configs, orders.post, orders.watchdog, launch)
        if orders.pipelines:
            supervisor.state = "failed"
        self._running = asyncio.create_task(self._run(supervisor))
        lease = max(orders.watchdog, _SHORTEST_LEASE)
        self._watching = asyncio.create_task(self._leave_if_cut_off(supervisor, lease))

    async def look(self, offer: Offer | None, stop: bool) -> tuple[str, Report | None]:
        """Which life this is, and how it does if it has had its orders."""
        self._heard_at = time.monotonic()
        if not (supervisor := self._supervisor):
            return self._life, None
        if stop and not self._is_stopping:
            self._is_stopping = True
            supervisor.stop()
        if offer and offer.number > self._offered:
            self._offered, self._files = offer.number, offer.files
            supervisor.configs.variables = offer.variables
            supervisor.reload()
        status = self._running.result() if self._running.done() else None
        stats, configs = await supervisor.stats(), supervisor.configs
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        node: str = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call, unused-ignore]
        described = configs.texts, configs.pipelines
        return self._life, Report(node, stats, supervisor.is_reloading, *described, status, lines)

    async def ask(self, method: str, *arguments: Any) -> Any:
        return self._supervisor and await self._supervisor.ask(method, *arguments)

    async def _run(self, supervisor: Supervisor) -> int:
        try:
            return await supervisor.run()
        except Error as error:
            self._lines.append((logging.ERROR, str(error)))
            return 1
        finally:
            os.close(self._log)
            await asyncio.to_thread(self._reader.join, 1)

    async def _leave_if_cut_off(self, supervisor: Supervisor, lease: float) -> None:
        """Or it might serve on beside its successor. If there is none, Ray starts it again."""
        while time.monotonic() - self._heard_at < lease:
            await asyncio.sleep(0.1)
        supervisor.kill()
        os._exit(1)

    def _keep_log(self) -> int:
        """Gives a descriptor for the worker's. Ray's own forwarding alters and merges lines."""
        lines, (source, self._log) = self._lines, os.pipe()

        class Keeping(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                lines.append((record.levelno, self.format(record)))

        def read() -> None:
            with os.fdopen(source, errors="replace") as file:
                for line in file:
                    lines.append((0, line))

        logging.getLogger("streamgpu").addHandler(Keeping())
        logging.getLogger("streamgpu").setLevel(logging.INFO)
        self._reader = threading.Thread(target=read, name="log", daemon=True)
        self._reader.start()
        return self._log
