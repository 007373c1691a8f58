"""The daemon as a whole: its signals, its state and its stats, over one worker or many."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable
from typing import Any, Protocol

from streamgpu.engine.watching.ledger import log_totals
from streamgpu.service import systemd
from streamgpu.service.configs import Configs
from streamgpu.service.post import Post
from streamgpu.service.sums import Stats, add_up_pipelines, with_totals, worst

log = logging.getLogger("streamgpu")


class Member(Protocol):
    """What keeps one worker running, here or on another machine."""

    post: Post
    configs: Configs
    state: str
    """starting, running, failed or draining."""
    is_reloading: bool
    on_change: Callable[[], None]
    """It calls this after changing either."""

    @property
    def pid(self) -> int | None:
        """Of the worker, if that is on this machine."""

    async def run(self) -> int:
        """The exit status, once a worker has ended as it should, or the first one can't start."""

    def reload(self) -> None: ...

    def stop(self) -> None: ...

    def kill(self) -> None: ...

    async def stats(self) -> Stats: ...

    async def ask(self, method: str, *arguments: Any) -> Any:
        """None if there is no worker to answer."""


class Daemon:
    def __init__(self) -> None:
        self.members: list[Member] = []
        self.state = "starting"
        self._runs: list[asyncio.Task[int]] = []
        self._interrupted_at: float | None = None
        self._is_reloading = False
        loop = asyncio.get_running_loop()
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, self._on_signal, number)
        loop.add_signal_handler(signal.SIGHUP, self._reload)

    def add(self, member: Member) -> None:
        member.on_change = self._review
        self.members.append(member)
        self._runs.append(asyncio.create_task(self._see_out(member)))
        if self._interrupted_at:
            member.stop()

    async def run(self, *, watch: bool) -> int:
        """The exit status."""
        chores = [systemd.feed_watchdog()]
        chores += [self.members[0].configs.watch(self._reload)] if watch else []
        tasks = list(map(asyncio.create_task, chores))
        try:
            while running := [run for run in self._runs if not run.done()]:
                await asyncio.wait(running)
        finally:
            for task in tasks:
                task.cancel()
        failures = [error for run in self._runs if (error := run.exception())]
        if failures:
            raise failures[0]
        if len(self.members) > 1:
            for name, stats in (await self.stats())["pipelines"].items():
                log_totals(name, stats)
        return max(run.result() for run in self._runs)

    async def stats(self) -> Stats:
        """The sums, under `pipelines` each one's own, and under `shards` the same of each."""
        members = list(self.members)
        each = await asyncio.gather(*(member.stats() for member in members))
        if not members[0].post.title:
            return each[0]
        return with_totals(
            add_up_pipelines([own["pipelines"] for own in each]),
            state=self.state,
            crashes=sum(own["crashes"] for own in each),
            config_error=next(filter(None, (own["config_error"] for own in each)), None),
            shards={str(member.post.share): own for member, own in zip(members, each, strict=True)},
        )

    async def _see_out(self, member: Member) -> int:
        try:
            return await member.run()
        finally:
            self._stop()  # as the daemon serves all of its addresses, or none

    def _review(self) -> None:
        before, self.state = self.state, worst([member.state for member in self.members])
        was_reloading = self._is_reloading
        self._is_reloading = any(member.is_reloading for member in self.members)
        if self._is_reloading > was_reloading:
            systemd.notify_reloading()
        elif self._is_reloading < was_reloading:
            systemd.notify(ready=1)
        if self.state == before:
            return
        if self.state == "running":
            log.info("ready")
            systemd.notify(ready=1, status="running")
        elif self.state == "draining":
            log.info("draining")
            systemd.notify(stopping=1, status="draining")
        elif self.state == "failed":
            systemd.notify(status="failed; starting another worker")

    def _reload(self) -> None:
        for member in self.members:
            member.reload()

    def _stop(self) -> None:
        if not self._interrupted_at:
            self._interrupted_at = time.monotonic()
            for member, run in zip(self.members, self._runs, strict=True):
                if run is not asyncio.current_task():
                    member.stop()

    def _on_signal(self, number: int) -> None:
        if not self._interrupted_at:
            self._stop()
        # One Ctrl-C can arrive twice, from the terminal and from a parent that passes it on.
        elif number == signal.SIGINT and time.monotonic() - self._interrupted_at > 0.5:
            log.warning("interrupted again: leaving without the drain")
            for member in self.members:
                member.kill()
            os._exit(128 + number)
