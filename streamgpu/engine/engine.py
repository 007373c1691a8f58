"""The engine: a pipeline running in an asyncio program. The loop conducts, and threads carry."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from streamgpu.engine.admitting.binding import CALLER
from streamgpu.engine.assembly import Assembly
from streamgpu.engine.config.outline import caller
from streamgpu.engine.config.pipeline import Pipeline, check_device
from streamgpu.engine.job import Receipt
from streamgpu.engine.sending.callbacks import own_rows
from streamgpu.engine.surroundings import Surroundings
from streamgpu.engine.watching import reports
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import Batch, Row
from streamgpu.model.errors import Error


class Engine:
    """Runs a pipeline, with its inputs and outputs, inside `async with`. Leaving it drains.

    `device` overrides the pipeline's. `send` chooses the columns that `process` and `results` give.
    """

    def __init__(
        self, pipeline: Pipeline, *, device: str | None = None, send: Sequence[str] | None = None
    ) -> None:
        _check_pipeline(pipeline)
        self._pipeline, self._caller = pipeline, caller(send)
        self._device = check_device(device or pipeline.device)
        self._surroundings = Surroundings()
        self._ledger = Ledger(pipeline.name)
        self._state = "new"
        self._parts: Assembly | None = None
        self._ended, self._has_results = asyncio.Event(), asyncio.Event()
        self._unread: deque[Row] = deque()

    async def __aenter__(self) -> Self:
        if self._state != "new":
            raise Error("an Engine runs once; make a new one")
        self._loop, self._state = asyncio.get_running_loop(), "starting"
        try:
            await _finish(self._start)
        except BaseException:
            await self.__aexit__()
            raise
        self._state = "running"
        self._has_results.set()  # for readers that came early
        return self

    async def __aexit__(self, *_: object) -> None:
        self._state = "draining"
        try:
            if self._parts:
                await _finish(self._parts.drain)
        finally:
            self._state = "stopped"
            self._ended.set()
            self._has_results.set()

    @property
    def pipeline(self) -> Pipeline:
        """The one that it runs."""
        return self._parts.pipeline if self._parts else self._pipeline

    @property
    def device(self) -> str:
        """Where it runs, and for `auto` on the CPU also why."""
        return self._assembly.core.backend.description

    async def reload(self, pipeline: Pipeline) -> None:
        """Go on with another pipeline, losing no row. Unchanged steps keep their state.

        After a `ConfigError`, the old one runs on.
        """
        _check_pipeline(pipeline)
        self._check_running()
        await asyncio.shield(asyncio.to_thread(self._assembly.reload, pipeline))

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

    def results(self) -> AsyncIterator[Row]:
        """The rows from `submit`, and from the inputs if the pipeline has no outputs.

        It ends after the drain. While results aren't read and their memory is full, a pipeline
        without outputs waits, and one with outputs drops the oldest of them.
        """
        return _Rows(self._next_result)

    async def wait(self) -> None:
        """Returns when every input has ended, as generators can. Raises if the GPU has failed."""
        await self._ended.wait()
        if error := self._assembly.error:
            raise error

    def stats(self) -> dict[str, Any]:
        """The ledger, under `outputs` that of each output, and how the engine is."""
        parts = self._parts
        state = "failed" if parts and parts.error else self._state
        return {
            "state": state,
            **self._ledger.snapshot(),
            **(reports.stats(parts) if parts else {}),
        }

    @property
    def _assembly(self) -> Assembly:
        if not self._parts:
            raise Error(f"the engine is {self._state}; use it inside `async with`")
        return self._parts

    def _start(self) -> None:
        name, surroundings = self._pipeline.name, self._surroundings
        self._ledger.move(name, surroundings.counters, (name,))
        self._parts = Assembly(
            self._pipeline,
            self._device,
            self._caller,
            self._ledger,
            surroundings,
            self._loop,
            on_result=partial(self._in_loop, self._has_results.set),
            on_end=partial(self._in_loop, self._ended.set),
        )

    def _check_running(self) -> None:
        if error := self._assembly.error:
            raise error
        if self._state != "running":
            raise Error(f"the engine is {self._state}; use it inside `async with`")
        if asyncio.get_running_loop() is not self._loop:
            fix = "call it there, with asyncio.run_coroutine_threadsafe"
            raise Error(f"the engine runs on another event loop; {fix}")

    async def _feed(self, *arguments: Any) -> None:
        self._check_running()
        parts, calls = self._assembly, [arguments]
        parts.wants_flushed = True

        def feed() -> None:
            for call in calls:
                parts.intake.feed(*call)

        try:
            await self._loop.run_in_executor(parts.doorman, feed)
        finally:
            calls.clear()  # a call that is cancelled stays in the queue while the pipeline is full

    async def _next_result(self) -> Row:
        while not self._unread:
            self._has_results.clear()
            if self._state == "starting":
                await self._has_results.wait()
                continue
            outbox = self._assembly.outputs.results
            is_last = outbox.is_closed
            if item := outbox.take(0):
                outbox.ledger.settle(item.batch.rows, "emitted")
                self._unread.extend(self._rows(item.batch))
                await asyncio.sleep(0)  # or a reader that never catches up would hold the loop
            elif is_last:
                raise StopAsyncIteration
            else:
                await self._has_results.wait()
        return self._unread.popleft()

    def _rows(self, batch: Batch) -> list[Row]:
        return own_rows(batch) if self.pipeline.outputs else batch.to_rows()

    def _in_loop(self, function: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(function)


class _Rows(AsyncIterator[Row]):
    """Not a generator, which a timeout around one `anext` would end for good."""

    def __init__(self, take: Callable[[], Awaitable[Row]]) -> None:
        self._take = take

    async def __anext__(self) -> Row:
        return await self._take()


def _check_pipeline(given: object) -> None:
    if not isinstance(given, Pipeline):
        fix = "make one with Pipeline(...) or Pipeline.load(path)"
        raise TypeError(f"an Engine takes a Pipeline, got {given!r:.60}; {fix}")


async def _finish(work: Callable[[], None]) -> None:
    """Runs it in a thread. As that can't be stopped, a cancellation is raised only at its end."""
    # A future, since `asyncio.run` cancels every task as it exits.
    done, cancelled = asyncio.get_running_loop().run_in_executor(None, work), None
    while not done.done():
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from done.exception()
    done.result()
