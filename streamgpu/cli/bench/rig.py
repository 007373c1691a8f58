"""Runs one phase at a time: a new engine, between the same publishers and subscriber."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import cv2

from streamgpu.backends.cpu import cores
from streamgpu.cli.bench.child import Child
from streamgpu.cli.bench.publishers import Load, Publishers, Timed
from streamgpu.cli.bench.recorder import Recorder
from streamgpu.cli.bench.subscriber import subscribe
from streamgpu.cli.bench.wiring import Wiring, wire
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.engine import Engine
from streamgpu.engine.surroundings import Surroundings
from streamgpu.engine.watching.timeline import Timeline, Watcher
from streamgpu.model.errors import Error
from streamgpu.service.allocator import keep_large_blocks

_MOST_PUBLISHERS, _MOST_PROCESSES = 16, 8
_PATIENCE = 120  # seconds for the next row, as kernels may have to compile
_LONGEST_WARM_UP = 1.0


@dataclass(frozen=True)
class Phase:
    device: str
    wiring: Wiring
    seconds: float
    rows: int
    """That the pipeline was done with."""
    emitted: dict[str, int]
    """By output."""
    wall: range
    """Its nanoseconds on the wall clock."""
    results: list[Timed]
    """As the subscriber got them, or the publishers their replies."""

    @property
    def rate(self) -> float:
        return self.rows / self.seconds


class _WatchedEngine(Engine):
    def __init__(self, pipeline: Pipeline, device: str | None, *watchers: Watcher) -> None:
        super().__init__(pipeline, device=device)
        self._surroundings = Surroundings(Timeline(*watchers))

    def check(self) -> None:
        if error := self._assembly.error:
            raise error


class _Warnings(logging.Handler):
    """The first of each kind. The log would repeat them for every message, in every phase."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: dict[str, str] = {}
        self.is_listening = True

    def emit(self, record: logging.LogRecord) -> None:
        if self.is_listening and len(self.lines) < 5:
            line = record.getMessage()
            self.lines.setdefault(line.rpartition(": ")[2].partition(" (and ")[0], line)


@dataclass
class Rig:
    pipeline: Pipeline
    load: Load
    device: str | None
    seconds: float
    publishers: list[Child]
    subscriber: Child
    warnings: _Warnings

    def run(self, rate: float | None, *watchers: Watcher, fastest: float = math.inf) -> Phase:
        with ExitStack() as ports:
            wiring = wire(self.pipeline, self.load, ports, rate, fastest)
            return asyncio.run(self._run(wiring, watchers))

    async def _run(self, wiring: Wiring, watchers: tuple[Watcher, ...]) -> Phase:
        recorders = [watcher for watcher in watchers if isinstance(watcher, Recorder)]
        self.warnings.is_listening = True
        async with _WatchedEngine(wiring.pipeline, self.device, *watchers) as engine:
            gc.freeze()  # as the daemon does
            self.subscriber.start(wiring.taps)
            for child in self.publishers:
                child.start(wiring.order)
            await self._next_rows(engine)
            await self._sleep(engine, min(self.seconds / 2, _LONGEST_WARM_UP))
            for child in self.publishers:
                child.measure()
            # From one batch's end to another's, so that a slow pipeline's rate is right too.
            before = await self._next_rows(engine)
            began, began_at = time.monotonic(), time.time_ns()
            for recorder in recorders:
                recorder.start()
            await self._sleep(engine, self.seconds)
            after = await self._next_rows(engine)
            seconds, wall = time.monotonic() - began, range(began_at, time.time_ns())
            for recorder in recorders:
                recorder.stop()
            self.warnings.is_listening = False
            replies = await asyncio.gather(*(child.stop() for child in self.publishers))
        results = [timed for each in (*replies, await self.subscriber.stop()) for timed in each]
        emitted = {
            name: totals["emitted"] - before["outputs"][name]["emitted"]
            for name, totals in after["outputs"].items()
        }
        rows = _done(after) - _done(before)
        return Phase(after["device"], wiring, seconds, rows, emitted, wall, results)

    async def _sleep(self, engine: _WatchedEngine, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 0.25))
            self._checked_stats(engine)

    async def _next_rows(self, engine: _WatchedEngine) -> dict[str, Any]:
        """The ledger, as soon as more rows are done."""
        done, deadline = _done(engine.stats()), time.monotonic() + _PATIENCE
        while _done(stats := self._checked_stats(engine)) <= done:
            if time.monotonic() > deadline:
                raise Error(
                    f"no row was done in {_PATIENCE} s; try a smaller input or a higher --rate"
                )
            await asyncio.sleep(0.002)
        return stats

    def _checked_stats(self, engine: _WatchedEngine) -> dict[str, Any]:
        engine.check()
        for child in *self.publishers, self.subscriber:
            child.check()
        stats = engine.stats()
        if stats["rejected"] or stats["failed"]:
            time.sleep(0.05)  # the ledger counts before it logs
            lines = self.warnings.lines.values()
            cause = next((line for line in lines if " row" in line), stats["reasons"])
            fix = "give the input's real type with --shape, --dtype, --record or --input"
            if "limit" in stats["reasons"].get("rejected", {}):
                fix = "or make the load smaller, with --shape or --streams"
            raise Error(f"{cause} ({fix})")
        return stats


def _done(stats: dict[str, Any]) -> int:
    return int(stats["received"] - stats["in_flight"])


@contextmanager
def open_rig(pipeline: Pipeline, load: Load, device: str | None, seconds: float) -> Iterator[Rig]:
    keep_large_blocks()  # these two as the daemon does
    cv2.setNumThreads(1)
    total = min(len(load.streams), _MOST_PUBLISHERS)
    processes = min(total, max(cores() // 2, 1), _MOST_PROCESSES)
    log, warnings = logging.getLogger("streamgpu"), _Warnings()
    with ExitStack() as stack:
        log.addHandler(warnings)
        stack.callback(log.removeHandler, warnings)
        stack.callback(setattr, log, "propagate", log.propagate)
        log.propagate = False
        subscriber = stack.enter_context(Child("subscriber"))
        publishers = [stack.enter_context(Child("publisher")) for _ in range(processes)]
        subscriber.assign(subscribe)
        for first, child in enumerate(publishers):
            child.assign(Publishers(load, range(first, total, processes), total))
        yield Rig(pipeline, load, device, seconds, publishers, subscriber, warnings)
