"""One shard, as the driver sees it through all the lives of its actor."""

import asyncio
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ray.exceptions import RayError

from streamgpu.engine.config.loading import variables_in
from streamgpu.engine.saving.checkpoint import CheckpointError, CheckpointFile
from streamgpu.model.errors import Error
from streamgpu.service.cluster.actor import Files, Offer, Orders, Report
from streamgpu.service.configs import Configs, Variables
from streamgpu.service.post import Post
from streamgpu.service.sums import Stats, add_up_pipelines, with_totals, written_off

log = logging.getLogger("streamgpu")

_LOOK = 0.5
_PATIENCE = 5  # seconds without an answer, after which it counts as failed


class Remote:
    """A `Member` of the daemon. Where and when its actor runs is Ray's affair."""

    pid = None

    def __init__(
        self,
        actor: Any,
        configs: Configs,
        post: Post,
        checkpoints: Sequence[CheckpointFile | None],
        watchdog: float,
        log_format: str,
    ) -> None:
        self.configs, self.post = configs, replace(post, claims=[""] * len(checkpoints))
        self._actor, self._checkpoints, self._options = actor, checkpoints, (watchdog, log_format)
        self.state, self.is_reloading = "starting", False
        self.on_change: Callable[[], None] = lambda: None
        self._life = ""
        self._offer: Offer | None = None
        self._report: Report | None = None
        self._earlier: dict[str, Stats] = {}  # the ledgers of earlier lives
        self._crashes, self._stop_by = 0, math.inf
        self._woken = asyncio.Event()

    async def run(self) -> int:
        try:
            while answer := await self._hear(self._actor.look.remote(self._offer, self._stops)):
                life, report = answer
                if report:
                    self._take(report)
                    if report.status is not None:
                        return int(report.status)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._woken.wait(), _LOOK)
                    self._woken.clear()
                elif self._stops:
                    break
                else:
                    await self._start(life)
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise Error(f"{self.post.title}: Ray has given it up: {cause}") from None
        if self.configs.pipelines:
            log.error("%s: it is lost, and so couldn't drain", self.post.title)
        return int(bool(self.configs.pipelines))

    def reload(self) -> None:
        texts = zip(self.configs.read(), self.configs.texts, strict=True)
        files = self._files([new or old for new, old in texts])
        self._offer = Offer(self._offer.number + 1 if self._offer else 1, files, _variables(files))
        self._woken.set()

    def stop(self) -> None:
        timeout = max((each["drain_timeout"] for each in self.configs.pipelines), default=0)
        self._stop_by = time.monotonic() + timeout + _PATIENCE
        self._woken.set()
        if self.state == "running":
            self._become("draining")

    def kill(self) -> None:
        """An actor ends with its driver."""

    async def stats(self) -> Stats:
        """As of the last look."""
        last = self._report.stats if self._report else {}
        pipelines = add_up_pipelines([last.get("pipelines", {}), self._earlier])
        return with_totals(
            {name: own | {"state": self.state} for name, own in pipelines.items()},
            state=self.state,
            crashes=self._crashes + last.get("crashes", 0),
            config_error=self.configs.error or last.get("config_error"),
            node=self._report and self._report.node,
        )

    async def ask(self, method: str, *arguments: Any) -> Any:
        if self.state in ("running", "draining"):
            with suppress(TimeoutError, RayError):
                answer = _future(self._actor.ask.remote(method, *arguments))
                return await asyncio.wait_for(asyncio.shield(answer), _PATIENCE)
        return None

    @property
    def _stops(self) -> bool:
        return self._stop_by < math.inf

    async def _hear(self, call: Any) -> Any:
        """Ray holds a call until the actor is there. None if the daemon has stopped waiting."""
        answer, looks = _future(call), 0
        while not (await asyncio.wait([answer], timeout=_LOOK))[0]:
            if time.monotonic() > self._stop_by:
                return None
            if (looks := looks + 1) == _PATIENCE / _LOOK and self._life:
                log.error("%s doesn't answer; if its node is lost, Ray moves it", self.post.title)
                self._become("failed" if self.configs.pipelines else "starting")
            elif looks % (60 / _LOOK) == (30 if self._life else 10) / _LOOK:
                need = "a node with a free CPU" + " and GPU" * (self.configs.device != "cpu")
                log.warning("%s is still waiting for Ray to find it %s", self.post.title, need)
        return answer.result()

    async def _start(self, life: str) -> None:
        if report := self._report:
            lost = {name: written_off(own) for name, own in report.stats["pipelines"].items()}
            self._earlier, self._report = add_up_pipelines([self._earlier, lost]), None
            self._crashes += report.stats["crashes"] + 1
            log.error(
                "%s was lost on %s, and Ray has started it again", self.post.title, report.node
            )
            self._become("failed" if self.configs.pipelines else "starting")
        try:
            claims = await asyncio.to_thread(self._claim)
        except CheckpointError as error:
            if not self.configs.pipelines:
                raise
            log.error("%s: %s", self.post.title, error)
            await asyncio.sleep(_PATIENCE)
            return
        configs, files = self.configs, self._files(self.configs.texts)
        assert configs.device
        post = replace(self.post, claims=claims)
        orders = Orders(
            files, _variables(files), configs.device, post, *self._options, configs.pipelines
        )
        if self._offer and self._offer.files == files:
            self._offer = None
        self._life = life
        await self._hear(self._actor.serve.remote(life, orders))

    def _claim(self) -> list[str]:
        return [file.new_claim() if file else "" for file in self._checkpoints]

    def _take(self, report: Report) -> None:
        for level, line in report.lines:
            if level:
                log.log(level, "%s", line)
            else:
                print(line, end="", file=sys.stderr, flush=True)
        if not self._report:
            log.info("%s is on %s", self.post.title, report.node)
        self._report, self.is_reloading = report, report.is_reloading
        self.configs.texts, self.configs.pipelines = report.texts, report.pipelines
        state = report.stats["state"]
        self._become("draining" if self._stops and state == "running" else state)

    def _become(self, state: str) -> None:
        self.state = state
        self.on_change()

    def _files(self, texts: Sequence[bytes]) -> Files:
        return dict(zip(self.configs.paths, texts, strict=True))


def _variables(files: Files) -> Variables:
    """The driver's, or nodes could differ in which addresses there are."""
    return {name: os.environ.get(name) for text in files.values() for name in variables_in(text)}


def _future(call: Any) -> asyncio.Future[Any]:
    future = asyncio.wrap_future(call.future())
    future.add_done_callback(lambda _: future.cancelled() or future.exception())  # it may be left
    return future
