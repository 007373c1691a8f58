"""Keeps a worker running, and answers for it while there is none.

A fatal CUDA error spoils its process for good, and so may a hang. So the pipelines run in a child,
and this process, which loads nothing heavy, holds the counters.
"""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.watching.counters import Counters, Key
from streamgpu.engine.watching.ledger import Ledger, log_totals
from streamgpu.model.errors import Error
from streamgpu.service.child import Child, Launch, describe
from streamgpu.service.configs import Configs
from streamgpu.service.post import Post
from streamgpu.service.sums import Stats, with_totals

log = logging.getLogger("streamgpu")

_STEADY = 5  # seconds of running, after which a crash is a new one, and no repeat
_LAST_WORDS = 2  # seconds for a worker that has failed, to send what it had finished
_PATIENCE = 2  # for an answer that somebody is waiting for


class Supervisor:
    """A `Member` of the daemon."""

    def __init__(
        self,
        configs: Configs,
        post: Post,
        watchdog: float,
        launch: Launch,
        spread: Callable[[int], Post] | None = None,
    ) -> None:
        """It starts the first worker, which then loads while this process does.

        That may find a number of devices, for which `spread` gives its new post.
        """
        self.configs, self.post, self._watchdog = configs, post, watchdog
        self._launch, self._spread = launch, spread
        self.state, self.is_reloading = "starting", False
        self.on_change: Callable[[], None] = lambda: None
        self._descriptor = _memory_file()
        self._counters = Counters(self._descriptor)
        self._backoff = Backoff(first=0.25, longest=30)
        self._stopping, self._wants_reload = asyncio.Event(), asyncio.Event()
        self._is_ready = asyncio.Event()
        self._trial: list[bytes | None] = []
        self._has_failed_to_start = False
        self._child = Child(launch, self._descriptor)

    @property
    def pid(self) -> int:
        return self._child.process.pid

    async def run(self) -> int:
        reloading = asyncio.create_task(self._reload_on_request())
        try:
            while (status := await self._see_out()) is None:
                self._child = Child(self._launch, self._descriptor)
            return status
        finally:
            reloading.cancel()

    def reload(self) -> None:
        self._wants_reload.set()

    def stop(self) -> None:
        self._stopping.set()
        self._child.process.terminate()
        if self.state == "running":
            self._on_drain()

    def kill(self) -> None:
        self._child.process.kill()

    async def ask(self, method: str, *arguments: Any) -> Any:
        if self._child.link and self._child.ready_at:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._child.link.call(method, *arguments), _PATIENCE)
        return None

    async def stats(self) -> Stats:
        each, crashes = await self.ask("stats") or self._ledgers(), self._backoff.failures
        return with_totals(each, state=self.state, crashes=crashes, config_error=self.configs.error)

    async def _see_out(self) -> int | None:
        """Wait for this worker's end. None asks for another."""
        methods: dict[str, Callable[..., Any]] = {"orders": self._orders, "ready": self._on_ready}
        methods |= {"failed": self._on_failure, "draining": self._on_drain}
        methods |= {"devices": self._on_devices}
        status = await (child := self._child).run(methods, self._watchdog, self._on_failure)
        self._is_ready.clear()
        if status == 0 and child.ready_at and (self.state != "failed" or self._stopping.is_set()):
            return 0
        cause = child.verdict or describe(status)
        if any(self._trial) and not child.ready_at:
            self.configs.refuse("a worker couldn't start with the new config; the log says why")
        if not self.configs.pipelines:  # none has ever been ready
            if status < 0 and not self._stopping.is_set():
                raise Error(f"{self._prefix}the worker ended while it was starting: {cause}")
            return 0 if self._stopping.is_set() else status
        self._on_failure()
        self._has_failed_to_start = not child.ready_at
        if child.ready_at and time.monotonic() - child.ready_at > _STEADY:
            self._backoff.worked()
        delay, lost = self._backoff.failed(), self._write_off()
        what = f"the worker ended, as {cause}" + f"; rows in flight that failed: {lost:,}" * bool(
            lost
        )
        then = f"; the next starts in {delay:g} s" if delay else "; starting another"
        log.error("%s%s%s", self._prefix, what, "" if self._stopping.is_set() else then)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), delay)
        if not self._stopping.is_set():
            return None
        for name, stats in self._ledgers().items():
            log_totals(self._prefix + name, stats)
        return 1

    def _orders(self) -> dict[str, Any]:
        """A config that was mended while no worker could start gets one try."""
        self._trial = []
        if self._wants_reload.is_set() and self._has_failed_to_start:
            self._trial = self.configs.read()
            self._wants_reload.clear()
        return {
            "configs": self.configs.orders(self._trial),
            "variables": self.configs.variables,
            "post": self.post.pack(),
            "after_crash": self.state == "failed",
        }

    def _on_devices(self, count: int) -> list[Any]:
        if self._spread:
            self.post = self._spread(count)
        return self.post.pack()

    @property
    def _prefix(self) -> str:
        return self.post.title and f"{self.post.title}: "

    def _on_ready(self, pipelines: list[dict[str, Any]]) -> None:
        self.configs.adopt(self._trial)
        self.configs.pipelines = pipelines
        self._child.set_ready()
        if not self._stopping.is_set():
            self._is_ready.set()
            self._become("running")

    def _on_failure(self) -> None:
        self._child.allow(_LAST_WORDS, "it had failed, and didn't leave")
        self._become("failed")

    def _on_drain(self, was_signalled: bool = False) -> None:
        timeout = max((each["drain_timeout"] for each in self.configs.pipelines), default=0)
        self._child.allow(timeout + _LAST_WORDS, "it outlasted drain_timeout")
        is_replaced = was_signalled and not self._stopping.is_set()  # as somebody else told it to
        self._become("failed" if is_replaced else "draining")

    def _become(self, state: str) -> None:
        self.state = state
        self.on_change()

    def _set_reloading(self, is_reloading: bool) -> None:
        self.is_reloading = is_reloading
        self.on_change()

    async def _reload_on_request(self) -> None:
        while await self._wants_reload.wait() and await self._is_ready.wait():
            if not self._wants_reload.is_set() or not (link := self._child.link):
                continue
            self._wants_reload.clear()
            self._set_reloading(True)
            texts = self.configs.read()
            if answer := await link.call("reload", texts, self.configs.variables):
                self.configs.adopt(texts, answer["errors"])
                self.configs.pipelines = answer["pipelines"]
            elif link.reading.done():
                self._is_ready.clear()
                self._wants_reload.set()
            self._set_reloading(False)

    def _write_off(self) -> int:
        """Count as failed all that a worker left in flight, in each of its ledgers."""
        lost = 0
        for path in {key[:-2] for key in self._counters.cells()}:
            if rows := (ledger := self._ledger(path)).snapshot()["in_flight"]:
                ledger.settle(rows, "failed", "crash")
                lost += rows
        return lost

    def _ledgers(self) -> dict[str, Any]:
        return {
            (name := each["name"]): {
                "state": self.state,
                **self._ledger((name,)).snapshot(),
                "device": each["device"],
                "outputs": {out: self._ledger((name, out)).snapshot() for out in each["outputs"]},
            }
            for each in self.configs.pipelines
        }

    def _ledger(self, path: Key) -> Ledger:
        (ledger := Ledger("")).move("", self._counters, path)
        return ledger


def _memory_file() -> int:
    if hasattr(os, "memfd_create"):  # which needs no folder that can be written to
        return os.memfd_create("counters")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
