"""Keeps a worker running, and answers for it while there is none.

A fatal CUDA error spoils its process for good, and so may a hang. So the pipelines run in a child,
and this process, which loads nothing heavy, holds the signals, the counters and HTTP.
"""

import asyncio
import logging
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.counters import Counters, Key
from streamgpu.engine.ledger import TOTALS, Ledger, log_totals
from streamgpu.model.errors import Error
from streamgpu.service import systemd
from streamgpu.service.child import Child, describe
from streamgpu.service.configs import Configs

log = logging.getLogger("streamgpu")

State = Literal["starting", "running", "failed", "draining"]

_STEADY = 5  # seconds of running, after which a crash is a new one, and no repeat
_LAST_WORDS = 2  # seconds for a worker that has failed, to send what it had finished
_PATIENCE = 2  # for an answer that somebody is waiting for


class Supervisor:
    def __init__(self, configs: Configs, watchdog: float) -> None:
        """It starts the first worker, which then loads while this process does."""
        self.configs, self._watchdog = configs, watchdog
        self.state: State = "starting"
        self._descriptor = _memory_file()
        self._counters = Counters(self._descriptor)
        self._backoff = Backoff(first=0.25, longest=30)
        self._stopping, self._wants_reload = asyncio.Event(), asyncio.Event()
        self._is_ready, self._interrupted_at = asyncio.Event(), 0.0
        self._trial: list[bytes | None] = []
        self._has_failed_to_start = False
        self._child = Child(self._descriptor)

    @property
    def pid(self) -> int:
        """Of the worker."""
        return self._child.process.pid

    def listen_to_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, self._stop, number)
        loop.add_signal_handler(signal.SIGHUP, self._wants_reload.set)

    async def run(self, *, watch: bool) -> int:
        """The exit status, once a worker has ended as it should, or the first one can't start."""
        chores = [self._reload_on_request(), systemd.feed_watchdog()]
        chores += [self.configs.watch(self._wants_reload.set)] if watch else []
        tasks = list(map(asyncio.create_task, chores))
        try:
            while (status := await self._see_out()) is None:
                self._child = Child(self._descriptor)
            return status
        finally:
            for task in tasks:
                task.cancel()

    async def ask(self, method: str, *arguments: Any) -> Any:
        """None if there is no worker to answer."""
        if self._child.link and self._child.ready_at:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._child.link.call(method, *arguments), _PATIENCE)
        return None

    async def stats(self) -> dict[str, Any]:
        """The sums over all pipelines, and under `pipelines` each one's own."""
        each = await self.ask("stats") or self._ledgers()
        return {key: sum(own[key] for own in each.values()) for key in TOTALS} | {
            "state": self.state,
            "crashes": self._backoff.failures,
            "config_error": self.configs.error,
            "pipelines": each,
        }

    async def _see_out(self) -> int | None:
        """Wait for this worker's end. None asks for another."""
        methods: dict[str, Callable[..., Any]] = {"orders": self._orders, "ready": self._on_ready}
        methods |= {"failed": self._on_failure, "draining": self._on_drain}
        status = await (child := self._child).run(methods, self._watchdog, self._on_failure)
        self._is_ready.clear()
        if status == 0 and child.ready_at and (self.state != "failed" or self._stopping.is_set()):
            return 0
        cause = child.verdict or describe(status)
        if any(self._trial) and not child.ready_at:
            self.configs.refuse("a worker couldn't start with the new config; the log says why")
        if not self.configs.pipelines:  # none has ever been ready
            if status < 0 and not self._stopping.is_set():
                raise Error(f"the worker ended while it was starting: {cause}")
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
        log.error("%s%s", what, "" if self._stopping.is_set() else then)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), delay)
        if not self._stopping.is_set():
            return None
        for name, stats in self._ledgers().items():
            log_totals(name, stats)
        return 1

    def _orders(self) -> dict[str, Any]:
        """A config that was mended while no worker could start gets one try."""
        self._trial = []
        if self._wants_reload.is_set() and self._has_failed_to_start:
            self._trial = self.configs.read()
            self._wants_reload.clear()
        return {"configs": self.configs.orders(self._trial), "after_crash": self.state == "failed"}

    def _on_ready(self, pipelines: list[dict[str, Any]]) -> None:
        self.configs.adopt(self._trial)
        self.configs.pipelines = pipelines
        self._child.set_ready()
        if not self._stopping.is_set():
            self.state = "running"
            self._is_ready.set()
            log.info("ready")
            systemd.notify(ready=1, status="running")

    def _on_failure(self) -> None:
        self.state = "failed"
        self._child.allow(_LAST_WORDS, "it had failed, and didn't leave")
        systemd.notify(status="failed; starting another worker")

    def _on_drain(self, was_signalled: bool = False) -> None:
        timeout = max((each["drain_timeout"] for each in self.configs.pipelines), default=0)
        self._child.allow(timeout + _LAST_WORDS, "it outlasted drain_timeout")
        if was_signalled and not self._stopping.is_set():  # by somebody else, and so it is replaced
            self.state = "failed"
        elif self.state != "draining":
            self.state = "draining"
            log.info("draining")
            systemd.notify(stopping=1, status="draining")

    def _stop(self, number: int) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            self._interrupted_at = time.monotonic()
            self._child.process.terminate()
            if self.state == "running":
                self._on_drain()
        # One Ctrl-C can arrive twice, from the terminal and from a parent that passes it on.
        elif number == signal.SIGINT and time.monotonic() - self._interrupted_at > 0.5:
            log.warning("interrupted again: leaving without the drain")
            self._child.process.kill()
            os._exit(128 + number)

    async def _reload_on_request(self) -> None:
        while await self._wants_reload.wait() and await self._is_ready.wait():
            if not self._wants_reload.is_set() or not (link := self._child.link):
                continue
            self._wants_reload.clear()
            systemd.notify_reloading()
            texts = self.configs.read()
            if answer := await link.call("reload", texts):
                self.configs.adopt(texts, answer["errors"])
                self.configs.pipelines = answer["pipelines"]
            elif link.reading.done():
                self._is_ready.clear()
                self._wants_reload.set()
            systemd.notify(ready=1)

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
