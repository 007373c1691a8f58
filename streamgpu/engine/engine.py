"""The engine: a pipeline running in an asyncio program. The loop conducts, and threads carry."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

from streamgpu.backends.choose import open_backend
from streamgpu.engine.batcher import Batcher
from streamgpu.engine.baton import Baton
from streamgpu.engine.binding import CALLER
from streamgpu.engine.core import Core
from streamgpu.engine.inputs import Inputs
from streamgpu.engine.intake import Intake
from streamgpu.engine.job import Job, Receipt
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.outputs import Outputs
from streamgpu.engine.pipeline import Pipeline, caller, check_device
from streamgpu.engine.scheduler import Scheduler
from streamgpu.engine.senders import own_rows
from streamgpu.engine.session import DEFAULT_SOURCE
from streamgpu.engine.timeline import Timeline
from streamgpu.model.batch import Batch, Row
from streamgpu.model.errors import DeviceError, Error

log = logging.getLogger("streamgpu")

_GRACE = 0.25  # for messages that were on their way when the drain began
_WHY_DROPPED = {
    "max_age": "they waited longer than max_age, as the pipeline or an output is too slow",
    "memory": "the queues are full, as the pipeline or an output is too slow",
    "shutdown": "they weren't done within drain_timeout",
}


class Engine:
    """Runs a pipeline, with its inputs and outputs, inside `async with`. Leaving it drains.

    `device` overrides the pipeline's. `send` chooses the columns that `process` and `results` give.
    """

    def __init__(
        self, pipeline: Pipeline, *, device: str | None = None, send: Sequence[str] | None = None
    ) -> None:
        self.pipeline = pipeline
        self._device = check_device(device or pipeline.device)
        self._route = pipeline.route(caller(send))
        self._ledger = Ledger(pipeline.name)
        self._timeline = Timeline()
        self._state = "new"
        self._error: BaseException | None = None
        self._ended, self._has_results = asyncio.Event(), asyncio.Event()
        self._is_draining = threading.Event()
        self._unread: deque[Row] = deque()
        self._wants_flushed = not pipeline.outputs
        self._doorman = ThreadPoolExecutor(1, "caller")  # one, so that calls keep their order

    async def __aenter__(self) -> Self:
        if self._state != "new":
            raise Error("an Engine runs once; make a new one")
        self._loop, self._state = asyncio.get_running_loop(), "starting"
        starting = asyncio.ensure_future(asyncio.to_thread(self._start))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:
            await starting
            await self.__aexit__()
            raise
        self._state = "running"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._state = "draining"
        try:
            await asyncio.shield(asyncio.to_thread(self._drain))
        finally:
            self._state = "stopped"
            self._ended.set()

    @property
    def device(self) -> str:
        """Where it runs, and for `auto` on the CPU also why."""
        return self._core.backend.description

    async def process(
        self, data: Any, /, *, stream: str | int | None = None, **metadata: Any
    ) -> list[Row]:
        """The rows that this array, record or list of records gave. Calls are batched together.

        Raises `Rejected` if none of it could be served. Bad records among good ones are counted.
        """
        done = asyncio.Event()
        receipt = Receipt(CALLER, lambda _: self._in_loop(done.set))
        await self._feed(data, stream, metadata, receipt)
        await done.wait()
        if receipt.error:
            raise receipt.error
        return [row for batch in receipt.batches for row in self._rows(batch)]

    async def submit(
        self, data: Any, /, *, stream: str | int | None = None, **metadata: Any
    ) -> None:
        """Like `process`, but returns once there is room for more. Its rows come from `results`."""
        await self._feed(data, stream, metadata, None)

    async def results(self) -> AsyncIterator[Row]:
        """The rows from `submit`, and from the inputs if the pipeline has no outputs.

        It ends after the drain. While results aren't read and their memory is full, a pipeline
        without outputs waits, and one with outputs drops the oldest of them.
        """
        outbox = self._outputs.results
        while True:
            self._has_results.clear()
            is_last = outbox.is_closed
            while not self._unread and (item := outbox.take(0)):
                outbox.ledger.settle(item.batch.rows, "emitted")
                self._unread.extend(self._rows(item.batch))
            if self._unread:
                yield self._unread.popleft()
            elif is_last:
                return
            else:
                await self._has_results.wait()

    async def wait(self) -> None:
        """Returns when every input has ended, as generators can. Raises if the GPU has failed."""
        await self._ended.wait()
        if self._error:
            raise self._error

    def stats(self) -> dict[str, Any]:
        """The ledger, and under `outputs` that of each output."""
        stats = {"state": "failed" if self._error else self._state, **self._ledger.snapshot()}
        if self._state in ("new", "starting"):
            return stats
        ends = self._outputs.ends.items()
        return stats | {
            "device": self.device,
            "streams": len(self._core.streams),
            "restarts": self._inputs.restarts(),
            "outputs": {name: ledger.snapshot() for name, (ledger, _) in ends if name != CALLER},
        }

    def _start(self) -> None:
        pipeline, limits = self.pipeline, self.pipeline.limits
        with ExitStack() as undo:
            backend = open_backend(self._device, limits.budget)
            undo.callback(backend.close)
            self._outputs = outputs = Outputs(pipeline, self._wake, self._announce)
            undo.callback(outputs.close, 0)
            timeline, baton = self._timeline, Baton()
            outputs.open(self._loop, timeline, baton)
            self._core = core = Core(
                self._route,
                backend,
                limits,
                pipeline.stream_values(),
                self._ledger,
                outputs.ends,
                self._wake,
                timeline,
                baton,
            )
            batcher = Batcher(
                limits.for_queues, pipeline.batch.size, pipeline.batch.wait, self._dropped
            )
            self._scheduler = Scheduler(
                batcher, backend, core.runner.run, outputs.is_blocked, self._end
            )
            self._inputs = Inputs(pipeline, core, self._scheduler, self._end)
            undo.callback(self._inputs.close, 0)
            self._inputs.open(self._loop)
            undo.pop_all()
        admission = core.admission(pipeline.caller_input())
        self._intake = Intake(admission, self._scheduler, limits.of_message, DEFAULT_SOURCE, True)
        self._scheduler.start()
        self._inputs.start()
        threading.Thread(target=self._keep_house, name="housekeeper", daemon=True).start()
        log.info("%s: running on %s", pipeline.name, self.device)

    def _keep_house(self) -> None:
        housekeeper = self._core.housekeeper
        while not self._is_draining.wait(housekeeper.period) and not self._error:
            sweep = partial(housekeeper.sweep, direct=self._wants_flushed)
            try:
                self._scheduler.interject(housekeeper.is_due, sweep)
            except Exception as error:
                self._end(error)

    def _drain(self) -> None:
        """Each phase gets a share of `drain_timeout`, and leaves time for the process to exit."""
        self._is_draining.set()
        began, timeout = time.monotonic(), self.pipeline.drain_timeout
        end = began + timeout - min(timeout / 4, 1)
        computed = began + (end - began) * 0.8
        self._inputs.stop(min(_GRACE, timeout / 4), computed)
        with suppress(TimeoutError):
            self._doorman.submit(lambda: None).result(max(computed - time.monotonic(), 0))
        self._scheduler.drain(computed)
        is_quiet = self._scheduler.stop(end)
        self._doorman.shutdown()
        if is_quiet and not self._error:
            try:
                self._core.housekeeper.flush(direct=self._wants_flushed)
            except DeviceError as error:
                self._end(error)
        self._inputs.close(min(max(end - time.monotonic(), 0.05), 1))
        self._outputs.close(end)
        if is_quiet:  # else a step is still using the device
            self._core.close()

    async def _feed(self, *arguments: Any) -> None:
        if self._error or self._state != "running":
            raise self._error or Error(f"the engine is {self._state}; use it inside `async with`")
        self._wants_flushed = True
        await self._loop.run_in_executor(self._doorman, self._intake.feed, *arguments)

    def _rows(self, batch: Batch) -> list[Row]:
        return own_rows(batch) if self.pipeline.outputs else batch.to_rows()

    def _dropped(self, job: Job, reason: str) -> None:
        self._ledger.lose(job.batch.rows, "dropped", reason, _WHY_DROPPED[reason], job.source.name)
        if job.receipt:
            job.receipt.release(Error(f"the rows were dropped: {_WHY_DROPPED[reason]}"))

    def _wake(self) -> None:
        self._scheduler.wake()

    def _announce(self) -> None:
        self._in_loop(self._has_results.set)

    def _end(self, error: BaseException | None) -> None:
        if error and not self._error:
            self._error = error
            log.error("%s: %s", self.pipeline.name, error, exc_info=not isinstance(error, Error))
        self._in_loop(self._ended.set)

    def _in_loop(self, function: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function)
