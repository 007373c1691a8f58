"""Python inputs: a generator, sync or async, that is started again when it raises."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from typing import Any

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.intake import Intake
from streamgpu.engine.ledger import Ledger
from streamgpu.model.errors import Rejected


class GeneratorInput:
    """It yields arrays, records or lists of records, each alone or as `(stream, value)`.

    It has a thread of its own, so it may block. An async one runs on the engine's event loop.
    """

    def __init__(
        self,
        function: Callable[[], Any],
        intake: Intake,
        ledger: Ledger,
        loop: asyncio.AbstractEventLoop,
        on_end: Callable[[], None],
    ) -> None:
        self.function, self.intake, self._ledger = function, intake, ledger
        self._loop, self._on_end = loop, on_end
        self.backoff = Backoff()
        self._stopping = threading.Event()
        self._is_abandoned = self.has_ended = False
        self._awaited: Future[Any] | None = None
        self._thread = threading.Thread(target=self._run, name="generator", daemon=True)

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._awaited:
            self._awaited.cancel()

    def join(self, timeout: float) -> None:
        """One that is blocked in its own code is left behind."""
        if self._thread.is_alive():
            self._thread.join(timeout)
        self._is_abandoned = True

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._drain()
                self.has_ended = True
                self._on_end()
                return
            except BaseException as error:  # sys.exit too
                if self._stopping.is_set() and isinstance(error, CancelledError):
                    return
                text = f"{self.intake.unnamed} raised {error!r}, and is started again"
                self._ledger.warn("generator", text, error)
                self._stopping.wait(max(self.backoff.failed(), 0.01))

    def _drain(self) -> None:
        with closing(self._values()) as values:
            for value in values:
                if self._is_abandoned:
                    return
                is_named = (
                    isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str | int)
                )
                with suppress(Rejected):  # it has been counted and logged
                    self.intake.feed(*(reversed(value) if is_named else [value]))
                self.backoff.worked()
                if self._stopping.is_set():
                    return

    def _values(self) -> Any:
        made = self.function()
        yield from self._awaiting(made) if inspect.isasyncgen(made) else made

    def _awaiting(self, generator: AsyncGenerator[Any, Any]) -> Iterator[Any]:
        end = object()

        async def step() -> Any:
            return await anext(generator, end)

        try:
            while not self._stopping.is_set():
                self._awaited = asyncio.run_coroutine_threadsafe(step(), self._loop)
                if self._stopping.is_set():  # and `stop` may have found only the last one
                    self._awaited.cancel()
                if (value := self._awaited.result()) is end:
                    return
                yield value
        finally:
            if not (self._awaited and self._awaited.cancelled()):
                asyncio.run_coroutine_threadsafe(generator.aclose(), self._loop).result()
